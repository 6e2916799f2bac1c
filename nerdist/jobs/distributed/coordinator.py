"""The actor between the driver and its workers. Through it, workers need no shared storage."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

type CoordinatorHandle = Any  # an actor handle of `CoordinatorActor`

_BLOCK_BYTES = 32 << 20


class SerializedTask(NamedTuple):
    """What a worker needs to train one run."""

    spec: bytes  # the spec's type and fields, pickled without the corpus
    corpus_reference: Any  # to the encoded corpus in Ray's object store
    checkpoint: bytes | None  # the latest, from which a retry continues


class SerializedEvent(NamedTuple):
    task_key: str
    event: bytes
    checkpoint: bytes | None


class CoordinatorActor:
    """Holds the active tasks and their unread events. Both stay pickled, so that this process never imports torch."""

    def __init__(self) -> None:
        self._tasks: dict[str, SerializedTask] = {}
        self._events: list[SerializedEvent] = []
        self._readable_paths: set[Path] = set()

    def register_files(self, paths: list[Path]) -> None:
        self._readable_paths.update(paths)

    def read_block(self, path: Path, offset: int) -> bytes:
        """Reads a block of a registered file, for a worker on another node."""
        if path not in self._readable_paths:
            raise PermissionError(path)
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(_BLOCK_BYTES)

    def submit_task(self, task_key: str, task: SerializedTask) -> None:
        self._tasks[task_key] = task

    def cancel_task(self, task_key: str) -> None:
        self._tasks.pop(task_key, None)

    def get_task(self, task_key: str) -> SerializedTask | None:
        """Returns None if the task was cancelled."""
        return self._tasks.get(task_key)

    def report_event(self, task_key: str, event: bytes, checkpoint: bytes | None) -> bool:
        """Queues an event for the driver, and returns whether the task is still active."""
        if task_key not in self._tasks:
            return False
        self._events.append(SerializedEvent(task_key, event, checkpoint))
        if checkpoint is not None:
            self._tasks[task_key] = self._tasks[task_key]._replace(checkpoint=checkpoint)
        return True

    def drain_events(self) -> list[SerializedEvent]:
        events = self._events
        self._events = []
        return events


@contextmanager
def start_coordinator() -> Iterator[CoordinatorHandle]:
    """Runs a coordinator on the driver's node, so that it survives the loss of any other node."""
    driver_node = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    coordinator: Any = ray.remote(CoordinatorActor).options(num_cpus=0, scheduling_strategy=driver_node).remote()
    try:
        yield coordinator
    finally:
        # Ray Train and Ray Tune pickle the handle, after which reference counting would never stop the actor.
        ray.kill(coordinator)
