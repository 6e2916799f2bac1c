"""Learning rate schedules. They are stateless, so a checkpoint needs only the history to resume one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from nerdist.config import PretrainingConfig, Settings
from nerdist.training.history import EpochMetrics

_WARMUP_FRACTION = 0.1
_PLATEAU_FACTOR = 0.25
_GOLD_STAGE_FACTOR = 1 / 3


class LrScheduler(Protocol):
    def get_lr(self, epoch_number: int, fraction: float, history: Sequence[EpochMetrics]) -> float:
        """Returns the learning rate once `fraction` of an epoch is complete. Epochs are numbered from 1."""


@dataclass(frozen=True, kw_only=True)
class InverseTimeScheduler:
    """Divides the learning rate by `1 + decay * completed epochs`."""

    initial_lr: float
    decay: float

    def get_lr(self, epoch_number: int, fraction: float, history: Sequence[EpochMetrics]) -> float:
        return self.initial_lr / (1 + self.decay * (epoch_number - 1))


@dataclass(frozen=True, kw_only=True)
class LinearWarmupScheduler:
    """Raises the learning rate linearly from zero during the warmup, then lowers it linearly to zero."""

    peak_lr: float
    epoch_count: int

    def get_lr(self, epoch_number: int, fraction: float, history: Sequence[EpochMetrics]) -> float:
        progress = (epoch_number - 1 + fraction) / self.epoch_count
        warmup_factor = progress / _WARMUP_FRACTION
        decay_factor = (1 - progress) / (1 - _WARMUP_FRACTION)
        return self.peak_lr * min(warmup_factor, decay_factor)


@dataclass(frozen=True, kw_only=True)
class PlateauScheduler:
    """Reduces the learning rate after each `plateau_epoch_count` epochs without a new lowest dev loss."""

    initial_lr: float
    plateau_epoch_count: int

    def get_lr(self, epoch_number: int, fraction: float, history: Sequence[EpochMetrics]) -> float:
        lr = self.initial_lr
        best_loss = math.inf
        bad_epoch_count = 0
        for epoch in history[: epoch_number - 1]:
            if epoch.dev_loss < best_loss:
                best_loss = epoch.dev_loss
                bad_epoch_count = 0
            else:
                bad_epoch_count += 1
            if bad_epoch_count == self.plateau_epoch_count:
                lr *= _PLATEAU_FACTOR
                bad_epoch_count = 0
        return lr


@dataclass(frozen=True, kw_only=True)
class StudentScheduler:
    """Follows `scheduler` in the distillation epochs, and uses the constant `gold_lr` in those on gold data alone."""

    scheduler: LrScheduler
    distillation_epoch_count: int
    gold_lr: float

    def get_lr(self, epoch_number: int, fraction: float, history: Sequence[EpochMetrics]) -> float:
        if epoch_number > self.distillation_epoch_count:
            return self.gold_lr
        return self.scheduler.get_lr(epoch_number, fraction, history)


def create_lr_scheduler(settings: Settings | PretrainingConfig, distillation_epoch_count: int = 0) -> LrScheduler:
    if isinstance(settings, PretrainingConfig):
        return PlateauScheduler(initial_lr=settings.lr, plateau_epoch_count=settings.plateau)
    if settings.schedule == "triangle":  # it ends at zero, so a student needs no lower rate for its last epochs
        return LinearWarmupScheduler(peak_lr=settings.lr, epoch_count=settings.epochs)
    scheduler = InverseTimeScheduler(initial_lr=settings.lr, decay=settings.lr_decay)
    if not distillation_epoch_count:
        return scheduler
    gold_lr = _GOLD_STAGE_FACTOR * settings.lr
    return StudentScheduler(scheduler=scheduler, distillation_epoch_count=distillation_epoch_count, gold_lr=gold_lr)
