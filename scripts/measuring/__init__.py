"""The parts of `scripts/measure_faults.py`."""
