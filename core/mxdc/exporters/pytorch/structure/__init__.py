"""Finds the loops, blocks and stages in a flat list of statements."""
