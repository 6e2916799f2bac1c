"""Arrays that are too large to send to a worker, which memory-maps them from a file instead."""

import math
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nerdist.model.features.indexed_corpus import Array


class MappedArray:
    """A read-only array that is mapped on first use, and pickled as its path.

    The file's name must identify its content, because a worker on another machine caches a copy under that name.
    """

    def __init__(self, path: Path, dtype: str, shape: tuple[int, ...]) -> None:
        self.path = path
        self.dtype = dtype
        self.shape = shape

    def __reduce__(self) -> tuple[Any, ...]:
        return MappedArray, (self.path, self.dtype, self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Array:
        return self._array[index]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @cached_property
    def _array(self) -> Array:
        return np.asarray(np.memmap(self.path, self.dtype, "r", shape=self.shape))
