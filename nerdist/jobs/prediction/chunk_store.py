"""The finished chunks of a prediction job, kept beside its output until the output is written."""

import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from nerdist.checksums import add_json_checksum, verify_json_checksum
from nerdist.corpus import Document, Tokenizer
from nerdist.corpus.chunking import ChunkItem, RejectedRecord
from nerdist.corpus.formats import parquet
from nerdist.corpus.formats.input_file import InputFile
from nerdist.corpus.formats.reading import read_file
from nerdist.errors import NerdistError
from nerdist.files import get_file_name, is_url, write_file
from nerdist.hashing import compute_file_checksum, compute_wide_checksum
from nerdist.jobs.prediction.chunk_predictor import Chunk, ChunkResult
from nerdist.jobs.prediction.stats import PredictionStats, RecordCounts

_COPY_BLOCK_BYTES = 1 << 20
_MAX_OUTPUT_RECORD_LENGTH = 1 << 40  # entities can make a record longer than the limit on input


class ChunkStore:
    """A directory of finished chunks. Iterating reads their documents back, one chunk at a time.

    A chunk is finished once its manifest exists. The manifest has checksums of the chunk's input, of its output and
    of itself.
    """

    def __init__(self, directory: Path, tokenizer: Tokenizer, *, as_parquet: bool) -> None:
        self.directory = directory
        self._tokenizer = tokenizer
        self._as_parquet = as_parquet
        self._input_checksums: list[str] = []  # of the chunks that this run has read, by chunk index

    def load_finished_chunks(self) -> tuple[dict[int, str], int]:
        """Returns the input checksum of each intact chunk, by chunk index, and the number of damaged chunks."""
        indices = [int(path.stem) for path in self.directory.glob("*.json") if path.stem.isdecimal()]
        finished_checksums = {}
        for index in indices:
            if manifest := self._load_verified_manifest(index):
                finished_checksums[index] = manifest["input_checksum"]
        return finished_checksums, len(indices) - len(finished_checksums)

    def iter_unfinished_chunks(
        self, item_lists: Iterable[list[ChunkItem]], finished_checksums: dict[int, str]
    ) -> Iterator[Chunk]:
        """Yields the chunks to tag: all but those that are finished for identical input."""
        for index, items in enumerate(item_lists):
            input_checksum = compute_wide_checksum(repr(items).encode(errors="surrogatepass"))
            self._input_checksums.append(input_checksum)
            if finished_checksums.get(index) != input_checksum:
                yield Chunk(index, input_checksum, items)

    def save_chunk(self, result: ChunkResult) -> None:
        """Writes a chunk, then its manifest. There is no fsync: what a power cut loses fails its checksum."""
        chunk_path = self._get_chunk_path(result.chunk_index)
        chunk_path.write_bytes(result.content)
        manifest = {
            "number": result.chunk_index,
            "input_checksum": result.input_checksum,
            "output_checksum": compute_file_checksum(chunk_path),
            "counts": result.counts,
            "rejected": result.rejected,
        }
        staging_path = chunk_path.with_suffix(".new")
        staging_path.write_text(json.dumps(add_json_checksum(manifest)))
        staging_path.replace(self._get_manifest_path(result.chunk_index))

    def check_complete(self) -> None:
        """Raises unless every chunk of the input has an intact result."""
        for index, input_checksum in enumerate(self._input_checksums):
            manifest = self._load_verified_manifest(index)
            if manifest is None or manifest["input_checksum"] != input_checksum:
                raise NerdistError(
                    f"Chunk {index} in {self.directory} was lost or damaged while the job ran. "
                    "Run the same command again to recompute it."
                )

    def compute_stats(self) -> PredictionStats:
        stats = PredictionStats()
        for counts, rejected in self._iter_chunk_summaries():
            stats.add_chunk(counts, rejected)
        return stats

    def iter_rejected_records(self) -> Iterator[RejectedRecord]:
        for _, rejected in self._iter_chunk_summaries():
            yield from rejected

    def __iter__(self) -> Iterator[Document]:
        format_name = "parquet" if self._as_parquet else "jsonl"
        for path in self._list_nonempty_chunks():
            source = InputFile(path, "utf-8", None, self._tokenizer, True, max_record_length=_MAX_OUTPUT_RECORD_LENGTH)
            yield from read_file(source, format_name, is_multi_file=False)

    def concatenate_chunks(self, output: Path) -> None:
        """Writes the chunks to `output` in their own format, without parsing their records."""
        paths = self._list_nonempty_chunks()
        if self._as_parquet:
            concatenated_path = self.directory / "concatenated"
            parquet.concatenate_files(paths, concatenated_path)
            paths = [concatenated_path]
        write_file(output, _iter_blocks(paths))

    def _get_chunk_path(self, index: int) -> Path:
        return self.directory / f"{index}.chunk"

    def _get_manifest_path(self, index: int) -> Path:
        return self.directory / f"{index}.json"

    def _load_manifest(self, index: int) -> dict[str, Any]:
        return json.loads(self._get_manifest_path(index).read_bytes())

    def _load_verified_manifest(self, index: int) -> dict[str, Any] | None:
        """Returns a chunk's manifest, or None if the manifest or the chunk is missing or damaged."""
        with suppress(OSError, ValueError, AttributeError):
            manifest = self._load_manifest(index)
            verify_json_checksum(manifest)
            output_checksum = compute_file_checksum(self._get_chunk_path(index))
            if manifest["number"] == index and manifest["output_checksum"] == output_checksum:
                return manifest
        return None

    def _iter_chunk_summaries(self) -> Iterator[tuple[RecordCounts, list[RejectedRecord]]]:
        """Yields the counts and the rejected records of each chunk of the input, in order."""
        for index in range(len(self._input_checksums)):
            manifest = self._load_manifest(index)
            rejected = [RejectedRecord(*fields) for fields in manifest["rejected"]]
            yield RecordCounts(*manifest["counts"]), rejected

    def _list_nonempty_chunks(self) -> list[Path]:
        summaries = enumerate(self._iter_chunk_summaries())
        return [self._get_chunk_path(index) for index, (counts, _) in summaries if counts.records]


@contextmanager
def open_chunk_store(output: Path, job_digest: str, tokenizer: Tokenizer, *, as_parquet: bool) -> Iterator[ChunkStore]:
    """Locks and yields the chunk store of `output`, which is deleted only if the block succeeds.

    The chunks of a job with another digest are deleted first.
    """
    is_special_file = not is_url(output) and output.exists() and not (output.is_file() or output.is_dir())
    parent_directory = Path.cwd() if is_url(output) or is_special_file else output.absolute().parent
    root_directory = parent_directory / f".{get_file_name(output)}.unfinished"
    try:
        with FileLock(root_directory / "lock", timeout=0):
            for path in root_directory.iterdir():
                if path.is_dir() and path.name != job_digest:
                    shutil.rmtree(path)
            job_directory = root_directory / job_digest
            job_directory.mkdir(exist_ok=True)
            yield ChunkStore(job_directory, tokenizer, as_parquet=as_parquet)
            shutil.rmtree(root_directory)
    except Timeout:
        raise NerdistError(f"Another command is writing {output}. Wait for it, or choose another output.") from None


def _iter_blocks(paths: Iterable[Path]) -> Iterator[bytes]:
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(_COPY_BLOCK_BYTES):
                yield block
