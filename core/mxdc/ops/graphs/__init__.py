"""Operators that hold graphs: calls, loops, branches and fused layers."""
