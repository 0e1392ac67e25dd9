"""The `mxdc` command: parse options, call the library, print."""
