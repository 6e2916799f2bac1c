"""The fused elementwise kernels of the CPU and CUDA back ends, against the reference."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from nerdist.kernels import Kernels, OptimizerStepArgs

pytestmark = pytest.mark.parametrize("kernels", ["cpu", "triton"], indirect=True)


def run_highway(kernels, states, projected):
    leaves = [tensor.to(kernels.device).requires_grad_() for tensor in (states, projected)]
    outputs = kernels.highway(leaves[0][:, 1], leaves[1])
    loss = torch.cat([outputs, outputs.detach()], 1).sin().sum()
    return [tensor.cpu() for tensor in (outputs, *torch.autograd.grad(loss, leaves))]


@settings(max_examples=10)
@given(row_count=st.integers(1, 40), width=st.integers(1, 70))
def test_highway_matches_reference(kernels, row_count, width):
    torch.manual_seed(width)
    operands = torch.randn(row_count, 2, width), torch.randn(row_count, 2 * width)
    torch.testing.assert_close(run_highway(kernels, *operands), run_highway(Kernels(), *operands), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("rate", [0.05, 0.5])
def test_dropout_masks_are_unbiased_and_independent(kernels, rate):
    torch.manual_seed(0)
    first = kernels.create_dropout_mask((500, 400), rate).cpu()
    second = kernels.create_dropout_mask((500, 400), rate).cpu()
    assert (first == 0).float().mean() == pytest.approx(rate, abs=0.005)
    assert first.mean() == pytest.approx(1, abs=0.01)
    for other in (second, first.roll(1, 0), first.roll(1, 1)):
        assert torch.corrcoef(torch.stack([first.flatten(), other.flatten()]))[0, 1].abs() < 0.01


def test_dropout_masks_follow_the_seed(kernels):
    masks = []
    for seed in (0, 1, 0):
        torch.manual_seed(seed)
        masks.append(kernels.create_dropout_mask((50, 40), 0.5))
    assert torch.equal(masks[0], masks[2])
    assert not torch.equal(masks[0], masks[1])


@pytest.mark.parametrize("beta2", [None, 0.99])
@pytest.mark.parametrize("has_ema", [False, True])
def test_optimizer_step_matches_reference(kernels, beta2, has_ema):
    torch.manual_seed(0)
    device = kernels.device
    actual = torch.rand(4, 9007, device=device)
    expected = actual.clone()
    gradients = [torch.randn(7, device=device), torch.randn(90, 100, device=device).T]
    *coefficients, ema_weight = torch.tensor([0.01, 0.5, 0.99, 0.1], device=device)
    step = OptimizerStepArgs(*coefficients, ema_weight if has_ema else None, 0.9, beta2)
    kernels.optimizer_step(actual, gradients, step)
    Kernels(device).optimizer_step(expected, gradients, step)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        kernels.compute_gradient_norm(gradients), Kernels(device).compute_gradient_norm(gradients)
    )
