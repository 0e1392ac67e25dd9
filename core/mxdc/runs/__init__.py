"""Running a model: the options of a run, its plan, its starting values and the runner."""
