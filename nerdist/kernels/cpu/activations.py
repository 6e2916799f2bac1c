"""Activation functions that vectorize, and the highway layer that uses them."""

from typing import Any

import torch
from numba import prange
from torch import Tensor

from nerdist.kernels.cpu.jit import Array, f32, kernel, to_numpy


@kernel(inline="always")
def tanh(x: Any) -> Any:
    """A Padé approximant of tanh, with an absolute error below 0.0001."""
    x = f32(-4.97) if x < f32(-4.97) else x
    x = f32(4.97) if x > f32(4.97) else x
    square = x * x
    numerator = f32(135135) + square * (f32(17325) + square * (f32(378) + square))
    return x * numerator / (f32(135135) + square * (f32(62370) + square * (f32(3150) + square * f32(28))))


@kernel(inline="always")
def sigmoid(x: Any) -> Any:
    return f32(0.5) * tanh(f32(0.5) * x) + f32(0.5)


@kernel(parallel=True)
def _highway_forward(inputs: Array, projected: Array, outputs: Array) -> None:
    width = inputs.shape[1]
    for row in prange(len(inputs)):
        carry = inputs[row]
        transform = projected[row]
        gate = projected[row, width:]
        output = outputs[row]
        for j in range(width):
            output[j] = carry[j] + sigmoid(gate[j]) * ((f32(0) if transform[j] < 0 else transform[j]) - carry[j])


@kernel(parallel=True)
def _highway_backward(inputs: Array, projected: Array, d_outputs: Array, d_inputs: Array, d_projected: Array) -> None:
    width = inputs.shape[1]
    for row in prange(len(inputs)):
        carry = inputs[row]
        transform = projected[row]
        gate = projected[row, width:]
        d_output = d_outputs[row]
        d_carry = d_inputs[row]
        d_transform = d_projected[row]
        d_gate = d_projected[row, width:]
        for j in range(width):
            d_transform[j] = d_output[j] * sigmoid(gate[j])
        for j in range(width):
            d_carry[j] = d_output[j] - d_transform[j]
        for j in range(width):
            d_gate[j] = d_carry[j] * sigmoid(gate[j]) * ((f32(0) if transform[j] < 0 else transform[j]) - carry[j])
        for j in range(width):
            d_transform[j] = d_transform[j] if transform[j] > 0 else f32(0)


class HighwayFunction(torch.autograd.Function):
    """The highway layer: inputs [rows, width], transform and gate logits [rows, 2 * width] -> [rows, width]."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, projected: Tensor) -> Tensor:
        ctx.save_for_backward(inputs, projected)
        outputs = torch.empty(inputs.shape)
        _highway_forward(to_numpy(inputs), to_numpy(projected), outputs.numpy())
        return outputs

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor, Tensor]:
        inputs, projected = ctx.saved_tensors
        d_inputs = torch.empty(inputs.shape)
        d_projected = torch.empty(projected.shape)
        _highway_backward(
            to_numpy(inputs), to_numpy(projected), to_numpy(d_outputs), d_inputs.numpy(), d_projected.numpy()
        )
        return d_inputs, d_projected
