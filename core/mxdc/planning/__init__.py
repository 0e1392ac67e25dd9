"""Reqs, lifetimes and buffers, and the checker that proves a plan."""
