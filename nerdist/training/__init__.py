"""Trains one tagger or language model in the current process."""

from nerdist.training.checkpoint import Checkpoint
from nerdist.training.data.spec import PretrainedResources, TrainingSpec
from nerdist.training.data.training_data import TrainingData
from nerdist.training.factory import AnyTrainingSpec, create_trainer, train_tagger
from nerdist.training.history import EpochMetrics, EpochProgress, get_best_epoch, get_stop_reason
from nerdist.training.learners.char_lm import CharLmSpec
from nerdist.training.learners.vowpal_wabbit import VowpalWabbitSpec
from nerdist.training.trainer import DivergenceError, Trainer

__all__ = [
    "AnyTrainingSpec",
    "CharLmSpec",
    "Checkpoint",
    "DivergenceError",
    "EpochMetrics",
    "EpochProgress",
    "PretrainedResources",
    "Trainer",
    "TrainingData",
    "TrainingSpec",
    "VowpalWabbitSpec",
    "create_trainer",
    "get_best_epoch",
    "get_stop_reason",
    "train_tagger",
]
