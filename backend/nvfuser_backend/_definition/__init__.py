"""Fusions that are written by hand, with no FX."""
