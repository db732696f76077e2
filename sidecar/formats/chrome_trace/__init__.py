"""The Chrome traces that ONNX Runtime and PyTorch write."""
