"""The `mxnet` stand-in (in `mxnet/`), the machinery under it (here), and the tracer that runs scripts on it."""
