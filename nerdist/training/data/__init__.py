"""Encoded corpora, training specifications and batches."""
