"""Forming, fusing and proving stages, with no knowledge of any target."""
