"""What the stand-in runs on: its state, deferred values, the tape and recordings."""
