"""The state of a run between two epochs, serialized as one safetensors file.

The random numbers follow from the seed and the epoch number, and the learning rate and early stopping from the
history, so none of them has a stored state.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Self

from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from nerdist.model.shared_weights import bytes_to_tensor
from nerdist.model.tensor_files import add_checksum, pop_and_verify_checksum
from nerdist.training.history import EpochMetrics

FORMAT_VERSION = 2  # format 1 has no checksum
_METADATA_KEY = "facts"
_BEST_PREFIX = "best/"
_OPTIMIZER_PREFIX = "optimizer/"


class DamagedCheckpointError(ValueError):
    """A checkpoint cannot be parsed, or does not match its checksum."""


@dataclass(frozen=True)
class Checkpoint:
    """Everything that is needed to resume a run, or to build its model."""

    history: list[EpochMetrics]
    thread_count: int  # sums round differently with another thread count
    best_weights: dict[str, Tensor]
    optimizer_state: dict[str, Tensor]  # includes the current weights; empty once the run has stopped

    def to_bytes(self) -> bytes:
        metadata = {
            "nerdist_format": FORMAT_VERSION,
            "history": [asdict(epoch) for epoch in self.history],
            "threads": self.thread_count,
        }
        tensors = {_METADATA_KEY: bytes_to_tensor(json.dumps(metadata).encode())}
        for name, tensor in self.best_weights.items():
            tensors[_BEST_PREFIX + name] = tensor.cpu()
        for name, tensor in self.optimizer_state.items():
            tensors[_OPTIMIZER_PREFIX + name] = tensor.cpu()
        return save(add_checksum(tensors))

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        try:
            tensors = load(content)
            pop_and_verify_checksum(tensors)
            metadata = json.loads(tensors[_METADATA_KEY].numpy().tobytes())
        except (SafetensorError, ValueError, KeyError) as error:
            raise DamagedCheckpointError(str(error)) from error
        return cls(
            history=[EpochMetrics(**fields) for fields in metadata["history"]],
            thread_count=metadata["threads"],
            best_weights=_select_by_prefix(tensors, _BEST_PREFIX),
            optimizer_state=_select_by_prefix(tensors, _OPTIMIZER_PREFIX),
        )


def _select_by_prefix(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
