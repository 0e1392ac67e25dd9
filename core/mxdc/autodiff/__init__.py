"""The gradient graph."""
