"""Hyperparameter search on Ray Tune and Optuna."""
