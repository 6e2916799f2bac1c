"""Fused elementwise kernels, each of which would take torch several passes over memory."""

import numpy as np
from numba import prange

from nerdist.kernels.cpu.jit import Array, f32, kernel

_CHUNK_SIZE = 4096


@kernel()
def fill_dropout_mask(mask: Array, rate: float, seed: int) -> None:
    """Fills `mask` with 0 or 1 / (1 - rate), from a hash of each index (Wellons' lowbias32), which vectorizes."""
    threshold = np.uint32(rate * 2**32)
    keep_value = f32(1 / (1 - rate))
    for i in range(len(mask)):
        bits = np.uint32(np.uint32(i) * np.uint32(0x9E3779B1) + np.uint32(seed))
        bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(16))) * np.uint32(0x7FEB352D))
        bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(15))) * np.uint32(0x846CA68B))
        mask[i] = keep_value if bits >= threshold else f32(0)


@kernel(parallel=True)
def compute_sum_of_squares(values: Array) -> float:
    """Sums the squares of `values`, in float32 within a chunk and in float64 across chunks."""
    total = 0.0
    for chunk_index in prange((len(values) + _CHUNK_SIZE - 1) // _CHUNK_SIZE):
        chunk = values[chunk_index * _CHUNK_SIZE : (chunk_index + 1) * _CHUNK_SIZE]
        chunk_total = f32(0)
        for j in range(len(chunk)):
            chunk_total += chunk[j] * chunk[j]
        total += float(chunk_total)
    return total


@kernel()
def _update_chunk(state: Array, offset: int, gradient: Array, coefficients: Array) -> None:
    lr, gradient_scale, decay_factor, ema_weight, momentum, beta2, epsilon = coefficients
    weights = state[0, offset:]
    momentum_buffer = state[1, offset:]
    second_moments = state[2, offset:]
    ema = state[3, offset:]
    if beta2 < 0:  # SGD
        for j in range(len(gradient)):
            velocity = momentum * momentum_buffer[j] + gradient_scale * gradient[j]
            weight = decay_factor * weights[j] - lr * velocity
            momentum_buffer[j] = velocity
            weights[j] = weight
    else:
        for j in range(len(gradient)):
            scaled_gradient = gradient_scale * gradient[j]
            velocity = momentum * momentum_buffer[j] + scaled_gradient
            second_moment = beta2 * second_moments[j] + (f32(1) - beta2) * scaled_gradient * scaled_gradient
            momentum_buffer[j] = velocity
            second_moments[j] = second_moment
            weights[j] = decay_factor * weights[j] - lr * velocity / (np.sqrt(second_moment) + epsilon)
    if ema_weight >= 0:
        for j in range(len(gradient)):
            ema[j] += ema_weight * (weights[j] - ema[j])


@kernel(parallel=True)
def optimizer_step(state: Array, offset: int, gradient: Array, coefficients: Array) -> None:
    """Updates the columns of `state` from `offset` on. `coefficients` is an `OptimizerStepArgs`, with -1 for None."""
    for chunk_index in prange((len(gradient) + _CHUNK_SIZE - 1) // _CHUNK_SIZE):
        start = np.int64(chunk_index) * _CHUNK_SIZE
        _update_chunk(state, offset + start, gradient[start : start + _CHUNK_SIZE], coefficients)
