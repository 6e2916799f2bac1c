"""Matrix multiplication in 16-bit block floating point.

Each row of the left operand, and each column of the right, is scaled to an L2 norm of 32,767 and rounded. By
Cauchy-Schwarz no int32 sum can then overflow. The relative error is about 0.0003, a tenth of bfloat16's, and the sums
are exact, so a row's result never depends on the other rows.

Prediction may use int8 instead, with a relative error of about 0.01 under VNNI, and 0.02 under AVX2, whose int16
accumulators leave the weights a smaller range.

Quantized values are stored in 32-bit words, of two int16 or four int8 each. `depth` is the inner dimension.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numba import prange
from torch import Tensor

from nerdist.kernels.cpu.jit import Array, allocate_aligned, f32, kernel, sync_thread_count, to_numpy
from nerdist.kernels.cpu.tile import INT16_ACCUMULATION_STEPS, TILE_COLUMNS, TILE_ROWS, copy_tile_row, multiply_tile

BLOCK_ROWS = 8 * TILE_ROWS  # rows that are multiplied by one panel while it is in cache
_INT16_NORM = f32(32767)
_EPSILON = f32(1e-30)
_PANEL_WRITE_ROWS = 16  # rows that are buffered, and then written to a panel together
_ZERO_POINT = 128  # makes an int8 left operand unsigned, as the instruction requires


class PackedMatrix(NamedTuple):
    """A quantized right operand, split into panels of TILE_COLUMNS columns."""

    panels: Array  # [panels, words, TILE_COLUMNS]
    scales: Array  # [panels * TILE_COLUMNS]
    use_int8: bool = False  # an int8 panel ends with the initial values of the accumulators


@kernel(inline="always")
def _round(value: Any) -> Any:
    return np.int32(np.rint(value))


@kernel()
def quantize_row(source: Array, source_row: int, left: Array, scales: Array, left_row: int, use_int8: bool) -> None:
    """Quantizes `source[source_row]` into `left[left_row]` and `scales[left_row]`."""
    if use_int8:
        _quantize_row_int8(source, source_row, left.view(np.uint8), scales, left_row)
    else:
        _quantize_row_int16(source, source_row, left.view(np.int16), scales, left_row)


@kernel()
def _quantize_row_int8(source: Array, source_row: int, uint8_values: Array, scales: Array, left_row: int) -> None:
    """Quantizes by the row's largest magnitude. Padding is not written, as it is multiplied by zero weights."""
    max_bits = np.int32(0)
    for k in range(source.shape[1]):  # magnitudes order as their bits do, and the integer maximum vectorizes
        max_bits = max(max_bits, np.int32(f32(source[source_row, k]).view(np.int32) & 0x7FFFFFFF))
    scales[left_row] = (np.int32(max_bits).view(f32) + _EPSILON) / f32(127)
    inverse_scale = f32(1) / scales[left_row]
    for k in range(source.shape[1]):
        uint8_values[left_row, k] = _round(source[source_row, k] * inverse_scale) + _ZERO_POINT


@kernel()
def _quantize_row_int16(source: Array, source_row: int, int16_values: Array, scales: Array, left_row: int) -> None:
    width = source.shape[1]
    squared_norm = _EPSILON
    for k in range(width):
        squared_norm += source[source_row, k] * source[source_row, k]
    scales[left_row] = np.sqrt(squared_norm) / _INT16_NORM
    inverse_scale = f32(1) / scales[left_row]
    for k in range(width):
        int16_values[left_row, k] = _round(source[source_row, k] * inverse_scale)
    if width % 2:
        int16_values[left_row, width] = 0


@kernel(parallel=True)
def _quantize_rows(source: Array, left: Array, scales: Array, use_int8: bool) -> None:
    for row in prange(len(source)):
        quantize_row(source, np.int64(row), left, scales, np.int64(row), use_int8)


@kernel()
def _quantize_panels(source: Array, panels: Array, scales: Array, start_panel: int, end_panel: int) -> None:
    """Quantizes columns of `source` into `panels[start_panel:end_panel]`. Reads by row, which the CPU prefetches."""
    depth = len(source)
    start_column = start_panel * TILE_COLUMNS
    width = min(end_panel * TILE_COLUMNS, source.shape[1]) - start_column
    inverse_scales = np.empty(width, f32)  # holds the squared norms first
    buffer = np.zeros((_PANEL_WRITE_ROWS, (end_panel - start_panel) * TILE_COLUMNS), np.int32)
    inverse_scales.fill(_EPSILON)
    for k in range(depth):
        values = source[k, start_column:]
        for j in range(width):
            inverse_scales[j] += values[j] * values[j]
    for j in range(width):
        scales[start_column + j] = np.sqrt(inverse_scales[j]) / _INT16_NORM
        inverse_scales[j] = f32(1) / scales[start_column + j]

    for start_row in range(0, panels.shape[1], _PANEL_WRITE_ROWS):
        row_count = min(_PANEL_WRITE_ROWS, panels.shape[1] - start_row)
        for i in range(row_count):
            k = 2 * (start_row + i)
            words = buffer[i]
            low = source[k, start_column:]
            high = source[min(k + 1, depth - 1), start_column:]
            has_high = f32(k + 1 < depth)
            for j in range(width):
                low_bits = _round(low[j] * inverse_scales[j]) & 0xFFFF
                high_bits = _round(has_high * high[j] * inverse_scales[j]) << 16
                words[j] = low_bits | high_bits
        for panel in range(start_panel, end_panel):
            buffer_column = (panel - start_panel) * TILE_COLUMNS
            target_row = panel * panels.shape[1] + start_row
            for i in range(row_count):
                copy_tile_row(buffer, i * buffer.shape[1] + buffer_column, panels, (target_row + i) * TILE_COLUMNS)


@kernel(parallel=True)
def _quantize_columns(source: Array, panels: Array, scales: Array, task_count: int) -> None:
    for task in prange(task_count):
        _quantize_panels(
            source, panels, scales, task * len(panels) // task_count, (task + 1) * len(panels) // task_count
        )


@kernel(parallel=True)
def _convert_layout(rows: Array, panels: Array, to_panels: bool) -> None:
    """Copies a quantized matrix from `rows` to `panels`, or the other way."""
    for panel_index in prange(len(panels)):
        panel_rows = rows[panel_index * TILE_COLUMNS : (panel_index + 1) * TILE_COLUMNS]
        panel = panels[panel_index]
        for k in range(len(panel)):
            if to_panels:
                for j in range(len(panel_rows)):
                    panel[k, j] = panel_rows[j, k]
            else:
                for j in range(len(panel_rows)):
                    panel_rows[j, k] = panel[k, j]


@kernel()
def multiply_block(
    left: Array,
    scales: Array,
    row_range: tuple[int, int],
    right: PackedMatrix,
    panel_range: tuple[int, int],
    bias: Array,
    out: Array,
) -> None:
    """Writes `left @ right + bias` to the rows of `out` in `row_range` and its panels of columns in `panel_range`."""
    depth = left.shape[1]
    panel_height = right.panels.shape[1]
    width = out.shape[1]
    edge_tile = np.empty((TILE_ROWS, TILE_COLUMNS), f32)  # receives a tile that extends past the last column
    for panel in range(panel_range[0], panel_range[1]):
        column = panel * TILE_COLUMNS
        is_full_panel = column + TILE_COLUMNS <= width
        target = out if is_full_panel else edge_tile
        for row in range(row_range[0], row_range[1], TILE_ROWS):
            row_count = min(TILE_ROWS, row_range[1] - row)
            target_offset = row * width + column if is_full_panel else 0
            offsets = (row * depth, row, column * panel_height, column, column, target_offset)
            arrays = (left, scales, right.panels, right.scales, bias, target)
            multiply_tile(row_count, right.use_int8, depth, target.shape[1], arrays, offsets)
            if not is_full_panel:
                for i in range(row_count):
                    edge = out[row + i, column:]
                    for j in range(len(edge)):
                        edge[j] = edge_tile[i, j]


@kernel(parallel=True)
def _multiply_quantized(
    left: Array, scales: Array, panels: Array, panel_scales: Array, use_int8: bool, bias: Array, out: Array
) -> None:
    max_block_height = 4 * BLOCK_ROWS
    block_count = (len(out) + max_block_height - 1) // max_block_height
    # Blocks of equal height give the threads equal work.
    block_height = (len(out) + block_count * TILE_ROWS - 1) // (block_count * TILE_ROWS) * TILE_ROWS
    for task in prange(block_count * len(panels)):
        start_row = np.int64(task) // len(panels) * block_height
        panel = np.int64(task) % len(panels)
        row_range = (start_row, min(start_row + block_height, len(out)))
        right = PackedMatrix(panels, panel_scales, use_int8)
        multiply_block(left, scales, row_range, right, (panel, panel + 1), bias, out)


def _quantize_matrix(matrix: Array, *, as_panels: bool, use_int8: bool = False) -> tuple[Array, Array]:
    """Quantizes each row of `matrix`, [rows, depth], and returns the words and the scales. Reads in memory order."""
    thread_count = sync_thread_count()
    row_count, depth = matrix.shape
    word_count = -(-depth // (4 if use_int8 else 2))
    panel_count = -(-row_count // TILE_COLUMNS)
    is_row_major = use_int8 or matrix.strides[1] == matrix.itemsize
    rows = np.empty((row_count, word_count), np.int32)
    scales = np.zeros(panel_count * TILE_COLUMNS, f32)
    if is_row_major:
        _quantize_rows(np.ascontiguousarray(matrix), rows, scales, use_int8)
        if not as_panels:
            return rows, scales
    panels = allocate_aligned(panel_count, word_count, TILE_COLUMNS, dtype=torch.int32)
    if not is_row_major:
        _quantize_columns(np.ascontiguousarray(matrix.T), panels, scales, min(thread_count, panel_count))
    if is_row_major == as_panels:
        _convert_layout(rows, panels, as_panels)
    return (panels if as_panels else rows), scales


def pack_int16(right: Array) -> PackedMatrix:
    """Quantizes a right operand, [depth, columns], to int16."""
    return PackedMatrix(*_quantize_matrix(right.T, as_panels=True))


def _compute_int8_scales(groups: Array) -> Array:
    """Returns the smallest scale of each column at which no left operand can overflow an accumulator.

    `groups` is [accumulation groups, words, 2 int16 lanes, 2 bytes, columns].
    """
    magnitudes = np.abs(groups)
    if not INT16_ACCUMULATION_STEPS:
        return (magnitudes.max((0, 1, 2, 3)) + _EPSILON) / f32(127)
    # An int16 lane must hold one pair of products with the zero point, and a group's sum without it.
    # Rounding adds up to 1 to the magnitude of a pair.
    pair_magnitudes = magnitudes.sum(3) + _EPSILON
    pair_scales = pair_magnitudes.max((0, 1, 2)) / f32(127)
    group_scales = pair_magnitudes.sum(1).max((0, 1)) / f32(2**15 // 127 - INT16_ACCUMULATION_STEPS)
    return np.maximum(pair_scales, group_scales)


def _pack_words(values: Array) -> Array:
    """Packs narrow integers into int32 words: [rows, values per word, columns] -> [rows, columns]."""
    return np.ascontiguousarray(values.swapaxes(1, 2)).view(np.int32)[..., 0]


def pack_int8(right: Array) -> PackedMatrix:
    """Quantizes a right operand, [depth, columns], to int8."""
    word_count = -(-len(right) // 4)
    words_per_group = INT16_ACCUMULATION_STEPS or word_count
    padded = np.pad(right, [(0, -len(right) % (4 * words_per_group)), (0, -right.shape[1] % TILE_COLUMNS)])
    column_count = padded.shape[1]
    groups = padded.reshape(-1, words_per_group, 2, 2, column_count)
    scales = _compute_int8_scales(groups)
    quantized = np.rint(groups / scales).astype(np.int8)
    words = _pack_words(quantized.reshape(-1, 4, column_count))[:word_count]

    # The accumulators start from values that cancel the left operand's zero point.
    corrections = -_ZERO_POINT * quantized.sum((1, 3), np.int32)
    initial_sums = _pack_words(corrections.astype(np.int16)) if INT16_ACCUMULATION_STEPS else corrections.sum(1)

    rows = np.vstack([words, initial_sums])
    panels = allocate_aligned(column_count // TILE_COLUMNS, len(rows), TILE_COLUMNS, dtype=torch.int32)
    panels[:] = rows.reshape(len(rows), -1, TILE_COLUMNS).swapaxes(0, 1)
    return PackedMatrix(panels, scales, use_int8=True)


def multiply_packed(left: Array, right: PackedMatrix, out: Tensor, bias: Tensor | None = None) -> Tensor:
    """Sets `out`, which must be contiguous, to `left @ right + bias`, and returns it."""
    padded_bias = np.zeros(len(right.scales), f32)
    if bias is not None:
        padded_bias[: out.shape[1]] = to_numpy(bias)
    if len(left):
        quantized_left, scales = _quantize_matrix(left, as_panels=False, use_int8=right.use_int8)
        _multiply_quantized(quantized_left, scales, *right, padded_bias, out.numpy())
    return out


class LinearFunction(torch.autograd.Function):
    """A linear layer: inputs [rows, in], weight [in, out], bias [out] -> [rows, out]."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None, packed_weight: PackedMatrix) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return multiply_packed(to_numpy(inputs), packed_weight, torch.empty(inputs.shape[0], weight.shape[1]), bias)

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, Tensor, Tensor | None, None]:
        input_tensor, weight_tensor = ctx.saved_tensors
        inputs = to_numpy(input_tensor)
        weight = weight_tensor.detach().numpy()
        d_output_array = to_numpy(d_outputs)
        d_inputs = None
        if ctx.needs_input_grad[0]:
            d_inputs = multiply_packed(d_output_array, pack_int16(weight.T), torch.empty(inputs.shape))
        if weight.flags.c_contiguous:
            d_weight = multiply_packed(inputs.T, pack_int16(d_output_array), torch.empty(weight.shape))
        else:  # a transposed view of an [out, in] parameter, whose gradient needs the same layout
            d_weight = multiply_packed(d_output_array.T, pack_int16(inputs), torch.empty(weight.T.shape)).T
        d_bias = d_outputs.sum(0) if ctx.needs_input_grad[2] else None
        return d_inputs, d_weight, d_bias, None
