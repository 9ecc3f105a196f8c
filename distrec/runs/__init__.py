"""What is stored: the run and sweep folders, opening them, and their migrations."""
