"""The Python API: a function for each command. Each imports torch, Ray and MLflow only when it is called."""

from nerdist.api.corpora import convert, inspect, read, write
from nerdist.api.cross_validation import cross_validate
from nerdist.api.evaluation import evaluate
from nerdist.api.exporting import export
from nerdist.api.prediction import load, predict
from nerdist.api.pretraining import pretrain
from nerdist.api.registry import merge, promote, ui
from nerdist.api.training import ConfigurationsFailed, train, tune

__all__ = [
    "ConfigurationsFailed",
    "convert",
    "cross_validate",
    "evaluate",
    "export",
    "inspect",
    "load",
    "merge",
    "predict",
    "pretrain",
    "promote",
    "read",
    "train",
    "tune",
    "ui",
    "write",
]
