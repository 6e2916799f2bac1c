"""`map_chunks`, through which jobs run every trained network."""

import gc
import os
import pickle
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import torch

from nerdist.jobs.reporting import Reporter

if TYPE_CHECKING:
    from nerdist.jobs.distributed.allocation import Node
    from nerdist.jobs.inference.ray_pool import RayWorkerPool

_shared_session: ContextVar[_Session | None] = ContextVar("shared_session", default=None)
_is_oversubscribing = ContextVar("is_oversubscribing", default=False)


def map_chunks[WeightsT, ChunkT, ResultT](
    create_function: Callable[[WeightsT, str], Callable[[ChunkT], ResultT]],
    weights: WeightsT,
    chunks: Iterable[ChunkT],
    *,
    chunk_count: int,
    device: str,
    reporter: Reporter,
    name: str,
    completed_count: int = 0,
) -> Generator[ResultT]:
    """Yields the result of each chunk, in order, and shows a progress bar named `name`.

    Each worker receives `weights` once, and calls `create_function(weights, device)` for the function that it applies
    to its chunks. All of these must be picklable. `chunks` is read at most two chunks per worker ahead of the results.
    `chunk_count` may be an estimate, and does not include the `completed_count` chunks of an earlier command.

    Without a cluster, or if the driver's node is all of it, the driver is the one worker.
    """
    if not chunk_count:
        return
    total_count = completed_count + chunk_count
    with ExitStack() as stack:
        session = _shared_session.get() or stack.enter_context(closing(_Session()))
        reporter.report_progress(name, None, completed_count / total_count)
        stack.callback(reporter.report_run_end, name)
        results = session.map_chunks(create_function, weights, chunks, chunk_count, device, reporter.log_message)
        for result in stack.enter_context(closing(results)):
            completed_count += 1
            reporter.report_progress(name, None, min(1, completed_count / total_count))
            yield result


@contextmanager
def share_workers() -> Iterator[None]:
    """Makes the block's calls of `map_chunks` share their workers. These hold their CPUs and GPUs until it ends."""
    with closing(_Session()) as session, _shared_session.set(session):
        yield


def oversubscribe_workers() -> AbstractContextManager[object]:
    """Makes `map_chunks` use one worker that reserves nothing, for a block in which runs may hold every device."""
    return _is_oversubscribing.set(True)


class _Session:
    """The Ray connection and the workers of consecutive calls, both created on first use."""

    def __init__(self) -> None:
        self._connection = ExitStack()
        self._pool: RayWorkerPool | None = None
        self._nodes_by_device: dict[str, list[Node]] = {}
        self._has_used_gpu = False

    def map_chunks(
        self,
        create_function: Any,
        weights: Any,
        chunks: Iterable[Any],
        chunk_count: int,
        device: str,
        log: Callable[[str], None],
    ) -> Generator[Any]:
        if pool := self._prepare_pool(device, chunk_count, log):
            yield from pool.map_chunks(create_function, weights, chunks, log)
            return
        if device != "cpu" and torch.cuda.device_count():
            # Models cache their networks. Those of a copy are freed with it, which leaves the GPU to training.
            weights = pickle.loads(pickle.dumps(weights))
            self._has_used_gpu = True
        yield from map(create_function(weights, device), chunks)

    def close(self) -> None:
        with self._connection:
            self._close_pool()
        if self._has_used_gpu:
            gc.collect()
            torch.cuda.empty_cache()

    def _prepare_pool(self, device: str, chunk_count: int, log: Callable[[str], None]) -> RayWorkerPool | None:
        """Returns None if the driver is the worker."""
        is_connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        if not is_connected and os.environ.get("RAY_ADDRESS", "") in ("", "local"):
            return None
        from nerdist.jobs.distributed.allocation import get_cluster_nodes
        from nerdist.jobs.distributed.cluster import connect_to_ray
        from nerdist.jobs.inference.placement import plan_placement
        from nerdist.jobs.inference.ray_pool import RayWorkerPool

        if not is_connected:
            self._connection.enter_context(connect_to_ray(lambda message: None))
        if device not in self._nodes_by_device:  # an autoscaler may take half a minute to refuse a GPU
            self._nodes_by_device[device] = get_cluster_nodes(device, 1, log)
        nodes = self._nodes_by_device[device]
        placement = plan_placement(device, chunk_count, nodes, oversubscribe=_is_oversubscribing.get())
        if placement is None:
            return None
        current = self._pool and self._pool.placement
        if not current or current.device != placement.device or current.worker_count < placement.worker_count:
            self._close_pool()
            self._pool = RayWorkerPool(placement)
        return self._pool

    def _close_pool(self) -> None:
        if self._pool:
            self._pool.close()
            self._pool = None
