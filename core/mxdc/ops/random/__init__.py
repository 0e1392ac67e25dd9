"""Samplers of both APIs, and probability densities."""
