"""Pretrained weights that parts share and training does not change. Each is one file, named by its fingerprint."""

import json
from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any, Protocol, Self

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from nerdist.checksums import ChecksumError
from nerdist.hashing import compute_digest
from nerdist.model.tensor_files import add_checksum, pop_and_verify_checksum, report_damage

_METADATA_KEY = "facts"
FINGERPRINT_LENGTH = 16


class SharedWeights(Protocol):
    """Weights that a model stores once, however many parts read them."""

    @property
    def fingerprint(self) -> str: ...

    def save(self, directory: Path) -> Path:
        """Writes the weights to a file in `directory`, and returns its path."""


def get_weights_file_name(fingerprint: str) -> str:
    return f"{fingerprint}.safetensors"


def hash_tensors(tensors: Mapping[str, Tensor], metadata: object = None) -> str:
    """Returns the digest of `metadata` as JSON, and of the bytes of `tensors` in the order of their names."""
    header = b"" if metadata is None else json.dumps(metadata, sort_keys=True).encode()
    buffers = (tensors[name].contiguous().flatten().numpy().data for name in sorted(tensors))
    return compute_digest(chain([header], buffers))


def deduplicate_weights(weights: Iterable[SharedWeights]) -> list[SharedWeights]:
    """Returns one element of `weights` for each fingerprint."""
    return list({item.fingerprint: item for item in weights}.values())


def bytes_to_tensor(content: bytes) -> Tensor:
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)


def save_shared_tensors(tensors: Mapping[str, Tensor], path: Path) -> None:
    """Writes `tensors` with their checksum."""
    save_file(add_checksum(tensors), path)


def load_shared_tensors(path: Path, fingerprint: str) -> dict[str, Tensor]:
    """Memory-maps and verifies a file. One of format 1 or 2 has no checksum, and is compared with `fingerprint`."""
    with report_damage(path):
        tensors = load_file(path)
        has_checksum = pop_and_verify_checksum(tensors)
        if not has_checksum:
            weights = dict(tensors)
            metadata = _parse_json(weights.pop(_METADATA_KEY)) if _METADATA_KEY in weights else None
            if fingerprint and not hash_tensors(weights, metadata).startswith(fingerprint):
                raise ChecksumError
    return tensors


def _parse_json(content: Tensor) -> Any:
    return json.loads(content.numpy().tobytes())


class PretrainedModel:
    """The weights of a pretrained network, with JSON metadata that describes how to run it."""

    def __init__(self, metadata: dict[str, Any], weights: dict[str, Tensor], fingerprint: str = "") -> None:
        self.metadata = metadata
        self.weights = weights
        self.fingerprint = fingerprint or hash_tensors(weights, metadata)[:FINGERPRINT_LENGTH]

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles only the stored content, not the modules that a subclass has built for a back end."""
        return type(self), (self.metadata, self.weights, self.fingerprint)

    def write_file(self, path: Path) -> Path:
        """Writes the weights and the metadata to `path`, and returns it."""
        path.parent.mkdir(parents=True, exist_ok=True)
        encoded_metadata = bytes_to_tensor(json.dumps(self.metadata).encode())
        save_shared_tensors({**self.weights, _METADATA_KEY: encoded_metadata}, path)
        return path

    def save(self, directory: Path) -> Path:
        return self.write_file(directory / get_weights_file_name(self.fingerprint))

    @classmethod
    def load(cls, path: Path, fingerprint: str = "") -> Self:
        """Loads a file that `write_file` wrote. An empty `fingerprint` is computed from the content."""
        weights = load_shared_tensors(path, fingerprint)
        metadata = _parse_json(weights.pop(_METADATA_KEY))
        return cls(metadata, weights, fingerprint)
