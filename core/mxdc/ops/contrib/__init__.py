"""Quantization, and small contributed operators."""
