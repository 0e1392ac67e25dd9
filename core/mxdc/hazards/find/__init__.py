"""The analyses that find where MXNet goes wrong on a graph."""
