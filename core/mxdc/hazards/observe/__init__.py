"""Running a model in the user's own MXNet, and comparing what it gives with our results."""
