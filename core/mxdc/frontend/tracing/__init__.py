"""From a script, a block or a function to its graph."""
