"""Frozen values with no I/O: names, objects, plans and results."""
