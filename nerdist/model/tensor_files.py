"""Safetensors files that contain a checksum of their tensors."""

from collections.abc import Buffer, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError
from torch import Tensor

from nerdist.checksums import CHECKSUM_KEY, ChecksumError
from nerdist.errors import NerdistError
from nerdist.hashing import compute_checksum


def add_checksum(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Returns `tensors` with their checksum under CHECKSUM_KEY."""
    return {**tensors, CHECKSUM_KEY: torch.tensor(_compute_checksum_bytes(tensors), dtype=torch.uint8)}


def pop_and_verify_checksum(tensors: dict[str, Tensor]) -> bool:
    """Removes the checksum from `tensors`, and returns whether there was one. Raises ChecksumError on a mismatch."""
    stored_checksum = tensors.pop(CHECKSUM_KEY, None)
    if stored_checksum is None:
        return False
    if stored_checksum.tolist() != _compute_checksum_bytes(tensors):
        raise ChecksumError
    return True


def _compute_checksum_bytes(tensors: Mapping[str, Tensor]) -> list[int]:
    return list(bytes.fromhex(compute_checksum(_iter_buffers(tensors))))


def _iter_buffers(tensors: Mapping[str, Tensor]) -> Iterator[Buffer]:
    """Yields the name, dtype and shape of each tensor, followed by its bytes."""
    for name, tensor in sorted(tensors.items()):
        dtype = str(tensor.dtype).removeprefix("torch.")
        yield f"{name} {dtype} {list(tensor.shape)}".encode()
        if tensor.numel():
            yield tensor.detach().contiguous().flatten().view(torch.uint8).numpy().data


@contextmanager
def report_damage(path: Path) -> Iterator[None]:
    """Converts the errors of reading a damaged or missing `path` to a NerdistError that names it."""
    try:
        yield
    except PermissionError as error:
        raise NerdistError(f"Cannot read {error.filename or path}: permission denied.") from None
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        reason = "it does not exist" if isinstance(error, FileNotFoundError) else error
        raise NerdistError(f"{path} is damaged or incomplete ({reason}). Copy or train it again.") from error
