"""Copying files to and from URLs, and listing directories that may be URLs."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nerdist.errors import NerdistError, redact_credentials
from nerdist.files import is_url, to_path, translate_io_errors


def iter_files(directory: Any) -> Iterator[str]:
    """Yields the relative paths of all files below `directory`. If that is itself a file, the only path is "."."""
    with translate_io_errors(directory):
        if is_url(directory):
            directory.fs.invalidate_cache()
            prefix = directory.path.rstrip("/")
            keys = [key for key in directory.fs.find(prefix) if not key.endswith("/")]  # not directory markers
            yield from (key.removeprefix(prefix).lstrip("/") or "." for key in keys)
        else:
            paths = [directory] if directory.is_file() else directory.rglob("*")
            files = (path for path in paths if not path.is_dir(follow_symlinks=False))
            yield from (path.relative_to(directory).as_posix() for path in files)


def download_file(url: Any, local_path: Path) -> Path:
    """Copies the file at `url` to `local_path`, and returns that path."""
    with translate_io_errors(url):
        local_path.parent.mkdir(parents=True, exist_ok=True)
        url.fs.invalidate_cache()
        url.fs.get_file(url.path, str(local_path))
    return local_path


@contextmanager
def create_download_directory(source: object) -> Iterator[Path]:
    """Yields a temporary directory for a copy of `source`. Errors name `source` instead of that directory.

    Memory-mapped tensors outlive the directory.
    """
    with TemporaryDirectory(ignore_cleanup_errors=True) as directory, replace_path_in_errors(Path(directory), source):
        yield Path(directory)


@contextmanager
def open_local_copy(source: str) -> Iterator[Path]:
    """Yields the path of a local file, or of a temporary copy of the file at a URL."""
    path = to_path(source)
    if not is_url(path):
        yield path.expanduser()
        return
    with TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        local_path = download_file(path, Path(directory, "download"))
        with replace_path_in_errors(local_path, source):
            yield local_path


@contextmanager
def replace_path_in_errors(local_path: Path, source: object) -> Iterator[None]:
    """Makes a NerdistError name `source`, where it would name its temporary copy at `local_path`."""
    try:
        yield
    except NerdistError as error:
        error.args = (str(error).replace(str(local_path), redact_credentials(str(source)).rstrip("/")),)
        raise
