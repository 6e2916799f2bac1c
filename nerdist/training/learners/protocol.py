"""The interface between the training loop and a model."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

from nerdist.kernels import Kernels

Weights = dict[str, Tensor]
LossCheck = Callable[[float], None]  # raises if a loss per token shows that training has diverged


class DevMetrics(NamedTuple):
    """The scores of one set of weights on the dev data."""

    loss: float  # per token
    f1: float | None = None  # None if the dev data has no entities


class Learner[BatchT](Protocol):
    """A model in training, with its data and its update rule."""

    name: str  # for error messages
    kernels: Kernels
    loss_sum: Tensor  # a scalar on the training device, which the trainer resets in each epoch
    uniform_loss: float  # the loss per token of a uniform prediction

    @property
    def step_count(self) -> int:
        """The number of updates since training started."""

    def create_batches(self, epoch_number: int, rng: np.random.Generator) -> tuple[int, Iterator[BatchT]]:
        """Returns the epoch's batch count and its batches."""

    def set_lr(self, lr: float) -> None:
        """Sets the learning rate of the following steps."""

    def train_step(self, batch: BatchT) -> int:
        """Updates the weights, adds the batch's loss to `loss_sum`, and returns the batch's token count."""

    def finish_epoch(self) -> None:
        """Applies any updates that the steps have deferred."""

    def get_inference_weights(self) -> Weights:
        """Returns a CPU copy of the weights to predict with."""

    def evaluate(self, weights: Weights, check_loss: LossCheck) -> DevMetrics:
        """Scores `weights` on the dev data. May call `check_loss` on partial losses, to fail before decoding."""

    def state_dict(self) -> Weights:
        """Returns the current weights and all other state that resuming needs. They may share memory with the model."""

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Restores the result of `state_dict`."""
