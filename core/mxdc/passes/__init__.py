"""Pure functions from graph to graph: rewrites, partitioning and backends."""
