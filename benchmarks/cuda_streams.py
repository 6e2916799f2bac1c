"""Lets several runs share one GPU, each in a thread with a CUDA stream of its own.

The kernels of one run leave most of a GPU idle. Separate processes take turns on it, whereas streams run at once.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from queue import SimpleQueue

import torch

MAX_STREAM_COUNT = 16
_THREAD_SWITCH_INTERVAL_SECONDS = 1e-4


class StreamPool:
    """The streams of a process that hosts several runs. Create it before the process first uses CUDA."""

    def __init__(self) -> None:
        # By default, CUDA maps all streams onto 8 hardware queues, and streams that share one wait for each other.
        os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
        # By default, a thread that launches a step would wait 5 ms for one that is scoring its dev set.
        sys.setswitchinterval(_THREAD_SWITCH_INTERVAL_SECONDS)
        self._idle_streams: SimpleQueue[torch.cuda.Stream | None] = SimpleQueue()
        for _ in range(MAX_STREAM_COUNT):
            self._idle_streams.put(torch.cuda.Stream() if torch.cuda.is_available() else None)

    @contextmanager
    def use_stream(self) -> Iterator[None]:
        """Makes an idle stream the current one of this thread."""
        stream = self._idle_streams.get()
        try:
            with torch.cuda.stream(stream):
                yield
        finally:
            self._idle_streams.put(stream)
