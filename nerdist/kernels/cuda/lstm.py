"""The BiLSTM recurrence in Triton: one launch runs every time step.

A block computes one direction of ROWS sequences, so blocks never wait for each other. Lengths stay on the device, so
one CUDA graph serves every batch that fits its buffers. Buffers are [tokens, 2, width]: a row is a (token, direction).
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from nerdist.kernels.ragged import Ragged

ROWS = 16  # sequences in a block
UNITS = 64  # hidden units in a tile, and the depth of one partial product


@triton.jit
def _tanh(x: tl.tensor) -> tl.tensor:
    return 2 * tl.sigmoid(2 * x) - 1


@triton.jit
def _load_sequences(starts: tl.tensor, lengths: tl.tensor, sequence_count: tl.tensor, ROWS: tl.constexpr) -> Any:
    """Returns this block's sequence lengths, the first row of each in this direction, and the row stride."""
    direction = tl.program_id(1)
    sequence = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    start = tl.load(starts + sequence, sequence < sequence_count, 0)
    length = tl.load(lengths + sequence, sequence < sequence_count, 0)
    first_row = (start + direction * (length - 1)) * 2 + direction
    return length.to(tl.int32)[:, None], first_row[:, None], 2 - 4 * direction


@triton.jit(do_not_specialize=["sequence_count"])
def lstm_forward(
    inputs: tl.tensor,
    weights: tl.tensor,
    starts: tl.tensor,
    lengths: tl.tensor,
    sequence_count: tl.tensor,
    states: tl.tensor,
    previous_states: tl.tensor,
    cells: tl.tensor,
    gates: tl.tensor,
    H: tl.constexpr,
    ROWS: tl.constexpr,
    UNITS: tl.constexpr,
) -> None:
    """Fills `states`, `cells`, `gates` and `previous_states`, which starts as zeros and has the dtype of `weights`."""
    length, first_row, stride = _load_sequences(starts, lengths, sequence_count, ROWS)
    weights += tl.program_id(1) * 4 * H * H
    tile_range = tl.arange(0, UNITS)
    for step in range(tl.max(length)):
        row = first_row + step * stride
        is_active = step < length
        for unit_start in range(0, H, UNITS):
            unit = (unit_start + tile_range)[None, :]
            mask = is_active & (unit < H)
            gate_offsets = row * 4 * H + unit
            input_gate = tl.load(inputs + gate_offsets, mask, 0.0)
            forget_gate = tl.load(inputs + gate_offsets + H, mask, 0.0)
            output_gate = tl.load(inputs + gate_offsets + 2 * H, mask, 0.0)
            candidate = tl.load(inputs + gate_offsets + 3 * H, mask, 0.0)
            for k_start in range(0, H, UNITS):
                k = k_start + tile_range
                previous_state = tl.load(
                    previous_states + row * H + k[None, :], is_active & (k[None, :] < H), 0.0, cache_modifier=".cg"
                )
                weight_tile = weights + k[:, None] * 4 * H + unit
                weight_mask = (k[:, None] < H) & (unit < H)
                input_gate = tl.dot(previous_state, tl.load(weight_tile, weight_mask, 0.0), input_gate)
                forget_gate = tl.dot(previous_state, tl.load(weight_tile + H, weight_mask, 0.0), forget_gate)
                output_gate = tl.dot(previous_state, tl.load(weight_tile + 2 * H, weight_mask, 0.0), output_gate)
                candidate = tl.dot(previous_state, tl.load(weight_tile + 3 * H, weight_mask, 0.0), candidate)
            input_gate = tl.sigmoid(input_gate)
            forget_gate = tl.sigmoid(forget_gate)
            output_gate = tl.sigmoid(output_gate)
            candidate = _tanh(candidate)
            previous_cell = tl.load(
                cells + (row - stride) * H + unit, mask & (row != first_row), 0.0, cache_modifier=".cg"
            )
            cell = forget_gate * previous_cell + input_gate * candidate
            state = output_gate * _tanh(cell)
            tl.store(previous_states + (row + stride) * H + unit, state, mask & (step + 1 < length))
            tl.store(states + row * H + unit, state, mask)
            tl.store(cells + row * H + unit, cell, mask)
            tl.store(gates + gate_offsets, input_gate, mask)
            tl.store(gates + gate_offsets + H, forget_gate, mask)
            tl.store(gates + gate_offsets + 2 * H, output_gate, mask)
            tl.store(gates + gate_offsets + 3 * H, candidate, mask)
        tl.debug_barrier()  # the next step reads what other threads of this block wrote


@triton.jit(do_not_specialize=["sequence_count"])
def lstm_backward(
    d_states: tl.tensor,
    transposed_weights: tl.tensor,
    starts: tl.tensor,
    lengths: tl.tensor,
    sequence_count: tl.tensor,
    cells: tl.tensor,
    gates: tl.tensor,
    d_cells: tl.tensor,
    d_gates: tl.tensor,
    H: tl.constexpr,
    ROWS: tl.constexpr,
    UNITS: tl.constexpr,
) -> None:
    """Fills `d_gates`, last step first. A row of `d_cells` receives the gradient of the previous step's cell."""
    length, first_row, stride = _load_sequences(starts, lengths, sequence_count, ROWS)
    transposed_weights += tl.program_id(1) * 4 * H * H
    tile_range = tl.arange(0, UNITS)
    step_count = tl.max(length)
    for iteration in range(step_count):
        step = step_count - 1 - iteration
        row = first_row + step * stride
        is_active = step < length
        has_next = step + 1 < length
        for unit_start in range(0, H, UNITS):
            unit = (unit_start + tile_range)[None, :]
            mask = is_active & (unit < H)
            d_state = tl.load(d_states + row * H + unit, mask, 0.0)
            for k_start in range(0, 4 * H, UNITS):
                k = k_start + tile_range
                d_next_pointers = d_gates + (row + stride) * 4 * H + k[None, :]
                weight = tl.load(transposed_weights + k[:, None] * H + unit, (k[:, None] < 4 * H) & (unit < H), 0.0)
                d_next_gates = tl.load(d_next_pointers, has_next & (k[None, :] < 4 * H), 0.0, cache_modifier=".cg")
                d_state = tl.dot(d_next_gates, weight, d_state)
            gate_offsets = row * 4 * H + unit
            input_gate = tl.load(gates + gate_offsets, mask, 0.0)
            forget_gate = tl.load(gates + gate_offsets + H, mask, 0.0)
            output_gate = tl.load(gates + gate_offsets + 2 * H, mask, 0.0)
            candidate = tl.load(gates + gate_offsets + 3 * H, mask, 0.0)
            tanh_cell = _tanh(tl.load(cells + row * H + unit, mask, 0.0))
            previous_cell = tl.load(cells + (row - stride) * H + unit, mask & (row != first_row), 0.0)
            d_cell = tl.load(d_cells + (row + stride) * H + unit, mask & has_next, 0.0, cache_modifier=".cg")
            d_cell += d_state * output_gate * (1 - tanh_cell * tanh_cell)
            tl.store(d_gates + gate_offsets, d_cell * candidate * input_gate * (1 - input_gate), mask)
            tl.store(d_gates + gate_offsets + H, d_cell * previous_cell * forget_gate * (1 - forget_gate), mask)
            tl.store(d_gates + gate_offsets + 2 * H, d_state * tanh_cell * output_gate * (1 - output_gate), mask)
            tl.store(d_gates + gate_offsets + 3 * H, d_cell * input_gate * (1 - candidate * candidate), mask)
            tl.store(d_cells + row * H + unit, d_cell * forget_gate, mask)
        tl.debug_barrier()


def _launch_kernel(kernel: Any, values: Tensor, weights: Tensor, ragged: Ragged, *buffers: Tensor) -> None:
    sequence_count = len(ragged.lengths)
    hidden = buffers[0].shape[2]
    # One stage, because a pipelined load could precede the store that it depends on.
    kernel[triton.cdiv(sequence_count, ROWS), 2](
        values.contiguous(), weights.contiguous(), *ragged, sequence_count, *buffers, hidden, ROWS, UNITS, num_stages=1
    )


class LstmFunction(torch.autograd.Function):
    """The recurrence: projected inputs [tokens, 2 * 4H], weights [2, H, 4H] -> states [tokens, 2, H]."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weights: Tensor, ragged: Ragged) -> Tensor:
        if weights.is_cuda:  # Triton's interpreter cannot multiply in bfloat16
            weights = weights.bfloat16()
        states = inputs.new_zeros(len(inputs), 2, weights.shape[1])
        previous_states = torch.zeros_like(states, dtype=weights.dtype)
        cells = torch.empty_like(states)
        gates = inputs.new_empty(len(inputs), 2, weights.shape[2])
        _launch_kernel(lstm_forward, inputs, weights, ragged, states, previous_states, cells, gates)
        ctx.saved = (weights, ragged, previous_states, cells, gates)
        return states

    @staticmethod
    def backward(ctx: Any, d_states: Tensor) -> tuple[Tensor, Tensor, None]:
        weights, ragged, previous_states, cells, gates = ctx.saved
        d_gates = torch.zeros_like(gates, dtype=weights.dtype)
        d_cells = torch.empty_like(cells)
        _launch_kernel(lstm_backward, d_states, weights.mT, ragged, cells, gates, d_cells, d_gates)
        d_weights = torch.bmm(previous_states.permute(1, 2, 0), d_gates.transpose(0, 1))
        return d_gates.float().flatten(1), d_weights.float(), None
