"""The CPU back end's quantized matrix multiplication, and its reproducibility."""

import os
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nerdist.kernels import Kernels, OptimizerStepArgs, Ragged
from nerdist.kernels.cpu import CpuKernels

NARROW_REGISTER_SCRIPT = """
import torch
from nerdist.kernels.cpu import CpuKernels, tile
inputs = torch.randn(23, 31)
weight = torch.randn(31, 45)
bias = torch.randn(45)
torch.testing.assert_close(CpuKernels().linear(inputs, weight, bias), inputs @ weight + bias, atol=1e-2, rtol=0)
print(tile.TILE_COLUMNS)
"""

given_int8_shapes = given(
    row_count=st.integers(1, 60), depth=st.integers(128, 200), width=st.integers(128, 200), exponent=st.integers(-8, 8)
)


def run_with_gradients(operator, leaves, grad_output):
    output = operator(*leaves)
    return [output, *torch.autograd.grad(output, leaves, grad_output)]


def assert_relative_error(actual, expected, tolerance):
    assert (actual - expected).double().norm() <= tolerance * expected.double().norm()


def create_operands(row_count, depth, width, exponent):
    torch.manual_seed(0)
    return 10.0**exponent * torch.randn(row_count, depth), torch.randn(depth, width)


@given(row_count=st.integers(1, 250), depth=st.integers(1, 140), width=st.integers(1, 140), exponent=st.integers(-8, 8))
def test_linear_matches_reference(row_count, depth, width, exponent):
    torch.manual_seed(0)
    # Positive operands, so that no sum cancels to zero, where the relative error is unbounded.
    shapes = [(row_count, depth), (depth, width), (width,)]
    leaves = [(10.0**exponent * torch.rand(shape)).requires_grad_() for shape in shapes]
    grad_output = torch.rand(row_count, width)
    actual_tensors = run_with_gradients(CpuKernels().linear, leaves, grad_output)
    expected_tensors = run_with_gradients(Kernels().linear, leaves, grad_output)
    for actual, expected in zip(actual_tensors, expected_tensors):
        assert_relative_error(actual, expected, 1e-3)


@given_int8_shapes
def test_int8_linear_matches_reference(row_count, depth, width, exponent):
    inputs, weight = create_operands(row_count, depth, width, exponent)
    assert_relative_error(CpuKernels().for_inference().linear(inputs, weight, None), inputs @ weight, 0.03)


@given_int8_shapes
def test_int8_rows_are_independent(row_count, depth, width, exponent):
    inputs, weight = create_operands(row_count, depth, width, exponent)
    kernels = CpuKernels().for_inference()
    assert torch.equal(kernels.linear(inputs[-1:], weight, None), kernels.linear(inputs, weight, None)[-1:])


def test_int16_rows_are_independent():
    inputs = torch.randn(50, 33) * torch.logspace(-5, 5, 50)[:, None]
    weight = torch.randn(33, 70)
    bias = torch.randn(70)
    single_rows = [CpuKernels().linear(row[None], weight, bias) for row in inputs]
    assert torch.equal(CpuKernels().linear(inputs, weight, bias), torch.cat(single_rows))


def test_int8_preserves_zero_and_nan_rows():
    inputs, weight = create_operands(3, 130, 130, 0)
    inputs[1] = 0
    inputs[2, 7] = torch.nan
    outputs = CpuKernels().for_inference().linear(inputs, weight, None)
    assert outputs[0].isfinite().all()
    assert not outputs[1].any()
    assert outputs[2].isnan().all()


def test_environment_variable_disables_int8(monkeypatch):
    inputs, weight = create_operands(1, 130, 130, 0)
    monkeypatch.setenv("NERDIST_INT8", "0")
    actual = CpuKernels().for_inference().linear(inputs, weight, None)
    assert torch.equal(actual, CpuKernels().linear(inputs, weight, None))


def test_int8_lstm_matches_reference():
    torch.manual_seed(0)
    inputs = torch.randn(90, 8 * 131)
    weights = torch.randn(2, 131, 4 * 131) / 11
    ragged = Ragged.from_lengths([60, 1, 29])
    actual = CpuKernels().for_inference().lstm(inputs, weights, ragged)
    torch.testing.assert_close(actual, Kernels().lstm(inputs, weights, ragged), atol=0.03, rtol=0)


@given(row_count=st.integers(1, 9), width=st.integers(1, 70))
def test_highway_gradients_match_reference(row_count, width):
    torch.manual_seed(0)
    leaves = [torch.randn(row_count, width).requires_grad_(), (2 * torch.randn(row_count, 2 * width)).requires_grad_()]
    grad_output = torch.randn(row_count, width)
    actual = run_with_gradients(CpuKernels().highway, leaves, grad_output)
    expected = run_with_gradients(Kernels().highway, leaves, grad_output)
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)


def test_int16_sums_do_not_overflow():
    ones = torch.ones(5000, 2)
    torch.testing.assert_close(CpuKernels().linear(ones.T, ones, torch.zeros(2)), ones.T @ ones, rtol=5e-3, atol=0)


@given(depth=st.integers(128, 200), nonzero_count=st.integers(1, 200), seed=st.integers(0, 9))
def test_int8_sums_do_not_overflow(depth, nonzero_count, seed):
    """Each input row has the signs of one weight column, or their opposites, which maximizes that sum."""
    torch.manual_seed(seed)
    signs = torch.cat([torch.ones(depth, 1), torch.randn(depth, 127).sign()], 1)
    weight = signs * (torch.arange(depth) < nonzero_count)[:, None]
    inputs = torch.cat([signs.T, -signs.T])
    actual = CpuKernels().for_inference().linear(inputs, weight, None)
    torch.testing.assert_close(actual, inputs @ weight, rtol=0.04, atol=0.01)


@given(seed=st.integers(0, 1000))
def test_vector_and_scalar_loops_agree_bitwise(seed):
    """Which form of a loop runs depends on array addresses, so any difference makes training irreproducible."""
    torch.manual_seed(seed)
    kernels = CpuKernels()
    width = 67  # whole vectors and a remainder

    def create_constant_rows(*shape):
        return torch.randn(*shape, 1).repeat_interleave(width, -1)

    inputs = create_constant_rows(1, 8).flatten(1).requires_grad_()
    optimizer_state = create_constant_rows(4).abs()
    states = kernels.lstm(inputs, torch.zeros(2, width, 4 * width), Ragged.from_lengths([1]))
    highway_outputs = kernels.highway(states[0], inputs[:, : 2 * width])
    gradients = [create_constant_rows()]
    kernels.optimizer_step(optimizer_state, gradients, OptimizerStepArgs(*torch.rand(4), momentum=0.9, beta2=0.99))
    linear_outputs = kernels.linear(torch.randn(3, 40), create_constant_rows(40), None)
    [d_inputs] = torch.autograd.grad(highway_outputs.sum() + states.sum(), inputs)
    for result in (states, highway_outputs, optimizer_state, linear_outputs, d_inputs):
        rows = result.view(-1, width)
        assert torch.equal(rows, rows[:, :1].expand_as(rows))


@pytest.mark.integration
@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="needs AVX2")
@pytest.mark.parametrize(("features", "tile_columns"), [("", 8), ("+avx,+avx2,+fma", 16)])
def test_linear_on_narrower_registers(features, tile_columns, tmp_path):
    variables = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", NARROW_REGISTER_SCRIPT], env=os.environ | variables)
    assert int(output) == tile_columns
