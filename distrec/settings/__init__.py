"""Typed settings. Each is declared once, with its default, bounds and help. No torch here."""
