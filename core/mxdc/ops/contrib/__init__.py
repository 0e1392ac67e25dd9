"""Small contributed operators."""
