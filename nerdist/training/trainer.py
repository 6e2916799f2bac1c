"""The training loop for every kind of model. It uses neither Ray nor MLflow, and reports through a callback."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from nerdist.config import TrainerConfig
from nerdist.errors import NerdistError
from nerdist.kernels import Kernels
from nerdist.training.checkpoint import Checkpoint
from nerdist.training.history import (
    EpochMetrics,
    EpochProgress,
    get_best_epoch,
    get_elapsed_seconds,
    get_remaining_seconds,
    get_stop_reason,
)
from nerdist.training.learners.protocol import DevMetrics, Learner, Weights
from nerdist.training.lr_scheduler import LrScheduler

_PROGRESS_INTERVAL_SECONDS = 0.25
# A run has diverged once its loss is this many times that of a uniform prediction.
_DIVERGENCE_FACTOR = 20

ProgressCallback = Callable[[EpochProgress | EpochMetrics], None]


class DivergenceError(NerdistError):
    """The loss is not finite, or is far above that of a uniform prediction."""


def seed_epoch(seed: int, epoch_number: int) -> np.random.Generator:
    """Seeds torch and returns a NumPy generator, both from the arguments alone. Epoch 0 initializes the weights."""
    rng = np.random.default_rng([seed, epoch_number])
    torch.manual_seed(int(rng.integers(2**63)))
    return rng


def _ignore_event(event: EpochProgress | EpochMetrics) -> None:
    pass


class Trainer:
    """Runs a learner's epochs, evaluates each on the dev data, and keeps the best weights."""

    def __init__(
        self,
        *,
        learner: Learner[Any],
        lr_scheduler: LrScheduler,
        config: TrainerConfig,
        resume: Checkpoint | None = None,
        distillation_epoch_count: int = 0,
    ) -> None:
        self._distillation_epoch_count = distillation_epoch_count
        self.learner = learner
        self.lr_scheduler = lr_scheduler
        self.config = config
        self.history: list[EpochMetrics] = []
        self.best_weights: Weights = {}
        if resume:
            self.history = list(resume.history)
            self.best_weights = resume.best_weights
            if resume.optimizer_state:
                learner.load_state_dict(resume.optimizer_state)

    @property
    def kernels(self) -> Kernels:
        return self.learner.kernels

    @property
    def is_finished(self) -> bool:
        return get_stop_reason(self.history, self.config) is not None

    def create_checkpoint(self) -> Checkpoint:
        """Returns the current state. It shares memory with the learner, so serialize it before the next epoch."""
        return Checkpoint(
            history=list(self.history),
            thread_count=torch.get_num_threads(),
            best_weights=self.best_weights,
            optimizer_state={} if self.is_finished else self.learner.state_dict(),
        )

    def fit(self, callback: ProgressCallback = _ignore_event) -> Weights:
        """Trains until a stopping condition is met, and returns the weights of the best epoch."""
        while not self.is_finished:
            callback(self.run_epoch(callback))
        return self.best_weights

    def run_epoch(self, callback: ProgressCallback = _ignore_event) -> EpochMetrics:
        """Trains for one epoch, or until `max_minutes` is reached, then evaluates and records the result."""
        epoch_number = len(self.history) + 1
        start_time = time.monotonic()
        deadline = start_time + get_remaining_seconds(self.history, self.config)
        token_count = self.train_epoch(epoch_number, callback, deadline)
        loss = self.learner.loss_sum.item() / token_count
        self._check_divergence(loss, epoch_number)
        train_seconds = time.monotonic() - start_time

        weights = self.learner.get_inference_weights()
        dev_metrics = self.evaluate(weights, epoch_number)
        metrics = EpochMetrics(
            number=epoch_number,
            steps=self.learner.step_count,
            lr=self.lr_scheduler.get_lr(epoch_number, 0.5, self.history),
            loss=loss,
            dev_loss=dev_metrics.loss,
            dev_f1=dev_metrics.f1,
            tokens_per_second=token_count / train_seconds,
            seconds=get_elapsed_seconds(self.history) + time.monotonic() - start_time,
            is_distillation=epoch_number <= self._distillation_epoch_count,
        )
        self.history.append(metrics)
        if get_best_epoch(self.history) is metrics:
            self.best_weights = weights
        return metrics

    def train_epoch(
        self, epoch_number: int, callback: ProgressCallback = _ignore_event, deadline: float = math.inf
    ) -> int:
        """Trains on an epoch's batches until `time.monotonic()` reaches `deadline`, and returns the token count."""
        learner = self.learner
        learner.loss_sum.zero_()
        rng = seed_epoch(self.config.seed, epoch_number)
        batch_count, batches = learner.create_batches(epoch_number, rng)
        current_lr = None
        token_count = 0
        last_report_time = time.monotonic()
        for batch_number, batch in enumerate(batches, 1):
            lr = self.lr_scheduler.get_lr(epoch_number, (batch_number - 0.5) / batch_count, self.history)
            if lr != current_lr:
                learner.set_lr(lr)
                current_lr = lr
            token_count += learner.train_step(batch)
            current_time = time.monotonic()
            if current_time >= deadline:
                break
            if current_time - last_report_time >= _PROGRESS_INTERVAL_SECONDS:
                last_report_time = current_time
                callback(EpochProgress(epoch_number, batch_number / batch_count))
                # Reading the loss would synchronize a GPU, so there divergence is detected after the epoch.
                if self.kernels.device.type == "cpu" and not learner.loss_sum.isfinite():
                    break
        learner.finish_epoch()
        return token_count

    def evaluate(self, weights: Weights, epoch_number: int) -> DevMetrics:
        """Scores `weights` on the dev data. Raises DivergenceError if the dev loss has diverged."""
        check_loss = partial(self._check_divergence, epoch_number=epoch_number)
        dev_metrics = self.learner.evaluate(weights, check_loss)
        check_loss(dev_metrics.loss)
        return dev_metrics

    def _check_divergence(self, loss: float, epoch_number: int) -> None:
        if math.isnan(loss) or abs(loss) > _DIVERGENCE_FACTOR * self.learner.uniform_loss:
            raise DivergenceError(
                f"Training of {self.learner.name} diverged in epoch {epoch_number}: the loss is {loss:.3g} "
                f"per token. Lower the learning rate, which was lr={self.config.lr:.3g}."
            )
