"""A graph with its weights and what was said of its inputs, and the values that a run of it starts from."""
