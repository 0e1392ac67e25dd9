"""Fast kernels, and the operators that the tuning pass puts in place of a user's. docs/performance.md explains them.

Nothing here is registered or loaded before a graph runs.
"""
