"""Contextual string embeddings from character language models."""
