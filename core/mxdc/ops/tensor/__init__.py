"""Making, reshaping, joining, cutting and indexing arrays."""
