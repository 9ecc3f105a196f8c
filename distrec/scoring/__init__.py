"""A blend of scorers, each user's best items, and the metrics that judge them."""
