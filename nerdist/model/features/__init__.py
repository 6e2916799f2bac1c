"""Conversion between sentences or spans and the network's arrays. It needs only NumPy, and must not import torch."""
