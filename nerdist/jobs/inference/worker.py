"""The actor that runs a network on chunks, and its replies.

Importing this module must not import torch, as a worker must configure OpenMP first.
"""

import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import ray

from nerdist.errors import NerdistError
from nerdist.runtime import configure_openmp, disable_gc


class WorkerReply(NamedTuple):
    """A chunk's result, or the message of its error, which Ray would otherwise wrap in a traceback."""

    result: Any
    error_message: str | None
    fallback_notices: list[str]

    @classmethod
    def capture(cls, compute_result: Callable[[], Any]) -> WorkerReply:
        """Calls `compute_result` in a worker. Only Ray's own errors propagate, as a retry could succeed after those."""
        from nerdist.kernels import forward_fallbacks

        fallback_notices: list[str] = []
        try:
            with forward_fallbacks(fallback_notices.append):
                return cls(compute_result(), None, fallback_notices)
        except ray.exceptions.RayError:
            raise
        except Exception as error:
            return cls(None, describe_worker_error(error), fallback_notices)

    def unwrap(self, logged_notices: set[str], log: Callable[[str], None]) -> Any:
        """Returns the result in the driver, or raises its error. Logs the notices that `logged_notices` lacks."""
        for notice in sorted(set(self.fallback_notices) - logged_notices):
            log(notice)
            logged_notices.add(notice)
        if self.error_message is not None:
            raise NerdistError(self.error_message)
        return self.result


def describe_worker_error(error: Exception) -> str:
    """Returns the message for the user. The traceback of an unexpected error goes to the worker's log."""
    if isinstance(error, NerdistError):
        return str(error)
    traceback.print_exception(error)
    return f"A worker failed with {type(error).__name__}: {error}".splitlines()[0]


class InferenceCall(NamedTuple):
    """What the chunks of one `map_chunks` call share. In this tuple, Ray does not resolve the reference."""

    call_id: int
    create_function: Callable[[Any, str], Callable[[Any], Any]]
    weights_reference: Any


class InferenceWorker:
    """Keeps the latest weights and chunk function, so that it loads each once."""

    @disable_gc()
    def __init__(self, thread_count: int, device: str) -> None:
        configure_openmp()
        import torch

        torch.set_num_threads(thread_count)
        self._device = device
        self._weights_id: str | None = None
        self._weights: Any = None
        self._call_id: int | None = None
        self._function: Any = None

    def ping(self) -> None:
        """Returns once the worker has started."""

    @disable_gc()
    def process_chunk(self, call: InferenceCall, chunk: Any) -> WorkerReply:
        return WorkerReply.capture(lambda: self._get_function(call)(chunk))

    def _get_function(self, call: InferenceCall) -> Callable[[Any], Any]:
        from nerdist.kernels import select_kernels

        if call.call_id != self._call_id:
            select_kernels(self._device, gpu_assigned=self._device != "cpu")
            self._function = None
            if call.weights_reference.hex() != self._weights_id:
                self._weights = None  # frees the previous weights first
                self._weights = ray.get(call.weights_reference)
                self._weights_id = call.weights_reference.hex()
            self._function = call.create_function(self._weights, self._device)
            self._call_id = call.call_id
        return self._function
