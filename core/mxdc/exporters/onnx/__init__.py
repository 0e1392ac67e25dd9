"""Export to ONNX. Only `builder`, `convert`, `writing` and `running` need the `onnx` extra."""
