"""Builds, stores and loads a model's table of pretrained word vectors. `VectorTable` has the look-up."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch

from nerdist.hashing import compute_digest, compute_json_digest
from nerdist.model.features.indexed_corpus import Array
from nerdist.model.features.vector_table import VectorTable, WholeWordTable, hash_strings
from nerdist.model.shared_weights import (
    FINGERPRINT_LENGTH,
    get_weights_file_name,
    load_shared_tensors,
    save_shared_tensors,
)

TARGET_RMS = 0.4  # the root mean square of a normalized vector, which gives length 7 at 300 dimensions
_ROW_CHUNK_SIZE = 4096


class WordVectors(VectorTable):
    """A vector table that is stored as one memory-mapped file, named by its fingerprint."""

    @classmethod
    def from_table(cls, words: Sequence[str], rows: Array, table: Array, *, normalize_rows: bool) -> Self:
        """Builds the vectors from `table`, in which `words[i]` has `rows[i]`. A repeated word keeps its first row.

        `normalize_rows` centers the table, and scales every row to the same length.
        """
        keys, first_indices = np.unique(hash_strings(words), return_index=True)
        key_rows = rows[first_indices].astype(np.int64)
        half_table = _convert_to_float16(table, normalize_rows=normalize_rows)
        fingerprint = compute_digest([keys.data, key_rows.data, half_table.data], length=FINGERPRINT_LENGTH)
        return cls(fingerprint, (WholeWordTable(keys, key_rows, half_table),))

    @classmethod
    def concatenate(cls, sources: Sequence[Self]) -> Self:
        """Returns the vectors that have the columns of all `sources`, in order."""
        if len(sources) == 1:
            return sources[0]
        fingerprint = compute_json_digest([source.fingerprint for source in sources], length=FINGERPRINT_LENGTH)
        return cls(fingerprint, tuple(block for source in sources for block in source.blocks))

    def save(self, directory: Path) -> Path:
        path = directory / get_weights_file_name(self.fingerprint)
        directory.mkdir(parents=True, exist_ok=True)
        save_shared_tensors({name: torch.from_numpy(array) for name, array in self.to_arrays().items()}, path)
        return path

    @classmethod
    def load(cls, path: Path, fingerprint: str) -> Self:
        tensors = load_shared_tensors(path, fingerprint)
        return cls.from_arrays(fingerprint, {name: tensor.numpy() for name, tensor in tensors.items()})


def _convert_to_float16(table: Array, *, normalize_rows: bool) -> Array:
    """Converts in chunks, to limit memory. NumPy rounds its sums differently, which would change the fingerprint."""
    source = torch.from_numpy(table)
    result = torch.empty(table.shape, dtype=torch.float16)
    mean = source.mean(0)
    target_length = TARGET_RMS * table.shape[1] ** 0.5
    for chunk, result_chunk in zip(source.split(_ROW_CHUNK_SIZE), result.split(_ROW_CHUNK_SIZE)):
        result_chunk.copy_(target_length * torch.nn.functional.normalize(chunk - mean) if normalize_rows else chunk)
    return result.numpy()
