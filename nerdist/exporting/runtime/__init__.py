"""Runs an exported model. The wheel carries this package, so it may import only NumPy and ONNX Runtime."""
