"""The driver's side of prediction on Ray Data.

The driver process reads and writes, so the cluster needs neither shared storage nor the user's credentials.
"""

import pickle
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import ray
import ray.data
from ray.util.queue import Queue

from nerdist.jobs.distributed.allocation import allocate_resources, get_cluster_nodes
from nerdist.jobs.inference.placement import count_devices
from nerdist.jobs.inference.worker import WorkerReply
from nerdist.jobs.prediction.chunk_predictor import Chunk, ChunkPredictor, ChunkResult
from nerdist.jobs.prediction.ray_workers import CONTENT_COLUMN, PredictionWorker, drain_queue

_BUFFER_BYTES_PER_WORKER = 16 << 20  # limits how far the reader runs ahead
_MAX_WORKERS_PER_DEVICE = 4
_MAX_QUEUED_CHUNKS = 4
_JOIN_TIMEOUT_SECONDS = 5


def predict_on_ray(
    chunks: Iterator[Chunk], predictor: ChunkPredictor, workers: int | None, device: str, log: Callable[[str], None]
) -> Generator[ChunkResult]:
    """Yields the results in any order. By default there is one worker per GPU, or without GPUs one per core."""
    nodes = get_cluster_nodes(device, workers or 1, log)
    requested_count = workers or count_devices(device, nodes)
    allocation = allocate_resources(device, requested_count, nodes, max_runs_per_device=_MAX_WORKERS_PER_DEVICE)
    worker_count = min(requested_count, allocation.max_concurrency)
    worker_device = device if allocation.gpus else "cpu"
    log(f"Tagging with {worker_count} {'worker' if worker_count == 1 else 'workers'}.")

    driver_node_selector = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    with _feed_queue(chunks, driver_node_selector) as queue:
        # With a CPU of its own, the reader task would wait for ever behind the workers.
        chunk_dataset = _create_seed_dataset(worker_count).flat_map(
            drain_queue, fn_args=(queue,), num_cpus=0, label_selector=driver_node_selector
        )
        reply_dataset = chunk_dataset.map(
            PredictionWorker,
            fn_constructor_args=([ray.put(predictor)], allocation.thread_count, worker_device),
            compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=worker_count, max_size=worker_count),
            num_cpus=allocation.cpus,
            num_gpus=allocation.gpus,
        )
        yield from _iter_results(reply_dataset, log)


def _create_seed_dataset(worker_count: int) -> Any:
    """Returns a dataset of one row, which starts the reader task and carries the execution options."""
    dataset = ray.data.from_items([{CONTENT_COLUMN: b""}], override_num_blocks=1)
    context = dataset.context
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    # Each chunk is a block of its own.
    context.target_min_block_size = 1
    context.target_max_block_size = 1
    context.execution_options.resource_limits = ray.data.ExecutionResources.for_limits(
        object_store_memory=worker_count * _BUFFER_BYTES_PER_WORKER
    )
    return dataset


def _iter_results(reply_dataset: Any, log: Callable[[str], None]) -> Iterator[ChunkResult]:
    """Executes the dataset. Logs each distinct fallback notice once, and raises a worker's error."""
    logged_notices: set[str] = set()
    for batch in reply_dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        for content in batch[CONTENT_COLUMN].to_pylist():
            reply: WorkerReply = pickle.loads(content)
            yield reply.unwrap(logged_notices, log)


@contextmanager
def _feed_queue(chunks: Iterator[Chunk], label_selector: dict[str, str]) -> Iterator[Queue]:
    """Yields a queue that a driver thread fills with pickled chunks, then None. Raises that thread's error on exit."""
    queue = Queue(_MAX_QUEUED_CHUNKS, {"num_cpus": 0, "label_selector": label_selector})
    stopped = threading.Event()
    errors: list[Exception] = []

    def put_chunks() -> None:
        try:
            for chunk in chunks:
                if stopped.is_set():
                    return
                queue.put(pickle.dumps(chunk))
        except Exception as error:
            errors.append(error)
        if not stopped.is_set():
            with suppress(Exception):  # the consumer reports a dead queue
                queue.put(None)

    thread = threading.Thread(target=put_chunks, name="nerdist-reader", daemon=True)
    thread.start()
    try:
        yield queue
    finally:
        stopped.set()
        if ray.is_initialized():
            queue.shutdown(force=True)  # unblocks the thread
        thread.join(_JOIN_TIMEOUT_SECONDS)
    if errors:
        raise errors[0]
