"""A description of real MXNet: the graph that it builds, its calls, and what its kernels were measured to do."""
