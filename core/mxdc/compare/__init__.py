"""What it takes to say that two graphs, or two runs, are the same."""
