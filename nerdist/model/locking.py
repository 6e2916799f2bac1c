"""The locks that let several threads use a model."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nerdist.kernels import Kernels


class PicklableLock:
    """A mutex for an object that may be pickled or copied. The copy gets a new, unlocked mutex."""

    def __init__(self) -> None:
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()


# Numba's workqueue threading layer aborts the process if two threads run parallel kernels at once.
_THREAD_UNSAFE_KERNELS_LOCK = PicklableLock()
_RNG_LOCK = threading.Lock()


def get_kernels_lock(kernels: Kernels, lock: PicklableLock) -> PicklableLock:
    """Returns `lock`, or the process-wide lock that must replace it if `kernels` are not thread-safe."""
    return lock if kernels.is_thread_safe() else _THREAD_UNSAFE_KERNELS_LOCK


@contextmanager
def preserve_rng_state() -> Iterator[None]:
    """Restores torch's global CPU generator on exit. Threads take turns, or one would restore the other's state."""
    import torch  # exported wheels carry this module

    with _RNG_LOCK, torch.random.fork_rng(devices=[]):
        yield
