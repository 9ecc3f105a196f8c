"""The models: each one's network, loss, phases and recipe."""
