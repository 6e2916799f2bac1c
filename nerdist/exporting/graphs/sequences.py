"""Recurrences over concatenated sequences. They are padded only inside the graph, to the longest one."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nerdist.exporting.graphs.builder import Value, concatenate, create_range


def compute_starts(lengths: Value) -> Value:
    """Returns the start index of each sequence in the concatenation of sequences with these `lengths`."""
    return lengths.apply("CumSum", 0, exclusive=1)


class TimeMajorLayout:
    """The mapping between concatenated non-empty sequences and [steps, sequences], in one reading direction.

    Padding follows a sequence in both directions, so it needs no mask: it repeats the last row, and is discarded.
    """

    def __init__(self, lengths: Value, *, reverse: bool) -> None:
        self._sequence_count = lengths.size(0)
        last_offsets = lengths - 1
        steps = create_range(lengths.apply("ReduceMax", keepdims=0))
        offsets = steps.unsqueeze(1).apply("Min", last_offsets)
        self.rows = compute_starts(lengths) + (last_offsets - offsets if reverse else offsets)  # [steps, sequences]

        coordinates = (lengths.unsqueeze(1) > steps).apply("NonZero", dtype=np.int64)
        sequence_ids = coordinates.index_select(0, 0)
        row_offsets = coordinates.index_select(0, 1)
        row_steps = last_offsets.index_select(0, sequence_ids) - row_offsets if reverse else row_offsets
        self._padded_indices = row_steps * self._sequence_count + sequence_ids  # of each row

    def scan(
        self,
        step: Callable[..., tuple[Sequence[Value], Value]],
        initial_states: Sequence[Any],
        inputs: Value,
        output_rows: Value | None = None,
    ) -> Value:
        """Runs `step(step_input, *states) -> (states, output)` along all sequences, and returns each row's output.

        `initial_states` are the constant vectors that every sequence starts with, `inputs` has a row for each row of
        the sequences, and `output` is [sequences, width]. With `output_rows`, only those rows are returned.
        """
        builder = inputs.builder
        state_shape = concatenate([self._sequence_count.unsqueeze(0), builder.add_constant([1])])
        states = [builder.add_node("Expand", state, state_shape) for state in initial_states]
        outputs = builder.add_scan(step, states, inputs.index_select(0, self.rows))
        indices = self._padded_indices if output_rows is None else self._padded_indices.index_select(0, output_rows)
        return outputs.apply("Flatten", axis=2).index_select(0, indices)
