"""Builds the ONNX graphs of a tagger. docs/onnx.md specifies their inputs and outputs."""
