"""The release, known also where distrec runs from a checkout, as under `ray job submit`."""

__version__ = "0.3.0"
