"""Compares an epoch of NKJP's six groups with one group, and with the `shared` recipe.

Each tagger has a process and a fraction of the cores, as under Ray, so this suite needs neither Ray nor MLflow.
"""

import multiprocessing
from typing import Any

import torch

from benchmarks.concurrency import time_rounds
from benchmarks.harness import BenchmarkConfig, SuiteResult, compare_runs, get_core_count, read_sentences
from nerdist.config import load_settings
from nerdist.kernels import select_kernels, warm_up_kernels
from nerdist.nesting import plan_groups
from nerdist.training import TrainingData, TrainingSpec, create_trainer

_CPU_SAMPLE_STRIDE = 10  # on a CPU, one sentence in this many is used
_BARRIER_TIMEOUT_SECONDS = 1800


def _train_in_process(spec: TrainingSpec, thread_count: int, barrier: Any) -> None:
    torch.set_num_threads(thread_count)
    warm_up_kernels(select_kernels())
    trainer = create_trainer(spec)
    barrier.wait()
    trainer.fit()
    barrier.wait()


def _time_concurrent_training(specs: list[TrainingSpec]) -> float:
    """Returns the seconds in which all `specs` train at once, not counting the start-up of their processes."""
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(len(specs) + 1, timeout=_BARRIER_TIMEOUT_SECONDS)
    thread_count = max(1, get_core_count() // len(specs))
    workers = [
        context.Process(target=_train_in_process, args=(spec, thread_count, barrier), daemon=True) for spec in specs
    ]
    [seconds] = time_rounds(workers, 1, barrier)
    return seconds


def run_suite(config: BenchmarkConfig) -> SuiteResult:
    on_gpu = torch.cuda.is_available()
    stride = 1 if on_gpu else _CPU_SAMPLE_STRIDE
    train_path, dev_path, _ = config.get_jsonl_paths("nkjp")
    data = TrainingData(read_sentences(train_path)[::stride], read_sentences(dev_path)[::stride])
    settings = load_settings(None, {"groups": load_settings("poleval").groups, "epochs": 1})
    groups = tuple(plan_groups(data.train, settings))
    group_specs = [data.create_spec(settings, (group,), None) for group in groups]
    shared_spec = data.create_spec(settings, groups, None)

    one_group_seconds = []
    six_group_seconds = []
    shared_seconds = []
    for _ in range(config.run_count):
        one_group_seconds.append(_time_concurrent_training(group_specs[:1]))
        six_group_seconds.append(_time_concurrent_training(group_specs))
        shared_seconds.append(_time_concurrent_training([shared_spec]))
    scaling = compare_runs(
        six_group_seconds,
        one_group_seconds,
        workload="six groups",
        unit="s",
        peer="one group",
        goal=1.5 if on_gpu else 4,
        at_most=True,
    )
    sharing = compare_runs(
        shared_seconds, six_group_seconds, inverse=True, workload="`shared`", unit="s", peer="six taggers", goal=3
    )
    return SuiteResult([scaling, sharing])
