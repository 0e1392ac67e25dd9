"""Bounds on what a file may ask for, set well above real use. docs/formats.md lists them."""

GRAPH_BYTES = 1 << 30
NODES = 2_000_000
NODE_OUTPUTS = 100_000
ENTRIES = 10_000_000
SUBGRAPH_DEPTH = 64
RANK = 32
ARCHIVE_BYTES = 16 << 30
ARCHIVE_MEMBERS = 100_000
