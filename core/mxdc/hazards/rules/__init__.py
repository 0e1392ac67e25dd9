"""The rules of `check`, by subject."""
