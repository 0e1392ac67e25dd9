"""The calls of the library, in one module for each command. `mxdc` exports them."""
