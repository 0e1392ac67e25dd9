"""Whole projects: running them on the stand-in, and listing what they need of it."""
