"""A model: a graph, its weights, and the values and facts that are bound to its variables."""
