"""The `mxnet` stand-in, in `mxnet/`, and in the other folders the machinery under it."""
