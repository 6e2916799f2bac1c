"""The pretrained vectors of an export: one memory-mapped NumPy file for each array of a `VectorTable`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nerdist.model.features.indexed_corpus import Array
from nerdist.model.features.vector_table import VectorTable

SCALES_SUFFIX = "_scales"  # of the array with the row scales of a quantized table
_MAX_INT8_VALUE = 127
_ROW_CHUNK_SIZE = 4096


@dataclass(frozen=True, eq=False)
class QuantizedTable:
    """An int8 matrix with a scale for each row. A look-up reads it as it reads an array."""

    values: Array
    scales: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Array) -> Array:
        return self.values[rows] * self.scales[rows, None]


def quantize_rows(matrix: Array, max_value: int = _MAX_INT8_VALUE) -> tuple[Array, Array]:
    """Returns `matrix` as integers from -`max_value` to `max_value` in int8, and each row's float32 scale."""
    values = np.empty(matrix.shape, np.int8)
    scales = np.empty(len(matrix), np.float32)
    for start in range(0, len(matrix), _ROW_CHUNK_SIZE):
        rows = slice(start, start + _ROW_CHUNK_SIZE)
        chunk = matrix[rows].astype(np.float32)
        magnitudes = np.abs(chunk).max(1)
        scales[rows] = np.where(magnitudes > 0, magnitudes / max_value, 1)
        values[rows] = np.rint(chunk / scales[rows, None])
    return values, scales


def load_vectors(directory: Path, array_names: Sequence[str]) -> VectorTable:
    """Opens the table whose arrays are NAME.npy in `directory`."""
    arrays: dict[str, Any] = {
        name: np.asarray(np.load(directory / f"{name}.npy", mmap_mode="r")) for name in array_names
    }
    for name in array_names:
        if name + SCALES_SUFFIX in arrays:
            arrays[name] = QuantizedTable(arrays[name], arrays.pop(name + SCALES_SUFFIX))
    return VectorTable.from_arrays(directory.name, arrays)
