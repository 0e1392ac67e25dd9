"""Deciding whether two graphs, or two runs, are the same."""
