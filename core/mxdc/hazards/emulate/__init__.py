"""Planning and running a backward pass as MXNet would, faults included."""
