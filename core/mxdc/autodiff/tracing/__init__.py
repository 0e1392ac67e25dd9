"""Tracing a gradient body: it runs on placeholder arrays that record nodes."""
