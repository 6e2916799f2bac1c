"""Prediction from files to a file: in memory for small input, and otherwise in resumable chunks on Ray Data."""

from nerdist.jobs.prediction.job import predict_file
from nerdist.jobs.prediction.stats import PredictionStats

__all__ = ["PredictionStats", "predict_file"]
