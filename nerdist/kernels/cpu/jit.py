"""The Numba options, thread control and array helpers that all CPU kernels share."""

import threading
from functools import partial
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray

Array = NDArray[Any]
f32 = np.float32
_THREAD_STATE = threading.local()  # Numba's thread count is thread-local too

# Not full fastmath. NaN must propagate, or a diverged run would go unnoticed. Division must be exact, or a loop's
# vector and scalar forms would differ, and which of them runs depends on the addresses of its arrays.
# Without the NumPy error model, division checks for zero and does not vectorize.
kernel: Any = partial(numba.njit, fastmath={"reassoc", "contract", "nsz"}, error_model="numpy", nogil=True, cache=True)


def sync_thread_count() -> int:
    """Sets Numba's thread count to torch's, and returns it."""
    torch_thread_count = torch.get_num_threads()
    thread_count = min(torch_thread_count, numba.config.NUMBA_NUM_THREADS)
    if getattr(_THREAD_STATE, "thread_count", None) != thread_count:
        numba.set_num_threads(thread_count)
        _THREAD_STATE.thread_count = thread_count
        # Numba's start-up resets the OpenMP pool that it shares with torch.
        if torch.get_num_threads() != torch_thread_count:
            torch.set_num_threads(torch_thread_count)
    return int(thread_count)


def use_one_thread() -> None:
    """Makes the operators of the calling thread single-threaded."""
    torch.get_num_threads()  # a thread's first call initializes its count, and would otherwise undo the next line
    torch.set_num_threads(1)


def to_numpy(tensor: torch.Tensor) -> Array:
    """Returns `tensor` as a contiguous array, without a copy if it is contiguous already."""
    return (tensor.detach() if tensor.requires_grad else tensor).contiguous().numpy()


def allocate_aligned(*shape: int, dtype: torch.dtype = torch.float32) -> Array:
    """Allocates an uninitialized array that is aligned to a cache line, which `np.empty` does not guarantee."""
    return torch.empty(shape, dtype=dtype).numpy()
