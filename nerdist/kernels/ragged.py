"""The argument and result types that all back ends share."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

# Its exponential is zero, and sums of it stay finite.
INVALID_TRANSITION_SCORE = -1e4


class Ragged(NamedTuple):
    """The layout of concatenated sequences. A sequence may be empty, and rows past the last one are padding."""

    starts: Tensor  # [sequences]
    lengths: Tensor  # [sequences]

    @classmethod
    def from_lengths(cls, lengths: Sequence[int] | Tensor) -> Self:
        lengths = torch.as_tensor(lengths, dtype=torch.int64)
        return cls(lengths.cumsum(0) - lengths, lengths)

    def to(self, device: torch.device) -> Ragged:
        return Ragged(self.starts.to(device), self.lengths.to(device))

    def get_final_rows(self) -> Tensor:
        """Returns [2, sequences]: the last row that each direction reads. An empty sequence gets row 0."""
        return torch.stack([self.starts + self.lengths - 1, self.starts]) * (self.lengths > 0)

    def get_time_major_rows(self, reverse: bool = False) -> tuple[Tensor, list[int]]:
        """Returns the rows in the order of a `PackedSequence`, and the number of sequences at each time step."""
        lengths, order = self.lengths.sort(descending=True)
        initial_rows = self.get_final_rows()[0 if reverse else 1, order]
        batch_sizes = (len(lengths) - lengths.bincount().cumsum(0))[:-1].tolist()
        stride = -1 if reverse else 1
        rows = [initial_rows[:batch_size] + stride * step for step, batch_size in enumerate(batch_sizes)]
        return torch.cat(rows), batch_sizes


class ViterbiOutput(NamedTuple):
    """The best tag of each token, with the two log-probabilities that give the marginal of any span of the path."""

    tags: Tensor
    log_marginals: Tensor  # log P(tag)
    log_conditionals: Tensor  # log P(tag | previous tag); undefined at a sentence's first token


class OptimizerStepArgs(NamedTuple):
    """The coefficients of one optimizer step. Those that vary are tensors, so that a CUDA graph can replay the step."""

    lr: Tensor
    gradient_scale: Tensor
    decay_factor: Tensor  # weight decay, as a factor
    ema_weight: Tensor | None  # None keeps no moving average
    momentum: float
    beta2: float | None  # the decay of Adam's second moment; None selects SGD
    epsilon: float = 1e-8
