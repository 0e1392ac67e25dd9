"""The executors that run a plan."""
