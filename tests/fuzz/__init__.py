"""A differential fuzzer: random ONNX graphs must give the same on a device, in the reference and in ONNX Runtime."""
