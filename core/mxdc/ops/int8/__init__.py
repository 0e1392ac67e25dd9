"""Quantized values, and the layers that compute on them."""
