"""Writes a model's pretrained vectors for an export, optionally fewer of them and in int8."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from nerdist.exporting.runtime.vectors import SCALES_SUFFIX, quantize_rows
from nerdist.model.features.vector_table import VectorTable, WholeWordTable


def limit_vectors(vectors: VectorTable, max_count: int, required_words: Sequence[str]) -> VectorTable:
    """Returns, of each table of whole words, the first `max_count` vectors and those of `required_words`.

    Vector files list frequent words first. A table of subwords stays complete, as any word may need any of its rows.
    """
    blocks = [
        _limit_block(block, max_count, required_words) if isinstance(block, WholeWordTable) else block
        for block in vectors.blocks
    ]
    return replace(vectors, blocks=tuple(blocks))


def _limit_block(block: WholeWordTable, max_count: int, required_words: Sequence[str]) -> WholeWordTable:
    _, required_rows = block.find_words(required_words)
    is_kept = block.rows < max_count
    is_kept |= np.isin(block.rows, required_rows)
    is_kept[block.rows.argmin()] = True  # a look-up needs at least one key
    kept_rows, new_rows = np.unique(block.rows[is_kept], return_inverse=True)
    return WholeWordTable(block.keys[is_kept], new_rows, block.table[kept_rows])


def write_vectors(vectors: VectorTable, directory: Path, *, quantize: bool) -> list[str]:
    """Writes each array of `vectors` as NAME.npy, and returns the names."""
    arrays = vectors.to_arrays()
    if quantize:
        for name in [name for name in arrays if name.rpartition("/")[2] == "table"]:
            arrays[name], arrays[name + SCALES_SUFFIX] = quantize_rows(arrays[name])
    for name, array in arrays.items():
        path = directory / f"{name}.npy"
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, array)
    return list(arrays)
