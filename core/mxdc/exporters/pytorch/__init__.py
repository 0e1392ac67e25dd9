"""Export to PyTorch source. Only verifying needs torch."""
