"""Rewrites of FX graphs that must come before the fusion IR, each at the stage that it needs."""
