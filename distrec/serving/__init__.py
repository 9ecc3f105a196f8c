"""Lists and predictions on the user's own ids, and export."""
