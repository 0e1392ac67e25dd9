"""One module for each operator family, and the registry that finds them. See docs/architecture.md."""
