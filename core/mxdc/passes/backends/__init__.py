"""The backends of `optimize`: the built-in ones, and what users' own are made from."""
