"""LSTM and CRF over ragged batches: one interface, with a reference, a CPU and a CUDA back end."""

from nerdist.kernels.fallbacks import forward_fallbacks, report_fallback
from nerdist.kernels.ragged import INVALID_TRANSITION_SCORE, OptimizerStepArgs, Ragged, ViterbiOutput
from nerdist.kernels.reference import Kernels, get_torch_gate_order
from nerdist.kernels.selection import (
    describe_device,
    get_driver_device,
    select_kernels,
    validate_device,
    warm_up_kernels,
)

__all__ = [
    "INVALID_TRANSITION_SCORE",
    "Kernels",
    "OptimizerStepArgs",
    "Ragged",
    "ViterbiOutput",
    "describe_device",
    "forward_fallbacks",
    "get_driver_device",
    "get_torch_gate_order",
    "report_fallback",
    "select_kernels",
    "validate_device",
    "warm_up_kernels",
]
