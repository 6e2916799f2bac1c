"""The back end that records the network's operators as ONNX nodes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from nerdist.exporting.graphs.builder import Value, create_range
from nerdist.exporting.graphs.sequences import TimeMajorLayout
from nerdist.exporting.runtime.vectors import quantize_rows
from nerdist.kernels import Kernels

_GATE_COUNT = 4
_MIN_INT8_DIMENSION = 128  # a smaller matrix gains little from int8, and averages out less of the quantization error
# Without VNNI, x86 adds pairs of uint8 × int8 products in 16 bits, which larger weights could saturate.
_MAX_INT8_WEIGHT = 64
_STATE_SCALE = np.float32(1 / 127)
_STATE_ZERO_POINT = np.uint8(128)


class _LstmStates(NamedTuple):
    """The result of `lstm`. Its callers only unbind it, so the directions are never stacked."""

    forward: Value
    backward: Value

    def unbind(self) -> Sequence[Value]:
        return self


class OnnxKernels(Kernels):
    """The forward operators over `Value`s. With `quantize`, large products with LSTM states are in int8.

    Those states lie in [-1, 1], so their scale is fixed, and no sentence's result depends on the rest of its batch.
    """

    name = "ONNX graph"

    def __init__(self, *, quantize: bool) -> None:
        super().__init__()
        self._quantize = quantize
        self._lstm_states: set[Value] = set()

    def linear(self, inputs: Any, weight: Tensor, bias: Tensor | None) -> Any:
        if isinstance(inputs, Tensor):  # a constant, such as the character table
            return super().linear(inputs, weight, bias)
        product = self._multiply(inputs, weight)
        return product if bias is None else product + bias

    def highway(self, inputs: Any, projected: Any) -> Any:
        transform, gate = projected.chunk(2, 1)
        return inputs + gate.sigmoid() * (transform.apply("Relu") - inputs)

    def lstm(
        self, inputs: Any, weights: Tensor, ragged: Any, *, input_indices: Any = None, output_indices: Any = None
    ) -> Any:
        builder = ragged.lengths.builder
        # Row 2i is input i of the forward direction, and row 2i + 1 that of the backward direction.
        table = builder.add_node("Reshape", inputs, [-1, weights.shape[2]])
        if input_indices is None:
            input_indices = create_range(inputs.size(0))
        states = []
        for direction in (0, 1):
            layout = TimeMajorLayout(ragged.lengths, reverse=direction == 1)
            table_rows = input_indices * 2 + direction
            output_rows = None if output_indices is None else output_indices.index_select(0, direction)
            states.append(self._run_direction(table, table_rows, weights[direction], layout, output_rows))
        self._lstm_states.update(states)
        return _LstmStates(*states)

    def _run_direction(
        self, table: Value, table_rows: Value, weight: Tensor, layout: TimeMajorLayout, output_rows: Value | None
    ) -> Value:
        """Returns the states of an LSTM whose projected input at position i is `table[table_rows[i]]`."""

        def run_step(rows: Value, state: Value, cell: Value) -> tuple[Sequence[Value], Value]:
            self._lstm_states.add(state)
            gates = self._multiply(state, weight) + table.index_select(0, rows)
            input_gate, forget_gate, output_gate, candidate = gates.chunk(_GATE_COUNT, 1)
            next_cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
            next_state = output_gate.sigmoid() * next_cell.tanh()
            return (next_state, next_cell), next_state

        zeros = np.zeros(len(weight), np.float32)
        return layout.scan(run_step, [zeros, zeros], table_rows, output_rows)

    def _multiply(self, inputs: Value, weight: Tensor) -> Value:
        """[rows, in], [in, out] -> [rows, out]"""
        if not (self._quantize and inputs in self._lstm_states and min(weight.shape) >= _MIN_INT8_DIMENSION):
            return inputs.apply("MatMul", weight)
        columns, column_scales = quantize_rows(weight.detach().numpy().T, _MAX_INT8_WEIGHT)
        quantized_inputs = inputs.apply("QuantizeLinear", _STATE_SCALE, _STATE_ZERO_POINT, dtype=np.uint8)
        product = quantized_inputs.apply("MatMulInteger", columns.T, _STATE_ZERO_POINT, dtype=np.int32)
        return product.to(np.float32) * (_STATE_SCALE * column_scales)
