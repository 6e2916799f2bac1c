"""The start-up check of a GPU, and the fallbacks. Faulty GPUs are simulated by patching `torch.cuda`."""

import re
import sys
import warnings
from functools import cache
from types import SimpleNamespace

import pytest
import torch

from nerdist.errors import NerdistError
from nerdist.jobs.distributed.worker import select_worker_kernels
from nerdist.kernels import Kernels, describe_device, forward_fallbacks, select_kernels, selection
from nerdist.kernels.cpu import CpuKernels
from nerdist.kernels.cudnn import CudnnKernels
from nerdist.kernels.selection import verify_backend
from nerdist.model import IndexedCorpus
from nerdist.training import VowpalWabbitSpec
from tests.support import get_tiny_model, load_sample_sentences

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12040). Please update your GPU driver."
OLD_GPU = "CUDA error: no kernel image is available for execution on the device\nCompile with TORCH_USE_CUDA_DSA"


def create_failing_function(error):
    def fail(*arguments, **options):
        raise error

    return fail


@pytest.fixture
def notices(monkeypatch):
    """The fallback notices of a process that has selected no GPU yet, and ignores warnings."""
    for name in ("_create_gpu_kernels", "_create_gpu_or_cpu_kernels"):
        monkeypatch.setattr(selection, name, cache(getattr(selection, name).__wrapped__))
    messages = []
    with warnings.catch_warnings(action="ignore"), forward_fallbacks(messages.append):
        yield messages


@pytest.fixture(params=["old driver", "old GPU"])
def cause(request, monkeypatch):
    """Simulates an unusable GPU, and returns a pattern for the cause that the user must be told."""
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    if request.param == "old driver":
        monkeypatch.setattr(torch.cuda, "init", create_failing_function(RuntimeError(OLD_DRIVER)))
        return r"driver on your system is too old \(found version 12040\)"
    monkeypatch.setattr(torch.cuda, "init", lambda: None)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Tesla V100")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (7, 0))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80"])
    monkeypatch.setattr(selection, "_run_test_batch", create_failing_function(RuntimeError(OLD_GPU)))
    return "no kernel image.*Tesla V100 is sm_70; torch is built for sm_75, sm_80"


def create_spec(device):
    return SimpleNamespace(settings=SimpleNamespace(device=device))


def test_startup_check_accepts_every_back_end(kernels):
    assert verify_backend(kernels) is kernels


def test_startup_check_rejects_wrong_results():
    class WrongKernels(Kernels):
        def _compute_lstm_states(self, inputs, weights, ragged):
            return super()._compute_lstm_states(inputs, 0 * weights, ragged)

    with pytest.raises(ArithmeticError, match="disagree"):
        verify_backend(WrongKernels())


def test_missing_triton_selects_cudnn(monkeypatch, notices):
    monkeypatch.setitem(sys.modules, "nerdist.kernels.cuda", None)
    assert type(selection._select_backend("cuda" if torch.cuda.is_available() else "cpu")) is CudnnKernels
    [notice] = notices
    assert "Using PyTorch's LSTM" in notice


def test_failing_cudnn_selects_reference(monkeypatch, notices):
    monkeypatch.setitem(sys.modules, "nerdist.kernels.cuda", None)
    monkeypatch.setattr(CudnnKernels, "_compute_lstm_states", create_failing_function(RuntimeError("cuDNN error")))
    assert type(selection._select_backend("cpu")) is Kernels
    [notice] = notices
    assert "Using PyTorch operators" in notice


def test_auto_falls_back_with_one_notice(cause, notices):
    kernels = select_kernels("auto")
    assert type(kernels) is CpuKernels
    assert describe_device(select_kernels("auto")) == "CPU"
    [notice] = notices
    assert re.match(f"Running on the CPU.*{cause}", notice)


def test_cuda_rejects_an_unusable_gpu(cause, notices):
    with pytest.raises(NerdistError, match=f"device is cuda.*{cause}"):
        select_kernels("cuda")


def test_auto_without_a_gpu_is_silent(monkeypatch, notices):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert type(select_kernels("auto")) is CpuKernels
    assert notices == []


def test_unknown_device_is_rejected():
    with pytest.raises(NerdistError, match="Unknown device 'gpu'"):
        get_tiny_model().parts[0].with_device("gpu")


def test_cpu_tagger_never_touches_cuda(monkeypatch):
    tagger = get_tiny_model().parts[0]
    corpus = IndexedCorpus.from_sentences(load_sample_sentences("dev")[:5])
    for name in ("init", "_lazy_init", "is_available", "device_count"):
        monkeypatch.setattr(torch.cuda, name, create_failing_function(SystemExit(name)))
    cpu_tagger = tagger.with_device("cuda").with_device("cpu")
    assert len(cpu_tagger.predict(corpus)[0]) == 5
    assert describe_device(cpu_tagger.predictor.kernels) == "CPU"


def test_worker_rejects_an_unusable_gpu(cause, notices):
    with pytest.raises(NerdistError, match=cause):
        select_worker_kernels(create_spec("cuda"), gpu_assigned=True)


def test_worker_reports_a_gpu_that_only_ray_sees(monkeypatch, notices):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(
        torch.cuda, "init", create_failing_function(AssertionError("Torch not compiled with CUDA enabled"))
    )
    assert type(select_worker_kernels(create_spec("auto"), gpu_assigned=True)) is CpuKernels
    [notice] = notices
    assert "not compiled with CUDA" in notice


@pytest.mark.parametrize(
    ("spec", "gpu_assigned"), [(create_spec("auto"), False), (object.__new__(VowpalWabbitSpec), True)]
)
def test_cpu_worker_ignores_the_gpu(spec, gpu_assigned, cause, notices):
    assert type(select_worker_kernels(spec, gpu_assigned=gpu_assigned)) is CpuKernels
    assert notices == []
