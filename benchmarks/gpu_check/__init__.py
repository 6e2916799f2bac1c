"""Checks and times the GPU path in one command, without Ray or MLflow."""
