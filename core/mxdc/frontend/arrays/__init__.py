"""Arrays and symbols, and the functions of `mx.nd` and `mx.sym`."""
