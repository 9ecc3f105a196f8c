"""The one reader, for every command that takes ratings, pairs or items."""
