"""Notices about a fallback to a slower device or back end.

They are log records, because Ray's launcher sets PYTHONWARNINGS=ignore. Without a handler, Python prints them to
standard error.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_LOGGER = logging.getLogger("nerdist.kernels")


def report_fallback(message: str) -> None:
    """Tells the user that a fast path failed, and what runs instead."""
    _LOGGER.warning(message)


class _CallbackHandler(logging.Handler):
    def __init__(self, callback: Callable[[str], object]) -> None:
        super().__init__()
        self._callback = callback

    def emit(self, record: logging.LogRecord) -> None:
        self._callback(record.getMessage())


@contextmanager
def forward_fallbacks(callback: Callable[[str], object]) -> Iterator[None]:
    """Passes each fallback notice to `callback`, for a worker whose standard error the user does not see."""
    handler = _CallbackHandler(callback)
    _LOGGER.addHandler(handler)
    try:
        yield
    finally:
        _LOGGER.removeHandler(handler)
