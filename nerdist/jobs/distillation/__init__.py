"""Distillation: a student trains on the gold data and on the predictions of teachers for unlabelled text."""
