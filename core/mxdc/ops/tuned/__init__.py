"""Fast kernels, and the operators that the tuning pass puts in place of a user's.

Nothing here is registered or loaded before a graph runs.
"""
