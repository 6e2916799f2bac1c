"""Compares the `aligned` recipe on CoNLL-2003 with the same network in plain PyTorch and in Flair."""

from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.harness import (
    BenchmarkConfig,
    Metrics,
    SuiteResult,
    compare_runs,
    dispatch,
    measure_interleaved,
    measure_module,
    measure_seconds,
    read_sentences,
)
from nerdist.runtime import configure_openmp

BATCH_SIZES = (32, 10)
WORKLOADS = {"train_batch_10": "training, batch 10", "train_batch_32": "training, batch 32", "predict": "prediction"}
# The speed-ups to reach, by peer.
GPU_GOALS = {"plain": 20, "Flair": 30}
_CPU_TRAINING_GOALS = {"plain": 5, "Flair": 6.5}
_CPU_PREDICTION_GOALS = {"plain": 14, "Flair": 28}


def get_peer_modules() -> dict[str, str]:
    """Returns the module of each peer that is installed, relative to this package."""
    modules = {"plain": "peers.plain"}
    if find_spec("flair"):
        modules["Flair"] = "peers.flair_tagger"
    return modules


def measure_steady_state(train_path: str, dev_path: str, test_path: str, **overrides: Any) -> Metrics:
    """Measures tokens per second, after the kernels are compiled. `overrides` are settings.

    Training is a whole epoch, including batch building. Prediction is from strings to scored spans, with none cached.
    """
    import torch

    from nerdist.config import load_settings
    from nerdist.kernels import select_kernels, warm_up_kernels
    from nerdist.model import NestedModel
    from nerdist.nesting import plan_groups
    from nerdist.training import TrainingData, create_trainer

    data = TrainingData(read_sentences(train_path), read_sentences(dev_path))
    tokens = [sentence.tokens for sentence in read_sentences(test_path)]
    torch.set_float32_matmul_precision("high" if torch.cuda.is_available() else "highest")  # as a worker does
    warm_up_kernels(select_kernels())
    metrics = {}
    for batch_size in BATCH_SIZES:
        settings = load_settings("aligned", overrides | {"batch_size": batch_size, "epochs": 1})
        spec = data.create_spec(settings, tuple(plan_groups(data.train, settings)), None)
        trainer = create_trainer(spec)
        if trainer.kernels.capturable:
            metrics[f"capture_{batch_size}"] = measure_seconds(partial(trainer.train_epoch, 1))
        tagger = spec.create_tagger(trainer.fit())
        metrics[f"train_batch_{batch_size}"] = trainer.history[0].tokens_per_second
    model = NestedModel([replace(tagger)])  # the copy has an empty word cache
    model.predict([["\0"]])
    metrics["predict"] = sum(map(len, tokens)) / measure_seconds(lambda: model.predict(tokens))
    return metrics


def measure_startup() -> Metrics:
    """Measures the seconds that a new process takes to import the trainer, and to compile or load the kernels."""
    import_seconds = measure_seconds(lambda: import_module("nerdist.training"))
    from nerdist.kernels import select_kernels, warm_up_kernels

    return {"imports": import_seconds, "kernels": measure_seconds(lambda: warm_up_kernels(select_kernels()))}


def _measure_cold_start() -> dict[str, float]:
    with TemporaryDirectory() as cache_directory:
        variables = {"NUMBA_CACHE_DIR": cache_directory, "TRITON_CACHE_DIR": cache_directory}
        uncached = measure_module("network", "measure_startup", **variables)
        cached = measure_module("network", "measure_startup", **variables)
    return {
        "imports": cached["imports"],
        "compiling the kernels, once": uncached["kernels"],
        "loading them from the cache": cached["kernels"],
    }


def _get_goal(metric: str, peer: str) -> float:
    import torch

    if torch.cuda.is_available():
        return GPU_GOALS[peer]
    return _CPU_PREDICTION_GOALS[peer] if metric == "predict" else _CPU_TRAINING_GOALS[peer]


def run_suite(config: BenchmarkConfig) -> SuiteResult:
    cold_start_seconds = _measure_cold_start()
    train_path, dev_path, test_path = config.get_conll_paths()
    commands: dict[str, list[str | Path]] = {
        "nerdist": ["network", "measure_steady_state", train_path, dev_path, test_path]
    }
    for peer, module in get_peer_modules().items():
        commands[peer] = [module, "measure_throughput", train_path, test_path]
    peer_runs = measure_interleaved(commands, config.run_count)
    runs = peer_runs.pop("nerdist")

    measurements = []
    for metric, workload in WORKLOADS.items():
        for peer, rates in peer_runs.items():
            goal = _get_goal(metric, peer)
            measurements.append(
                compare_runs(runs[metric], rates[metric], workload=workload, unit="tokens/s", peer=peer, goal=goal)
            )
    if "capture_10" in runs:
        cold_start_seconds["a first epoch, which captures the CUDA graphs"] = median(runs["capture_10"])
    rows = [[step, f"{seconds:.1f}"] for step, seconds in cold_start_seconds.items()]
    return SuiteResult(measurements, [["Cold start", "Seconds"], *rows])


if __name__ == "__main__":
    configure_openmp()
    dispatch(measure_steady_state, measure_startup)
