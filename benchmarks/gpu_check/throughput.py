"""Times training and prediction against the peers, and several runs against one."""

import sys
from importlib import import_module
from statistics import median
from tempfile import TemporaryDirectory

import torch

from benchmarks import network
from benchmarks.concurrency import configure_worker, time_processes, time_streams
from benchmarks.gpu_check.common import DEVICE, REDUCED_WIDTH, CheckConfig, Row
from benchmarks.harness import Metrics, measure_module
from nerdist import write
from nerdist.config import load_settings
from nerdist.corpus import Document
from nerdist.nesting import plan_groups
from nerdist.training import TrainingData, TrainingSpec, create_trainer

_PROFILE_ROW_COUNT = 20


def _measure_rates(config: CheckConfig) -> dict[str, Metrics]:
    """Returns the tokens per second of nerdist and of each peer, which runs in a process of its own."""
    train, dev, test = (str(config.corpora_directory / f"conll2003/eng.{name}") for name in ("train", "testa", "testb"))
    rates = {"nerdist": network.measure_steady_state(train, dev, test)}
    for peer, module in network.get_peer_modules().items():
        rates[peer] = measure_module(module, "measure_throughput", train, test)
    return rates


def _measure_reduced_rates(config: CheckConfig) -> dict[str, Metrics]:
    """As `_measure_rates`, with small networks in this process."""
    with TemporaryDirectory() as directory:
        path = f"{directory}/sample.jsonl"
        write([Document(config.read_sentences("conll2003/eng.train"))], path)
        rates = {"nerdist": network.measure_steady_state(path, path, path, **config.size_overrides)}
        for peer, module in network.get_peer_modules().items():
            measure_throughput = import_module(f"benchmarks.{module}").measure_throughput
            rates[peer] = measure_throughput(path, path, width=REDUCED_WIDTH, step_count=1)
    return rates


def check_peers(config: CheckConfig) -> list[Row]:
    peer_rates = _measure_reduced_rates(config) if config.is_reduced else _measure_rates(config)
    nerdist_rates = peer_rates.pop("nerdist")
    rows = []
    for metric, workload in network.WORKLOADS.items():
        for peer, rates in peer_rates.items():
            speedup = nerdist_rates[metric] / rates[metric]
            goal = network.GPU_GOALS[peer]
            result = f"{nerdist_rates[metric]:,.0f} tokens/s, {speedup:.1f}× {peer} ({rates[metric]:,.0f})"
            rows.append(Row(f"`aligned` {workload}", result, f"{goal}×", speedup >= goal))
    return rows


def check_profile(config: CheckConfig) -> list[Row]:
    """Prints the time of each kernel in an epoch."""
    configure_worker()
    data = config.read_conll()
    rows = []
    for recipe in ("default", "aligned"):
        trainer = create_trainer(config.create_spec(data, recipe, batch_size=32))
        trainer.run_epoch()
        epoch = trainer.run_epoch()
        step_count = trainer.learner.batch_loader.count_batches()
        activity = getattr(torch.profiler.ProfilerActivity, DEVICE.type.upper())
        with torch.profiler.profile(activities=[activity]) as profiler:
            trainer.train_epoch(3)
            trainer.learner.loss_sum.item()  # waits for the GPU
        time_key = "self_device_time_total" if DEVICE.type == "cuda" else "self_cpu_time_total"
        events = [
            (getattr(event, time_key), event.count, event.key)
            for event in profiler.key_averages()
            if getattr(event, time_key)
        ]
        events.sort(reverse=True)
        print(f"\n`{recipe}`, batch 32: µs and launches in a step", file=sys.stderr)
        for total_time, count, name in events[:_PROFILE_ROW_COUNT]:
            print(f"{total_time / step_count:8.1f} {count / step_count:5.1f}  {name[:90]}", file=sys.stderr)
        kernel_time = sum(total_time for total_time, _, _ in events) / step_count
        launch_count = sum(count for _, count, _ in events) / step_count
        result = f"{kernel_time:.0f} µs in {launch_count:.0f} kernels; {epoch.tokens_per_second:,.0f} tokens/s"
        rows.append(Row(f"a step of `{recipe}`, batch 32", result))
    return rows


def _compare_run_counts(
    name: str, specs: list[TrainingSpec], run_counts: list[int], max_ratio: float | None
) -> list[Row]:
    """Times each run count. With `max_ratio`, the target for the last count, runs are streams; otherwise processes."""
    if max_ratio is None:
        durations = time_processes(specs, run_counts)
    else:
        rounds = time_streams(specs, 3 * run_counts)
        durations = [median(rounds[index :: len(run_counts)]) for index in range(len(run_counts))]
    ratio = durations[-1] / durations[0]
    counts = ", ".join(map(str, run_counts))
    result = f"{', '.join(f'{duration:.2f}' for duration in durations)} s: {ratio:.2f}×"
    if max_ratio is None:
        return [Row(f"an epoch of {counts} {name}, as processes", result)]
    return [Row(f"an epoch of {counts} {name}, as streams", result, f"at most {max_ratio}×", ratio <= max_ratio)]


def _compare_trial_counts(config: CheckConfig, max_ratio: float | None) -> list[Row]:
    run_counts = [1, 2] if config.is_reduced else [1, 3, 6, 12]
    data = config.read_conll()
    specs = [config.create_spec(data, seed=seed) for seed in range(run_counts[-1])]
    return _compare_run_counts("trials on CoNLL-2003", specs, run_counts, max_ratio)


def check_processes(config: CheckConfig) -> list[Row]:
    return _compare_trial_counts(config, None)


def check_streams(config: CheckConfig) -> list[Row]:
    return _compare_trial_counts(config, 3)


def check_groups(config: CheckConfig) -> list[Row]:
    data = TrainingData(config.read_sentences("nkjp/train.jsonl"), config.read_sentences("nkjp/dev.jsonl"))
    settings = load_settings(
        None, config.size_overrides if config.is_reduced else {"groups": load_settings("poleval").groups}
    )
    specs = [data.create_spec(settings, (group,), None) for group in plan_groups(data.train, settings)]
    return _compare_run_counts("groups of NKJP", specs, [1, len(specs)], 1.5)
