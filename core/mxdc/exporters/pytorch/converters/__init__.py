"""How each operator is written in PyTorch, one module for each family."""
