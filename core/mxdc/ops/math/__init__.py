"""Elementwise arithmetic, reductions, sorting and products."""
