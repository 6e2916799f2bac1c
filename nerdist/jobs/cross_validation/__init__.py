"""Cross-validation: folds, their training and prediction, and the result."""
