"""The functions behind the commands. `mxdc` re-exports the public ones."""
