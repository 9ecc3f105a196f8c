"""A stored run against held-out data and baselines."""
