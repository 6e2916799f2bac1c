"""The code that runs in Ray's processes during prediction.

Importing this module must not import torch. The reader task would spend seconds on it before any chunk reaches a
worker, and a worker must configure OpenMP first.
"""

import pickle
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import ray
from ray.util.queue import Queue

from nerdist.jobs.inference.worker import WorkerReply
from nerdist.jobs.prediction.chunk_predictor import ChunkPredictor
from nerdist.runtime import configure_openmp, disable_gc

CONTENT_COLUMN = "content"
Row = dict[str, bytes]  # a pickled Chunk or WorkerReply, in CONTENT_COLUMN


def drain_queue(_: Row, queue: Queue) -> Iterator[Row]:
    """Yields a row for each pickled chunk in `queue`, until it gets None."""
    while (content := queue.get()) is not None:
        yield {CONTENT_COLUMN: content}


class PredictionWorker:
    """The Ray Data actor that tags chunks."""

    @disable_gc()
    def __init__(self, predictor_references: list[Any], thread_count: int, device: str) -> None:
        """`predictor_references` has one object reference. The list stops Ray from resolving it before this call."""
        configure_openmp()
        import torch

        torch.set_num_threads(thread_count)
        self._predictor_reference = predictor_references[0]
        self._device = device

    @cached_property
    def _predictor(self) -> ChunkPredictor:
        """The predictor, created during the first call so that an error reaches the driver as a message."""
        from nerdist.kernels import select_kernels

        select_kernels(self._device, gpu_assigned=self._device != "cpu")
        predictor: ChunkPredictor = ray.get(self._predictor_reference)
        return replace(predictor, model=predictor.model.with_device(self._device))

    @disable_gc()
    def __call__(self, row: Row) -> Row:
        reply = WorkerReply.capture(lambda: self._predictor(pickle.loads(row[CONTENT_COLUMN])))
        return {CONTENT_COLUMN: pickle.dumps(reply)}
