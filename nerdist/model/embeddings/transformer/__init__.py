"""Contextual embeddings from Hugging Face encoders."""
