"""Selects the fastest back end that works on this machine."""

import re
import warnings
from contextlib import suppress
from functools import cache

import torch
from torch import Tensor

from nerdist.errors import NerdistError
from nerdist.kernels.cudnn import CudnnKernels
from nerdist.kernels.fallbacks import report_fallback
from nerdist.kernels.ragged import OptimizerStepArgs, Ragged
from nerdist.kernels.reference import Kernels

_MAX_RELATIVE_ERROR = 0.03  # between a back end and the reference, in the start-up check


def validate_device(device: str) -> str:
    """Returns `device` if it is "auto", "cpu" or "cuda", and raises otherwise. Does not touch the hardware."""
    if device not in ("auto", "cpu", "cuda"):
        raise NerdistError(f"Unknown device {device!r}. Choose from: auto, cpu, cuda.")
    return device


def get_driver_device(device: str) -> str:
    """Returns the driver's device in a job on `device`. A head node without a GPU may drive GPU workers."""
    return "cpu" if device == "cpu" else "auto"


def select_kernels(device: str = "auto", *, gpu_assigned: bool = False) -> Kernels:
    """Returns the fastest working back end for `device`: "auto", "cpu" or "cuda".

    An unusable GPU is an error under "cuda". Under "auto" it gives the CPU kernels and a notice with the cause.
    `gpu_assigned` means that Ray gave this process a GPU, so the notice is logged even if torch detects none.
    """
    if validate_device(device) == "cuda":
        return _create_gpu_kernels()
    # Unlike is_available, device_count also counts a GPU whose driver is too old.
    if device == "auto" and (gpu_assigned or torch.cuda.device_count()):
        return _create_gpu_or_cpu_kernels()
    return _create_cpu_kernels()


def describe_device(kernels: Kernels) -> str:
    """Names the device that `kernels` run on, such as "CPU" or "GPU (NVIDIA H100)"."""
    if kernels.device.type == "cuda":
        return f"GPU ({torch.cuda.get_device_name(kernels.device)})"
    return "CPU"


class _UnusableGpuError(NerdistError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"device is cuda, but torch cannot use a GPU: {cause}. Fix that, or use device auto or cpu.")
        self.cause = cause

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return type(self), (self.cause,)


@cache
def _create_cpu_kernels() -> Kernels:
    from nerdist.kernels.cpu import CpuKernels

    return CpuKernels()


@cache
def _create_gpu_or_cpu_kernels() -> Kernels:
    try:
        return _create_gpu_kernels()
    except _UnusableGpuError as error:
        report_fallback(f"Running on the CPU, because torch cannot use the GPU: {error.cause}.")
        return _create_cpu_kernels()


@cache
def _create_gpu_kernels() -> Kernels:
    try:
        with warnings.catch_warnings(action="ignore"):  # torch's warnings repeat the error at length
            torch.cuda.init()
    except Exception as error:
        raise _UnusableGpuError(_describe_init_error(error)) from error
    try:
        return _select_backend("cuda")
    except Exception as error:
        raise _UnusableGpuError(_describe_launch_error(error)) from error


def _select_backend(device: str) -> Kernels:
    """Returns the first back end that passes the start-up check on `device`. Raises if none does."""
    try:
        from nerdist.kernels.cuda import CudaKernels

        return verify_backend(CudaKernels(device))
    except Exception as error:  # an untried card or driver can fail in any way
        cause = _summarize_error(error)
    try:
        kernels = verify_backend(CudnnKernels(device))
    except Exception:
        kernels = verify_backend(Kernels(device))
    report_fallback(f"The Triton kernels do not work on this GPU ({cause}). Using {kernels.name}, which is slower.")
    return kernels


def _describe_init_error(error: Exception) -> str:
    if torch.version.cuda is None:
        return f"{_summarize_error(error)} (torch {torch.__version__})"
    return f"{_summarize_error(error)} (torch {torch.__version__} needs a driver for CUDA {torch.version.cuda})"


def _describe_launch_error(error: Exception) -> str:
    cause = _summarize_error(error)
    with suppress(Exception):  # after a CUDA error, these queries can fail too
        major, minor = torch.cuda.get_device_capability()
        architectures = ", ".join(torch.cuda.get_arch_list())
        return f"{cause} ({torch.cuda.get_device_name()} is sm_{major}{minor}; torch is built for {architectures})"
    return cause


def _summarize_error(error: Exception) -> str:
    """Returns the first sentence of the error's message, without its full stop."""
    return re.split(r"\.(?:\s|$)|\n", str(error).strip(), maxsplit=1)[0] or type(error).__name__


@cache
def warm_up_kernels(kernels: Kernels) -> None:
    """Runs each kernel once, which compiles it or loads it from the cache."""
    _run_test_batch(kernels)
    ones = kernels.create_dropout_mask((3,), 0)
    one = ones[0]
    gradient_scale = one / kernels.compute_gradient_norm([ones])
    step = OptimizerStepArgs(
        lr=one, gradient_scale=gradient_scale, decay_factor=one, ema_weight=None, momentum=0, beta2=None
    )
    kernels.optimizer_step(ones.repeat(4, 1), [ones], step)


def verify_backend(kernels: Kernels) -> Kernels:
    """Returns `kernels` if they agree with the reference on a tiny batch, and raises otherwise."""
    with torch.inference_mode(False), torch.enable_grad():
        for actual, expected in zip(_run_test_batch(kernels), _run_test_batch(Kernels())):
            if not (actual - expected).norm() <= _MAX_RELATIVE_ERROR * expected.norm():  # NaN fails too
                raise ArithmeticError("they disagree with the reference")
    return kernels


def _run_test_batch(kernels: Kernels) -> list[Tensor]:
    """Runs the LSTM, highway and CRF kernels on a fixed batch, and returns their outputs and gradients."""
    generator = torch.Generator().manual_seed(0)
    device = kernels.device
    lengths = [5, 1, 3]
    token_count = sum(lengths)
    hidden = 72
    tag_count = 37

    def create_leaf(*shape: int, scale: float = 1) -> Tensor:
        return (scale * torch.randn(shape, generator=generator)).to(device).requires_grad_()

    inputs = create_leaf(token_count, 8 * hidden)
    weights = create_leaf(2, hidden, 4 * hidden, scale=0.1)
    emissions = create_leaf(token_count, tag_count)
    transitions = create_leaf(tag_count + 1, tag_count + 1)
    ragged = Ragged.from_lengths(lengths).to(device)

    states = kernels.lstm(inputs, weights, ragged)
    loss = kernels.crf_loss(emissions, transitions, torch.arange(token_count, device=device), ragged)
    objective = kernels.highway(states[0], inputs[:, : 2 * hidden]).sum() + states.square().sum() + loss
    gradients = torch.autograd.grad(objective, [inputs, weights, emissions, transitions])
    decoded = kernels.crf_decode(emissions.detach(), transitions.detach(), ragged)
    return [value.detach().float().cpu() for value in (states, loss, *gradients, decoded.tags, decoded.log_marginals)]
