"""What an operator is, what it is handed, and the registry that finds it."""
