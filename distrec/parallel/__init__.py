"""Collectives among the workers that train one model. No Ray here."""
