"""The disk cache of frozen embeddings, keyed by the embedder and the corpus."""

import fcntl
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO
from weakref import finalize

from filelock import FileLock

from nerdist.errors import NerdistError
from nerdist.files import translate_io_errors
from nerdist.hashing import compute_checksum, compute_digest
from nerdist.jobs.inference.chunks import map_chunks
from nerdist.jobs.reporting import Reporter
from nerdist.jobs.storage.checkpoint_store import get_storage_directory
from nerdist.model import IndexedCorpus
from nerdist.model.embeddings.embedder import Embedder
from nerdist.training.data.mapped_array import MappedArray
from nerdist.training.data.precomputed import create_embedding_function, split_for_embedding

# Yields the content of a file in chunks, from a byte offset on.
type ChunkSource = Callable[[int], Iterable[bytes]]

_DEFAULT_CACHE_GIGABYTES = 20
_PARTIAL_SUFFIX = ".partial"
_LOCK_SUFFIX = ".lock"
# The file with this suffix has a line with the size and the checksum of each chunk.
_CHECKSUMS_SUFFIX = ".checksums"
_CHECKSUM_LINE_PATTERN = re.compile(rb"(\d{1,18}) ([0-9a-f]{16})\n")
_READ_BLOCK_BYTES = 1 << 18


def embed_to_disk(embedder: Embedder, corpus: IndexedCorpus, *, device: str, reporter: Reporter) -> MappedArray:
    """Returns the float16 embeddings of `corpus`, [tokens, width], computing those that the cache lacks."""
    header = json.dumps([embedder.fingerprint, corpus.words]).encode()
    key = compute_digest([header, corpus.tokens.data, corpus.lengths.data, corpus.document_ids.data], length=32)
    token_count = len(corpus.tokens)
    embeddings = MappedArray(get_storage_directory() / "embeddings" / key, "float16", (token_count, embedder.width))
    row_bytes = embeddings.nbytes // token_count

    def iter_chunks(offset: int) -> Iterator[bytes]:
        reporter.log_message(f"Embedding {token_count:,} tokens, once for all groups and later commands.")
        chunks = split_for_embedding(corpus)
        missing_chunks = [chunk for chunk in chunks if (chunk.offset + len(chunk.tokens)) * row_bytes > offset]
        results = map_chunks(
            create_embedding_function,
            embedder,
            missing_chunks,
            chunk_count=len(missing_chunks),
            completed_count=len(chunks) - len(missing_chunks),
            device=device,
            reporter=reporter,
            name="embedding",
        )
        for chunk, rows in zip(missing_chunks, results, strict=True):
            yield rows.tobytes()[max(0, offset - chunk.offset * row_bytes) :]

    populate_cache_file(embeddings, iter_chunks, reporter.log_message)
    return embeddings


def populate_cache_file(
    array: MappedArray, iter_chunks: ChunkSource, log: Callable[[str], None] = lambda message: None
) -> None:
    """Writes the file of `array`, unless it exists and is intact."""
    path = array.path
    with translate_io_errors(path, "write"):
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(_LOCK_SUFFIX)):
            if path.exists() and not _is_intact(array):
                log(f"{path} is damaged or has no checksums, so it is computed again.")
                path.unlink()
            if not path.exists():
                _evict_lru(path.parent, array.nbytes, excluded_path=path.with_suffix(_PARTIAL_SUFFIX))
                _write_chunks(path, iter_chunks)
            path.touch()
            # This lock prevents the file's eviction for as long as `array` lives.
            descriptor = os.open(path, os.O_RDONLY)
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            finalize(array, os.close, descriptor)


def _is_intact(array: MappedArray) -> bool:
    intact_size, _ = _verify_chunks(array.path)
    return array.path.stat().st_size == intact_size == array.nbytes


def _write_chunks(path: Path, iter_chunks: ChunkSource) -> None:
    """Writes `path`, continuing after the last intact chunk that an interrupted command wrote."""
    partial_path = path.with_suffix(_PARTIAL_SUFFIX)
    checksum_path = path.with_suffix(_CHECKSUMS_SUFFIX)
    with partial_path.open("ab") as file, checksum_path.open("ab", buffering=0) as checksum_file:
        fcntl.flock(file, fcntl.LOCK_SH)
        intact_size, intact_checksum_size = _verify_chunks(partial_path)
        file.truncate(intact_size)
        checksum_file.truncate(intact_checksum_size)
        for chunk in iter_chunks(intact_size):
            file.write(chunk)
            file.flush()
            checksum_file.write(f"{len(chunk)} {compute_checksum([chunk])}\n".encode())
    partial_path.replace(path)


def _verify_chunks(path: Path) -> tuple[int, int]:
    """Returns the bytes that the leading intact chunks take in `path`, and in its checksum file."""
    intact_size = 0
    intact_checksum_size = 0
    checksum_path = path.with_suffix(_CHECKSUMS_SUFFIX)
    with suppress(FileNotFoundError), path.open("rb") as file, checksum_path.open("rb") as checksum_file:
        for line in checksum_file:
            match = _CHECKSUM_LINE_PATTERN.fullmatch(line)
            if not match:
                break
            chunk_end = intact_size + int(match[1])
            checksum = compute_checksum(_iter_blocks(file, chunk_end))
            if file.tell() != chunk_end or checksum != match[2].decode():
                break
            intact_size = chunk_end
            intact_checksum_size += len(line)
    return intact_size, intact_checksum_size


def _iter_blocks(file: BinaryIO, end_offset: int) -> Iterator[bytes]:
    while block := file.read(min(_READ_BLOCK_BYTES, end_offset - file.tell())):
        yield block


def _evict_lru(directory: Path, required_bytes: int, *, excluded_path: Path) -> None:
    """Deletes the least recently used files that are not locked, until `required_bytes` fit in the cache."""
    try:
        capacity_bytes = 1e9 * float(os.environ.get("NERDIST_CACHE_GB") or _DEFAULT_CACHE_GIGABYTES)
    except ValueError:
        raise NerdistError("NERDIST_CACHE_GB must be a number.") from None
    paths = [path for path in directory.iterdir() if path.suffix in ("", _PARTIAL_SUFFIX) and path != excluded_path]
    statuses = {path: path.stat() for path in paths}
    total_bytes = required_bytes
    for path in sorted(paths, key=lambda path: -statuses[path].st_mtime):
        total_bytes += statuses[path].st_size
        if total_bytes > capacity_bytes:
            with suppress(BlockingIOError, FileNotFoundError), path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.unlink()
                path.with_suffix(_CHECKSUMS_SUFFIX).unlink()
