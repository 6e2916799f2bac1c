"""Exports a model as ONNX graphs, and as a wheel that needs only NumPy and ONNX Runtime."""
