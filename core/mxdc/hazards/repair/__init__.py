"""Rewriting a graph so that MXNet gets its gradients right: the same mathematics, in MXNet's own operators."""
