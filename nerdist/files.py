"""Finding input files, and writing files and directories atomically. A path may be a URL."""

import glob
import gzip
import os
import re
import shutil
import stat
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from nerdist.errors import NerdistError

PathLike = str | os.PathLike[str]
STAGING_PREFIX = ".nerdist-"
_URL_PATTERN = re.compile(r"(?!file:)[a-zA-Z][\w+.-]+://")
_GZIP_LEVEL = 6


@dataclass(frozen=True)
class PathList:
    """Several paths or glob patterns that form one input, as the matches of one pattern do."""

    paths: tuple[PathLike, ...]

    def __str__(self) -> str:
        return f"{self.paths[0]} and {len(self.paths) - 1:,} more"


def is_url(path: PathLike) -> bool:
    """Whether `path` has a scheme other than file:."""
    return _URL_PATTERN.match(str(path)) is not None


def is_pipe(path: Path) -> bool:
    return not is_url(path) and path.is_fifo()


def to_path(path: PathLike) -> Path:
    """Converts a path or URL to a Path. A URL becomes a UPath, which has Path's methods."""
    if not is_url(path):
        return Path(str(path).removeprefix("file://"))
    from upath import UPath

    with translate_io_errors(path):
        return cast(Path, UPath(path))


@contextmanager
def translate_io_errors(path: PathLike, verb: str = "read") -> Iterator[None]:
    """Translates I/O errors to a NerdistError that names `path`.

    Each remote file system has exception types of its own, so for a URL every exception is translated.
    """
    try:
        yield
    except NerdistError:
        raise
    except Exception as error:
        if not isinstance(error, OSError) and not is_url(path):
            raise
        reason = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
        raise NerdistError(f"Cannot {verb} {path}: {reason.rstrip('.')}.") from None


def get_file_name(path: Path) -> str:
    """Returns the last component of `path`, without a URL's query string."""
    return path.name.partition("?")[0] if is_url(path) else path.name


def is_compressed(path: Path) -> bool:
    return get_file_name(path).lower().endswith(".gz")


def get_suffix(path: Path) -> str:
    """Returns the file extension in lower case, ignoring a final .gz."""
    return Path(get_file_name(path).lower().removesuffix(".gz")).suffix


def may_exist(pattern: PathLike) -> bool:
    """Whether a local path exists, or is a glob pattern with a match."""
    return os.path.lexists(to_path(pattern)) or any(glob.iglob(str(pattern), recursive=True))


def expand_glob(pattern: PathLike | PathList) -> list[Path]:
    """Returns the paths that a glob pattern matches, sorted by name. Any other path matches itself."""
    if isinstance(pattern, PathList):
        return [match for path in pattern.paths for match in expand_glob(path)]
    path = to_path(pattern)
    if is_url(path) and "*" in get_file_name(path):
        with translate_io_errors(path):
            matches = sorted(path.parent.glob(path.name), key=str)
    elif not is_url(path) and re.search(r"[*?[]", str(path)) and not path.exists():
        matches = sorted(map(Path, glob.glob(str(path), recursive=True)))
    else:
        return [path]
    if not matches:
        raise NerdistError(f"No file matches {pattern}.")
    return matches


@contextmanager
def write_atomically(target: Path, *, durable: bool = False) -> Iterator[Path]:
    """Yields a local path to create as a file or directory, which replaces `target` if the block succeeds.

    A local `target` keeps its mode and group. With `durable`, a file is flushed to the disk before the rename;
    otherwise a crash of the machine can leave the new name on an empty file.
    """
    if is_url(target):
        with tempfile.TemporaryDirectory() as temporary_directory:
            local_path = Path(temporary_directory, "new")
            yield local_path
            _upload_tree(local_path, target)
        return
    if target.is_char_device() or target.is_fifo():  # such as /dev/stdout, which must not be replaced
        yield target
        return
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    staging_directory = Path(tempfile.mkdtemp(prefix=STAGING_PREFIX, dir=target.parent))
    new_path = staging_directory / "new"
    backup_path = staging_directory / "old"
    try:
        yield new_path
        if durable:
            _sync_file(new_path)
        _copy_permissions(target, new_path)
        if new_path.is_dir() and target.is_dir():  # a rename cannot replace a non-empty directory
            target.rename(backup_path)
        new_path.replace(target)
    finally:
        if backup_path.exists() and not target.exists():
            backup_path.rename(target)
        shutil.rmtree(staging_directory, ignore_errors=True)


def write_durably(path: Path, content: bytes) -> None:
    """Writes a file atomically, and flushes it to the disk first."""
    with write_atomically(path, durable=True) as staging_path:
        staging_path.write_bytes(content)


def write_file(path: Path, chunks: Iterable[str | bytes]) -> None:
    """Writes `chunks` atomically. Text is encoded as UTF-8, and a name that ends in .gz is compressed."""
    with (
        translate_io_errors(path, "write"),
        write_atomically(path) as staging_path,
        gzip.open(staging_path, "wb", _GZIP_LEVEL) if is_compressed(path) else staging_path.open("wb") as file,
    ):
        file.writelines(chunk.encode() if isinstance(chunk, str) else chunk for chunk in chunks)


def upload_file(local_path: Path, url: Any) -> None:
    """Copies a file to `url` atomically."""
    from upath.implementations.cloud import CloudPath

    if isinstance(url, CloudPath):
        # An object store writes atomically and has no directories: `makedirs` would create a mistyped bucket.
        url.fs.put_file(str(local_path), url.path)
        return
    staging_path = url.with_name(f"{STAGING_PREFIX}{uuid.uuid4().hex}").path
    url.fs.makedirs(url.parent.path, exist_ok=True)
    url.fs.put_file(str(local_path), staging_path)
    url.fs.mv(staging_path, url.path)


def check_output_is_not_input(output: PathLike, *inputs: object) -> None:
    """Raises if writing `output` would replace one of `inputs`, or a file inside one. Ignores objects in memory."""
    target = to_path(output)
    for pattern in inputs:
        if isinstance(pattern, PathList):
            check_output_is_not_input(output, *pattern.paths)
        if not isinstance(pattern, str | os.PathLike) or is_url(pattern) != is_url(output):
            continue
        for source in expand_glob(pattern):
            with translate_io_errors(source):
                if _would_replace(_resolve_path(target), _resolve_path(source)):
                    raise NerdistError(f"{output} would overwrite the input {pattern}. Choose another output.")


def _sync_file(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _copy_permissions(source: Path, target: Path) -> None:
    """Gives `target` the mode and group of `source`, and does the same for the entries that both contain."""
    if not source.exists() or source.is_dir() != target.is_dir():
        return
    if target.is_dir():
        for child in target.iterdir():
            _copy_permissions(source / child.name, child)
    source_status = source.stat()
    with suppress(OSError):  # only a member of the group may assign it
        os.chown(target, -1, source_status.st_gid)
    if target.stat().st_mode != source_status.st_mode:  # some mounted file systems have fixed modes, and reject chmod
        target.chmod(stat.S_IMODE(source_status.st_mode))


def _upload_tree(local_path: Path, url: Any) -> None:
    """Uploads a file, or every file below a directory."""
    if not local_path.is_dir():
        upload_file(local_path, url)
        return
    for path in sorted(local_path.rglob("*")):
        if path.is_file():
            upload_file(path, url / path.relative_to(local_path).as_posix())


def _resolve_path(path: Path) -> Path:
    return path if is_url(path) else path.resolve()


def _would_replace(target: Path, source: Path) -> bool:
    is_brat_pair = {target.suffix, source.suffix} == {".ann", ".txt"} and source.with_suffix(target.suffix) == target
    replaces_part_of_source = (is_brat_pair or target.is_relative_to(source)) and target.exists()
    return (replaces_part_of_source or source.is_relative_to(target)) and source.exists()
