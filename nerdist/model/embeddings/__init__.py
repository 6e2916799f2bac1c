"""Pretrained embeddings: word vectors, character language models and transformers."""
