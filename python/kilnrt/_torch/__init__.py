"""From a PyTorch module to an ONNX file, and why the two differ."""
