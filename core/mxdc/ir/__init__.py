"""The graph, the facts known about its entries, and the tools that build and rewrite graphs."""
