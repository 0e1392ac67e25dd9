"""One module for each command: it checks arguments, calls down, and wraps the result. `mxdc` has the public names."""

from mxdc.gc_pause import without_gc
from mxdc.version import VERSION

__all__ = ["VERSION", "without_gc"]
