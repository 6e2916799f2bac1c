"""Checkpoints and cached embeddings in the storage directory."""
