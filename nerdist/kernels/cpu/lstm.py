"""The BiLSTM recurrence on CPU: one Numba call traverses the whole prefix trie, with a thread for each partition.

Each inner loop writes few arrays and indexes them from zero, so that it vectorizes.
"""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from nerdist.kernels.cpu.activations import sigmoid, tanh
from nerdist.kernels.cpu.jit import Array, allocate_aligned, f32, kernel, to_numpy
from nerdist.kernels.cpu.matmul import (
    BLOCK_ROWS,
    PackedMatrix,
    multiply_block,
    multiply_packed,
    pack_int16,
    quantize_row,
)
from nerdist.kernels.cpu.prefix_trie import PrefixTrie


@kernel()
def _cell_forward(
    projected: Array, recurrent: Array, previous_cell: Array, gates: Array, cell: Array, state: Array
) -> None:
    """Runs one LSTM step. Reads the first three arguments, and fills `gates` [4H], `cell` [H] and `state` [H]."""
    hidden = len(cell)
    forget_gate = gates[hidden:]
    output_gate = gates[2 * hidden :]
    candidate = gates[3 * hidden :]
    for j in range(3 * hidden):
        gates[j] = sigmoid(projected[j] + recurrent[j])
    projected = projected[3 * hidden :]
    recurrent = recurrent[3 * hidden :]
    for j in range(hidden):
        candidate[j] = tanh(projected[j] + recurrent[j])
    for j in range(hidden):
        cell[j] = forget_gate[j] * previous_cell[j] + gates[j] * candidate[j]
    for j in range(hidden):
        state[j] = output_gate[j] * tanh(cell[j])


@kernel()
def _cell_backward(
    gates: Array, previous_cell: Array, cell: Array, d_state: Array, d_cell: Array, d_gates: Array
) -> None:
    """Differentiates one LSTM step. Fills `d_gates`, and overwrites `d_cell` with the previous cell's gradient."""
    hidden = len(cell)
    one = f32(1)
    input_gate = gates
    forget_gate = gates[hidden:]
    output_gate = gates[2 * hidden :]
    candidate = gates[3 * hidden :]
    d_forget_gate = d_gates[hidden:]
    d_output_gate = d_gates[2 * hidden :]
    d_candidate = d_gates[3 * hidden :]
    for j in range(hidden):
        tanh_cell = tanh(cell[j])
        d_tanh_cell = d_state[j] * output_gate[j]
        # Both are computed before either is stored, so that no store can alias a later load.
        d_output_logit = d_tanh_cell * tanh_cell * (one - output_gate[j])
        d_cell_total = d_cell[j] + d_tanh_cell * (one - tanh_cell * tanh_cell)
        d_output_gate[j] = d_output_logit
        d_cell[j] = d_cell_total
    for j in range(hidden):
        d_gates[j] = d_cell[j] * candidate[j] * input_gate[j] * (one - input_gate[j])
    for j in range(hidden):
        d_candidate[j] = d_cell[j] * input_gate[j] * (one - candidate[j] * candidate[j])
    for j in range(hidden):
        d_cell[j] *= forget_gate[j]
    for j in range(hidden):
        d_forget_gate[j] = d_cell[j] * previous_cell[j] * (one - forget_gate[j])


@kernel()
def _add_in_place(target: Array, values: Array) -> None:
    for j in range(len(target)):
        target[j] += values[j]


@kernel()
def _scatter_add(target: Array, rows: Array, values: Array) -> None:
    for i in range(len(rows)):
        _add_in_place(target[rows[i]], values[i])


@kernel()
def _allocate_block_buffers(weights: PackedMatrix, depth: int) -> tuple[Array, Array, Array, Array]:
    """Allocates a block's quantized left operand, its scales, a zero bias and its product with `weights`."""
    column_count = len(weights.scales)
    values_per_word = 4 if weights.use_int8 else 2
    left = np.empty((BLOCK_ROWS, -(-depth // values_per_word)), np.int32)
    return left, np.empty(BLOCK_ROWS, f32), np.zeros(column_count, f32), np.empty((BLOCK_ROWS, column_count), f32)


@kernel()
def _forward_partition(
    partition: int, inputs: Array, weights: PackedMatrix, trie: PrefixTrie, gates: Array, cells: Array, states: Array
) -> None:
    """Computes the nodes of one partition. `gates` is empty if no backward pass follows."""
    parents, input_rows, level_offsets, partitions = trie
    direction = 2 * partition // (len(partitions) - 1)
    save_gates = len(gates) > 0
    left, scales, zeros, recurrent = _allocate_block_buffers(weights, states.shape[1])
    temporary_gates = np.empty(gates.shape[1], f32)
    for level in range(partitions[partition], partitions[partition + 1]):
        is_first_level = level == partitions[partition]
        for block_start in range(level_offsets[level], level_offsets[level + 1], BLOCK_ROWS):
            row_count = min(BLOCK_ROWS, level_offsets[level + 1] - block_start)
            if not is_first_level:
                for i in range(row_count):
                    quantize_row(states, parents[block_start + i], left, scales, i, weights.use_int8)
                multiply_block(left, scales, (0, row_count), weights, (0, len(weights.panels)), zeros, recurrent)
            for node in range(block_start, block_start + row_count):
                _cell_forward(
                    inputs[input_rows[node], direction],
                    zeros if is_first_level else recurrent[node - block_start],
                    cells[parents[node]],
                    gates[node] if save_gates else temporary_gates,
                    cells[node],
                    states[node],
                )


@kernel()
def _backward_partition(
    partition: int,
    weights: PackedMatrix,
    trie: PrefixTrie,
    gates: Array,
    cells: Array,
    d_states: Array,
    d_cells: Array,
    d_gates: Array,
) -> None:
    """Fills `d_gates` for the nodes of one partition, last level first. `weights` is transposed."""
    parents, _, level_offsets, partitions = trie
    left, scales, zeros, d_parent_states = _allocate_block_buffers(weights, d_gates.shape[1])
    for level in range(partitions[partition + 1] - 1, partitions[partition] - 1, -1):
        for block_start in range(level_offsets[level], level_offsets[level + 1], BLOCK_ROWS):
            row_count = min(BLOCK_ROWS, level_offsets[level + 1] - block_start)
            for node in range(block_start, block_start + row_count):
                _cell_backward(
                    gates[node], cells[parents[node]], cells[node], d_states[node], d_cells[node], d_gates[node]
                )
                quantize_row(d_gates, node, left, scales, node - block_start, weights.use_int8)
            if level > partitions[partition]:
                multiply_block(left, scales, (0, row_count), weights, (0, len(weights.panels)), zeros, d_parent_states)
                for node in range(block_start, block_start + row_count):
                    _add_in_place(d_states[parents[node]], d_parent_states[node - block_start])
                    _add_in_place(d_cells[parents[node]], d_cells[node])


# Numba cannot pass tuples of arrays into a parallel loop, so these two kernels unpack and rebuild them.
@kernel(parallel=True)
def _lstm_forward(inputs: Array, weights: Any, trie: PrefixTrie, gates: Array, cells: Array, states: Array) -> None:
    panels, scales, use_int8 = weights[0]
    reverse_panels, reverse_scales, _ = weights[1]
    parents, input_rows, level_offsets, partitions = trie
    for partition in prange(len(partitions) - 1):
        is_forward = 2 * partition < len(partitions) - 1
        _forward_partition(
            np.int64(partition),
            inputs,
            PackedMatrix(panels if is_forward else reverse_panels, scales if is_forward else reverse_scales, use_int8),
            PrefixTrie(parents, input_rows, level_offsets, partitions),
            gates,
            cells,
            states,
        )


@kernel(parallel=True)
def _lstm_backward(
    weights: Any, trie: PrefixTrie, gates: Array, cells: Array, d_states: Array, d_cells: Array, d_gates: Array
) -> None:
    panels, scales, use_int8 = weights[0]
    reverse_panels, reverse_scales, _ = weights[1]
    parents, input_rows, level_offsets, partitions = trie
    for partition in prange(len(partitions) - 1):
        is_forward = 2 * partition < len(partitions) - 1
        _backward_partition(
            np.int64(partition),
            PackedMatrix(panels if is_forward else reverse_panels, scales if is_forward else reverse_scales, use_int8),
            PrefixTrie(parents, input_rows, level_offsets, partitions),
            gates,
            cells,
            d_states,
            d_cells,
            d_gates,
        )


class LstmFunction(torch.autograd.Function):
    """The recurrence: projected inputs [rows, 2 * 4H], weights [2, H, 4H] -> states [len(output_nodes), H]."""

    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        weights: Tensor,
        packed_weights: Any,
        trie: PrefixTrie,
        output_nodes: Tensor,
        save_for_backward: bool,
    ) -> Tensor:
        node_count = len(trie.parents)
        hidden = weights.shape[1]
        gates = allocate_aligned(node_count if save_for_backward else 0, 4 * hidden)
        cells = allocate_aligned(node_count, hidden)
        states = allocate_aligned(node_count, hidden)
        cells[0] = 0
        states[0] = 0
        _lstm_forward(to_numpy(inputs).reshape(len(inputs), 2, -1), packed_weights, trie, gates, cells, states)
        state_tensor = torch.from_numpy(states)
        ctx.saved = (len(inputs), weights, trie, output_nodes, gates, cells, state_tensor)
        return state_tensor.index_select(0, output_nodes)

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        row_count, weights, trie, output_nodes, gates, cells, states = ctx.saved
        d_states = torch.zeros_like(states)
        d_cells = torch.zeros_like(states)
        d_gates = torch.empty(gates.shape)
        _scatter_add(d_states.numpy(), output_nodes.numpy(), to_numpy(d_outputs))
        transposed_weights = tuple(pack_int16(weight.T) for weight in to_numpy(weights))
        _lstm_backward(transposed_weights, trie, gates, cells, d_states.numpy(), d_cells.numpy(), d_gates.numpy())

        d_inputs = torch.zeros(2 * row_count, gates.shape[1])
        d_weights = torch.empty_like(weights)
        partitions_per_direction = len(trie.thread_partitions) // 2
        direction_offsets = trie.level_offsets[trie.thread_partitions[::partitions_per_direction]]
        for direction in (0, 1):
            nodes = slice(direction_offsets[direction], direction_offsets[direction + 1])
            d_direction_gates = d_gates[nodes].numpy()
            _scatter_add(d_inputs.numpy(), 2 * trie.input_rows[nodes] + direction, d_direction_gates)
            previous_states = states.index_select(0, torch.from_numpy(trie.parents[nodes]))
            multiply_packed(previous_states.numpy().T, pack_int16(d_direction_gates), d_weights[direction])
        return d_inputs.view(row_count, -1), d_weights, None, None, None, None
