"""Export to ONNX and to PyTorch source. The subpackages hold only what differs between the two."""
