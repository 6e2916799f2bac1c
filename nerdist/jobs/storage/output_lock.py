"""The lock that lets one command at a time write to an output, whatever its working directory or storage."""

import fcntl
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nerdist.errors import redact_credentials
from nerdist.files import STAGING_PREFIX, is_url, translate_io_errors
from nerdist.hashing import compute_digest


def get_canonical_name(output: Path) -> str:
    """The same string for every spelling of `output`."""
    return redact_credentials(str(output)).rstrip("/") if is_url(output) else str(output.resolve())


@contextmanager
def lock_output(output: Path, on_wait: Callable[[], None]) -> Iterator[None]:
    """Holds a lock file beside `output`. For a URL the file is in this machine's temporary directory."""
    path = _get_lock_path(output)
    with translate_io_errors(path, "write"):
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = _acquire_lock(path, on_wait)
    try:
        yield
    finally:
        with suppress(OSError):
            path.unlink()
        os.close(descriptor)


def _get_lock_path(output: Path) -> Path:
    if is_url(output):
        directory = Path(tempfile.gettempdir())
        name = get_canonical_name(output)
    else:
        # By its last component alone, as containers may mount the parent at different paths.
        directory = output.resolve().parent
        name = output.resolve().name
    return directory / f"{STAGING_PREFIX}{compute_digest([os.fsencode(name)], length=16)}.lock"


def _acquire_lock(path: Path, on_wait: Callable[[], None]) -> int:
    """Returns the locked descriptor. A holder deletes the file before it unlocks, so a stale lock is retried."""
    has_waited = False
    while True:
        # NFS locks only a writable descriptor, and another user's lock file may be read-only.
        is_read_only = path.exists() and not os.access(path, os.W_OK)
        descriptor = os.open(path, (os.O_RDONLY if is_read_only else os.O_RDWR) | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if not has_waited:
                    on_wait()
                has_waited = True
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(descriptor), path.stat()):
                    return descriptor
        except BaseException:
            os.close(descriptor)
            raise
        os.close(descriptor)
