"""Times training runs side by side, as processes or as threads with CUDA streams, without Ray or MLflow."""

import multiprocessing
import threading
import time
from collections.abc import Sequence
from typing import Any

import torch

from benchmarks.cuda_streams import StreamPool
from benchmarks.harness import get_core_count
from nerdist.kernels import select_kernels, warm_up_kernels
from nerdist.training import TrainingSpec, create_trainer

_BARRIER_TIMEOUT_SECONDS = 600
_WARM_UP_LOCK = threading.Lock()  # the threads of a process share torch's random generators


def _train_rounds(spec: TrainingSpec, index: int, run_counts: Sequence[int], barrier: Any) -> None:
    """Trains one untimed epoch, which captures the CUDA graphs, and then one in each round that includes this run."""
    try:
        with _WARM_UP_LOCK:
            trainer = create_trainer(spec)
            trainer.run_epoch()
        for run_count in run_counts:
            if trainer.kernels.device.type == "cpu":
                torch.set_num_threads(max(1, get_core_count() // run_count))
            barrier.wait()
            if index < run_count:
                trainer.run_epoch()
            barrier.wait()
    except BaseException:
        barrier.abort()
        raise


def _train_in_process(*arguments: Any) -> None:
    configure_worker()
    _train_rounds(*arguments)


def _train_on_stream(stream_pool: StreamPool, *arguments: Any) -> None:
    torch.set_num_threads(1)
    with stream_pool.use_stream():
        _train_rounds(*arguments)


def configure_worker() -> None:
    """Applies the settings of a training worker, and compiles the kernels."""
    torch.set_num_threads(1)
    torch.set_float32_matmul_precision("high" if torch.cuda.is_available() else "highest")
    warm_up_kernels(select_kernels())


def time_rounds(workers: Sequence[Any], round_count: int, barrier: Any) -> list[float]:
    """Starts the workers, and returns the seconds between each pair of their waits on `barrier`."""
    for worker in workers:
        worker.start()
    durations = []
    for _ in range(round_count):
        barrier.wait()
        start_time = time.perf_counter()
        barrier.wait()
        durations.append(time.perf_counter() - start_time)
    for worker in workers:
        worker.join()
    return durations


def time_processes(specs: Sequence[TrainingSpec], run_counts: Sequence[int]) -> list[float]:
    """Returns, for each run count, the seconds in which that many of the specs train an epoch and score dev."""
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(len(specs) + 1, timeout=_BARRIER_TIMEOUT_SECONDS)
    workers = [
        context.Process(target=_train_in_process, args=(spec, index, run_counts, barrier), daemon=True)
        for index, spec in enumerate(specs)
    ]
    return time_rounds(workers, len(run_counts), barrier)


def time_streams(specs: Sequence[TrainingSpec], run_counts: Sequence[int]) -> list[float]:
    """As `time_processes`, with all runs in this process."""
    stream_pool = StreamPool()
    configure_worker()
    barrier = threading.Barrier(len(specs) + 1, timeout=_BARRIER_TIMEOUT_SECONDS)
    workers = [
        threading.Thread(target=_train_on_stream, args=(stream_pool, spec, index, run_counts, barrier), daemon=True)
        for index, spec in enumerate(specs)
    ]
    return time_rounds(workers, len(run_counts), barrier)
