"""Checks that the GPU computes what the CPU does."""

import sys
from contextlib import chdir, redirect_stdout
from io import StringIO

import torch

from benchmarks.gpu_check.common import DEVICE, CheckConfig, Row
from benchmarks.harness import ROOT
from nerdist.kernels import select_kernels
from nerdist.training import Checkpoint, create_trainer

_KERNEL_TESTS = [f"tests/kernels/test_{name}.py" for name in ("lstm", "crf", "elementwise")]
_MAX_F1_DIFFERENCE = 1.5  # seeds differ by about this much after three epochs
_MAX_RESUMED_LOSS_ERROR = 0.05  # atomic additions make a GPU's sums differ from run to run


def _run_pytest(name: str, config: CheckConfig, *arguments: str) -> list[Row]:
    """Runs tests in this process. A reduced check only collects them."""
    import pytest

    options = ["-q", "--tb=short", "--color=no", "--confcutdir=tests", *arguments]
    if config.is_reduced:
        options.append("--collect-only")
    with chdir(ROOT), redirect_stdout(StringIO()) as output:
        has_passed = pytest.main(options) == pytest.ExitCode.OK
    report = output.getvalue().strip()
    if not has_passed:
        print(report[-3000:], file=sys.stderr)
    return [Row(name, report.splitlines()[-1], "no failure", has_passed)]


def check_kernels(config: CheckConfig) -> list[Row]:
    return _run_pytest("kernel tests", config, *_KERNEL_TESTS, "-k", "triton or cudnn")


def check_graphs(config: CheckConfig) -> list[Row]:
    name = "CUDA graph tests, with new dropout masks on replay"
    return _run_pytest(name, config, "tests/training/test_cuda_graphs.py")


def check_accuracy(config: CheckConfig) -> list[Row]:
    spec = config.create_spec(config.read_conll(), epochs=3)
    torch.set_num_threads(min(8, torch.get_num_threads()))
    f1_scores = []
    for device in (DEVICE.type, "cpu"):
        trainer = create_trainer(spec, kernels=select_kernels(device))
        trainer.fit()
        f1_scores.append(100 * (trainer.history[-1].dev_f1 or 0))
    actual, expected = f1_scores
    is_met = abs(actual - expected) <= _MAX_F1_DIFFERENCE
    return [Row("dev F1 of `default` after 3 epochs", f"{actual:.2f}; on the CPU {expected:.2f}", "within 1.5", is_met)]


def check_resuming(config: CheckConfig) -> list[Row]:
    spec = config.create_spec(config.read_conll(), epochs=2)
    uninterrupted = create_trainer(spec)
    uninterrupted.run_epoch()
    resumed = create_trainer(spec, resume=Checkpoint.from_bytes(uninterrupted.create_checkpoint().to_bytes()))
    expected = uninterrupted.run_epoch().loss
    actual = resumed.run_epoch().loss
    is_met = abs(actual - expected) <= _MAX_RESUMED_LOSS_ERROR * expected
    return [Row("loss of a resumed epoch", f"{actual:.5f}; uninterrupted {expected:.5f}", "within 5%", is_met)]
