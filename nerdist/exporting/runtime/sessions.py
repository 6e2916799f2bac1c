"""Runs ONNX graphs over concatenated sequences, in batches of sequences of similar length."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nerdist.model.features.indexed_corpus import Array, compute_offsets, expand_ranges
from nerdist.runtime import configure_onnx_runtime

_LOG_ERRORS_ONLY = 3
_MIN_PARALLEL_ROW_COUNT = 256  # fewer rows take less time than starting threads does


class Session:
    """An ONNX graph. It runs on the calling thread, as a thread for each batch is faster than all for each node."""

    def __init__(self, path: Path) -> None:
        configure_onnx_runtime()
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = _LOG_ERRORS_ONLY
        self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self._input_names = [description.name for description in self._session.get_inputs()]
        self.output_widths = [description.shape[-1] for description in self._session.get_outputs()]

    def run(self, inputs: Mapping[str, Array], output_names: Sequence[str] | None = None) -> list[Array]:
        """Returns the outputs, by default all. Those of `inputs` that the graph does not have are ignored."""
        return self._session.run(output_names, {name: inputs[name] for name in self._input_names})


class SequenceBatch(NamedTuple):
    """Some of a list of concatenated sequences."""

    indices: Array  # of the sequences
    lengths: Array
    rows: Array  # the indices of their elements in the concatenation


def create_batches(lengths: Array, *, max_padded_count: int, max_sequence_count: int) -> list[SequenceBatch]:
    """Groups the non-empty sequences by length, as a graph pads each batch to its longest sequence.

    A padded batch has at most `max_padded_count` elements, unless it is one sequence, and at most half are padding.
    """
    starts = compute_offsets(lengths)
    order = np.argsort(lengths, kind="stable")
    sorted_lengths = lengths[order]
    batches = []
    stop = len(order)
    while stop and sorted_lengths[stop - 1]:
        max_length = int(sorted_lengths[stop - 1])
        count = max(1, min(max_sequence_count, max_padded_count // max_length))
        start = max(stop - count, int(sorted_lengths.searchsorted(max_length // 2, "right")))
        indices = order[start:stop]
        batches.append(SequenceBatch(indices, lengths[indices], expand_ranges(starts[indices], lengths[indices])))
        stop = start
    return batches


def run_batches(function: Callable[[SequenceBatch], None], batches: Sequence[SequenceBatch], thread_count: int) -> None:
    """Calls `function` on each batch, in up to `thread_count` threads."""
    row_count = sum(len(batch.rows) for batch in batches)
    if min(thread_count, len(batches)) <= 1 or row_count < _MIN_PARALLEL_ROW_COUNT:
        for batch in batches:
            function(batch)
        return
    with ThreadPoolExecutor(thread_count) as pool:
        list(pool.map(function, batches))  # raises the exception of any batch
