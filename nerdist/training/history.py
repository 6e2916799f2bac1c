"""The metrics that a run reports, and the stopping conditions that follow from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from nerdist.config import TrainerConfig


@dataclass(frozen=True)
class EpochProgress:
    """The fraction of an epoch's batches that is complete."""

    epoch: int
    fraction: float


@dataclass(frozen=True)
class EpochMetrics:
    """The results of one epoch. The field names are stored in checkpoints."""

    number: int
    steps: int  # since training started
    lr: float  # at the middle of the epoch
    loss: float  # per token
    dev_loss: float  # per token
    dev_f1: float | None  # None for a group with no dev entities
    tokens_per_second: float
    seconds: float  # since training started
    is_distillation: bool = False  # whether it trained on pseudo-labels; such epochs come first

    @property
    def selection_score(self) -> float:
        """The dev F1, or the negated dev loss while the F1 is zero or undefined."""
        return self.dev_f1 or -self.dev_loss


def get_best_epoch(history: Sequence[EpochMetrics]) -> EpochMetrics:
    """Only the last distillation epoch is eligible, as a small dev set often prefers an earlier one by chance."""
    distillation_epoch_count = sum(epoch.is_distillation for epoch in history)
    return max(history[max(distillation_epoch_count - 1, 0) :], key=lambda epoch: epoch.selection_score)


def get_elapsed_seconds(history: Sequence[EpochMetrics]) -> float:
    return history[-1].seconds if history else 0


def get_remaining_seconds(history: Sequence[EpochMetrics], config: TrainerConfig) -> float:
    """Returns the time until `max_minutes` is reached, which is infinite if that is unset."""
    return 60 * (config.max_minutes or math.inf) - get_elapsed_seconds(history)


def get_stop_reason(history: Sequence[EpochMetrics], config: TrainerConfig) -> str | None:
    """Returns the name of the setting that stops a run with this history, or None if the run continues."""
    if not history:
        return None
    if get_remaining_seconds(history, config) <= 0:
        return "max_minutes"
    last_epoch = history[-1]
    best_epoch = get_best_epoch(history)
    epochs_since_best = last_epoch.number - best_epoch.number
    steps_since_best = last_epoch.steps - best_epoch.steps
    if epochs_since_best >= config.patience and steps_since_best >= config.patience_steps:
        return "patience"
    if last_epoch.number >= config.epochs:
        return "epochs"
    return None
