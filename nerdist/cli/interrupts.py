"""Ctrl-C in a command that can be resumed."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

_INTERRUPTED_EXIT_STATUS = 130  # 128 + SIGINT


@contextmanager
def exit_on_interrupt(verb: str = "resume") -> Iterator[None]:
    """Turns KeyboardInterrupt into an exit, with a message that running the command again will `verb`."""
    try:
        yield
    except KeyboardInterrupt:
        print(f"Interrupted. Run the same command again to {verb}.", file=sys.stderr)
        sys.exit(_INTERRUPTED_EXIT_STATUS)
