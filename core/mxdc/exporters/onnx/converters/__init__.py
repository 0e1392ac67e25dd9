"""What each operator becomes in ONNX, one module for each family. `registry` imports them all."""
