"""A pool of Ray actors that processes chunks in order, and replaces the actors that die."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import ray

from nerdist.errors import NerdistError
from nerdist.jobs.distributed.cluster import translate_ray_errors
from nerdist.jobs.distributed.worker import MAX_RETRIES
from nerdist.jobs.inference.placement import WorkerPlacement
from nerdist.jobs.inference.worker import InferenceCall, InferenceWorker

type WorkerHandle = Any  # an actor handle of `InferenceWorker`

_MAX_CHUNKS_PER_WORKER = 2  # that are queued, running, or waiting for an earlier chunk's result
_WORKER_WARNING_TIMEOUT_SECONDS = 90


@dataclass
class _ChunkTask:
    index: int
    chunk: Any
    failure_count: int = 0


class RayWorkerPool:
    """Sends a chunk only to an actor that has started.

    Ray's own actor restarts would keep a chunk waiting for a lost node's actor, while the others hold every CPU.
    """

    def __init__(self, placement: WorkerPlacement) -> None:
        self.placement = placement
        self._idle_workers: list[WorkerHandle] = []
        self._pinged_workers: dict[Any, WorkerHandle] = {}  # by the reference to the ping's result
        self._busy_workers: dict[Any, tuple[WorkerHandle, _ChunkTask]] = {}  # by the reference to the reply
        self._failed_ping_count = 0  # since the last reply
        self._call_ids = count()
        self._weights: Any = None
        self._weights_reference: Any = None
        self._logged_notices: set[str] = set()
        for _ in range(placement.worker_count):
            self._start_worker()

    def map_chunks(
        self, create_function: Any, weights: Any, chunks: Iterable[Any], log: Callable[[str], None]
    ) -> Generator[Any]:
        if self._weights_reference is None or weights is not self._weights:
            with translate_ray_errors():
                self._weights_reference = ray.put(weights)
            self._weights = weights
        call = InferenceCall(next(self._call_ids), create_function, self._weights_reference)
        unread_tasks = (_ChunkTask(index, chunk) for index, chunk in enumerate(chunks))
        queued_tasks = deque(islice(unread_tasks, _MAX_CHUNKS_PER_WORKER * self.placement.worker_count))
        results: dict[int, Any] = {}
        next_index = 0
        try:
            while queued_tasks or self._busy_workers or results:
                with translate_ray_errors():
                    self._submit_tasks(call, queued_tasks)
                if next_index in results:
                    yield results.pop(next_index)
                    next_index += 1
                    queued_tasks.extend(islice(unread_tasks, 1))
                    continue
                reference = self._wait_for_reference(log)
                if reference in self._pinged_workers:
                    self._receive_ping(reference)
                else:
                    self._receive_reply(reference, results, queued_tasks, log)
        finally:
            self._idle_workers += [worker for worker, _ in self._busy_workers.values()]
            self._busy_workers.clear()

    def close(self) -> None:
        """Kills the actors, which frees their CPUs and GPUs."""
        busy_workers = [worker for worker, _ in self._busy_workers.values()]
        for worker in (*self._idle_workers, *self._pinged_workers.values(), *busy_workers):
            ray.kill(worker)

    def _start_worker(self) -> None:
        placement = self.placement
        worker_class: Any = ray.remote(InferenceWorker).options(**placement.actor_options)
        self._ping_worker(worker_class.remote(placement.thread_count, placement.device))

    def _ping_worker(self, worker: WorkerHandle) -> None:
        self._pinged_workers[worker.ping.remote()] = worker

    def _submit_tasks(self, call: InferenceCall, queued_tasks: deque[_ChunkTask]) -> None:
        while queued_tasks and self._idle_workers:
            worker = self._idle_workers.pop()
            task = queued_tasks.popleft()
            self._busy_workers[worker.process_chunk.remote(call, task.chunk)] = worker, task

    def _wait_for_reference(self, log: Callable[[str], None]) -> Any:
        references = [*self._pinged_workers, *self._busy_workers]
        timeout_seconds = None if self._busy_workers else _WORKER_WARNING_TIMEOUT_SECONDS
        ready_references, _ = ray.wait(references, timeout=timeout_seconds)
        if not ready_references:
            log("Still waiting for a worker. `ray status` shows whether the cluster lacks a node.")
            ready_references, _ = ray.wait(references)
        return ready_references[0]

    def _receive_ping(self, reference: Any) -> None:
        worker = self._pinged_workers.pop(reference)
        try:
            ray.get(reference)
        except ray.exceptions.RayError as error:
            self._failed_ping_count += 1
            self._replace_worker(worker)
            if self._failed_ping_count > MAX_RETRIES * self.placement.worker_count:
                raise _create_failure_error("Ray could not start a worker.", error) from None
        else:
            self._idle_workers.append(worker)

    def _receive_reply(
        self, reference: Any, results: dict[int, Any], queued_tasks: deque[_ChunkTask], log: Callable[[str], None]
    ) -> None:
        """Adds a task's result to `results` or, if its worker died, returns the task to `queued_tasks`."""
        worker, task = self._busy_workers.pop(reference)
        try:
            reply = ray.get(reference)
        except ray.exceptions.RayError as error:
            task.failure_count += 1
            self._replace_worker(worker)
            if task.failure_count > MAX_RETRIES:
                raise _create_failure_error(f"{task.failure_count} workers died on the same input.", error) from None
            log("A worker died. Its input goes to another.")
            queued_tasks.appendleft(task)
            while self._idle_workers:  # they may have been on the same node, and must not use up the task's retries
                self._ping_worker(self._idle_workers.pop())
        else:
            self._failed_ping_count = 0
            self._idle_workers.append(worker)
            results[task.index] = reply.unwrap(self._logged_notices, log)

    def _replace_worker(self, worker: WorkerHandle) -> None:
        ray.kill(worker)
        self._start_worker()


def _create_failure_error(summary: str, cause: Exception) -> NerdistError:
    last_line = "".join(str(cause).strip().splitlines()[-1:])
    return NerdistError(
        f"{summary} Memory may have run out. Run the same command again to resume. Ray said: {last_line}"
    )
