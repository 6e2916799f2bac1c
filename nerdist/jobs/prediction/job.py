"""The prediction job: from input files to an output file."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from heapq import nlargest
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nerdist.corpus import Document, Source, chunking, get_sentences, segment_documents, write
from nerdist.corpus.chunking import ChunkItem, ChunkReader, RejectedRecord
from nerdist.corpus.formats.detection import detect_output_format
from nerdist.corpus.formats.records import to_json
from nerdist.corpus.formats.writing import check_corpus_output
from nerdist.errors import NerdistError, redact_credentials
from nerdist.files import (
    PathLike,
    check_output_is_not_input,
    get_file_name,
    is_url,
    to_path,
    translate_io_errors,
    write_file,
)
from nerdist.jobs.prediction.chunk_predictor import Chunk, ChunkPredictor, ChunkResult
from nerdist.jobs.prediction.stats import PredictionStats, RecordCounts
from nerdist.jobs.reporting import Reporter
from nerdist.model.inputs import check_min_score
from nerdist.runtime import disable_gc

if TYPE_CHECKING:
    from nerdist.jobs.prediction.chunk_store import ChunkStore
    from nerdist.model import NestedModel

_MIN_RAY_BYTES = 64 << 20  # of uncompressed input, below which starting Ray would cost more than a tenth of the time
_MAX_IN_MEMORY_CHARACTERS = 16_000_000  # whose tagged documents take about 0.6 GB

ItemLists = Iterator[list[ChunkItem]]


def predict_file(
    model: PathLike | NestedModel,
    input: Source,
    output: PathLike,
    *,
    workers: int | None = None,
    min_score: float = 0,
    device: str = "auto",
    to: str | None = None,
    format: str | None = None,
    encoding: str = "utf-8",
    examples: int = 0,
    reporter: Reporter | None = None,
    **read_options: Any,
) -> PredictionStats:
    """Tags the records of `input`, and writes them to `output`.

    Small input is tagged in memory, and large input in resumable chunks on Ray. `workers=0` uses resumable chunks in
    this process.
    """
    check_min_score(min_score)
    if (workers or 0) < 0:
        raise NerdistError(f"workers must be at least 0, not {workers}.")
    reporter = reporter or Reporter()
    output_path = to_path(output)
    for path in (output_path, _get_rejected_path(output_path)):
        check_output_is_not_input(path, input, model)
    check_corpus_output(output, to)
    output_format = to.lower() if to else detect_output_format(output_path, [])
    predictor = ChunkPredictor(_load_model(model, device), min_score, as_parquet=output_format == "parquet")
    with suppress(MemoryError):
        reader = ChunkReader(input, format, encoding, predictor.model.tokenizer, reporter.log_message, **read_options)
        return _PredictionJob(
            reader=reader,
            input_size=reader.estimate_size(_MIN_RAY_BYTES),
            predictor=predictor,
            device=device,
            output=output_path,
            requested_format=to,
            example_count=examples,
            reporter=reporter,
        ).run(output_format, workers)
    # Raised here, after the traceback has released the job's data.
    raise NerdistError(f"Ran out of memory on {input}. Split its longest records, and write JSONL or Parquet.")


@disable_gc()
def _load_model(model: PathLike | NestedModel, device: str) -> NestedModel:
    """Loads the model. The imports are local because Ray's processes import this package, and must not get torch."""
    from nerdist.jobs.loading import open_model
    from nerdist.kernels import validate_device

    validate_device(device)
    return open_model(model).with_device(device)


def _get_rejected_path(output: Path) -> Path:
    """Returns the path for rejected records: beside `output`, or for a device or pipe in the working directory."""
    is_stream = not is_url(output) and (output.is_char_device() or output.is_fifo())
    sibling_path = Path(output.name) if is_stream else output
    return sibling_path.with_name(f"{get_file_name(output)}.rejected.jsonl")


def _read_ahead(item_lists: ItemLists, max_size: int) -> tuple[ItemLists, bool]:
    """Returns the same chunks, and whether their total size is at most `max_size`, which no file size can tell."""
    buffered = deque[list[ChunkItem]]()
    size = 0
    while size <= max_size and (items := next(item_lists, None)):
        buffered.append(items)
        size += sum(map(chunking.get_item_size, items))
    drained = (buffered.popleft() for _ in range(len(buffered)))  # frees each chunk once it is consumed
    return chain(drained, item_lists), size <= max_size


@dataclass(frozen=True)
class _PredictionJob:
    """One call of `predict_file`, with its arguments validated and its model loaded."""

    reader: ChunkReader
    input_size: int  # approximate, in uncompressed bytes
    predictor: ChunkPredictor
    device: str
    output: Path
    requested_format: str | None
    example_count: int
    reporter: Reporter
    used_devices: list[str] = field(default_factory=list)

    def run(self, output_format: str, workers: int | None) -> PredictionStats:
        item_lists = self.reader.iter_chunks(chunking.CHUNK_SIZE)
        is_small = self.input_size < _MIN_RAY_BYTES
        if output_format == "html":
            if not is_small:
                raise NerdistError(
                    f"{self.reader.name} is too large for an HTML page. Give less input, or write JSONL."
                )
            return self._run_in_memory(item_lists, as_html=True)
        if workers is None and is_small:
            item_lists, fits_in_memory = _read_ahead(item_lists, _MAX_IN_MEMORY_CHARACTERS)
            if fits_in_memory:
                return self._run_in_memory(item_lists, as_html=False)
            workers = 0
        return self._run_in_chunks(item_lists, workers, can_concatenate=output_format in ("jsonl", "parquet"))

    @disable_gc()
    def _run_in_memory(self, item_lists: ItemLists, *, as_html: bool) -> PredictionStats:
        documents: list[Document] = []
        rejected: list[RejectedRecord] = []
        stats = PredictionStats()
        for chunk_count, items in enumerate(item_lists, 1):
            self._report_device(self.predictor.describe_device())
            chunk_documents, chunk_rejected = self.predictor.predict_documents(items)
            documents += chunk_documents
            rejected += chunk_rejected
            stats.add_chunk(RecordCounts.from_sentences(get_sentences(chunk_documents)), chunk_rejected)
            if as_html:
                from nerdist.report.pages import check_page_size

                check_page_size(stats.tokens, self.output)
            fraction = chunk_count * chunking.CHUNK_SIZE / max(self.input_size, 1)
            self.reporter.report_prediction_progress(stats.tokens, fraction)
        self._check_has_records(stats)
        self._write_rejected_records(stats, rejected)
        if as_html:
            self._write_html(documents)
        else:
            write(documents, self.output, format=self.requested_format)
        return self._complete_stats(stats, documents)

    def _run_in_chunks(self, item_lists: ItemLists, workers: int | None, *, can_concatenate: bool) -> PredictionStats:
        from nerdist.jobs.prediction.chunk_store import open_chunk_store

        job_digest = self.predictor.compute_digest()
        tokenizer = self.predictor.model.tokenizer
        with open_chunk_store(self.output, job_digest, tokenizer, as_parquet=self.predictor.as_parquet) as store:
            self._fill_chunk_store(store, item_lists, workers)
            store.check_complete()
            stats = store.compute_stats()
            self._check_has_records(stats)
            self._write_rejected_records(stats, store.iter_rejected_records())
            if can_concatenate:
                store.concatenate_chunks(self.output)
            else:
                write(store, self.output, format=self.requested_format)
            return self._complete_stats(stats, store)

    def _fill_chunk_store(self, store: ChunkStore, item_lists: ItemLists, workers: int | None) -> None:
        """Tags and saves the chunks that `store` lacks."""
        finished_checksums, damaged_count = store.load_finished_chunks()
        finished_count = len(finished_checksums)
        if finished_count:
            self.reporter.log_message(f"Resuming: {finished_count:,} chunks are finished, unless their input changed.")
        if damaged_count:
            noun = "chunk" if damaged_count == 1 else "chunks"
            self.reporter.log_message(f"Recomputing {damaged_count:,} damaged {noun}.")

        expected_count = math.ceil(self.input_size / chunking.CHUNK_SIZE) or 1
        token_count = 0
        chunks = store.iter_unfinished_chunks(item_lists, finished_checksums)
        with ExitStack() as stack:
            for result in self._predict_chunks(chunks, workers, stack):
                store.save_chunk(result)
                self._report_device(result.device)
                finished_count += 1
                token_count += result.counts.tokens
                self.reporter.report_prediction_progress(token_count, finished_count / expected_count)

    def _predict_chunks(self, chunks: Iterator[Chunk], workers: int | None, stack: ExitStack) -> Iterator[ChunkResult]:
        """Returns the results in any order. `stack` closes the connection to Ray.

        Ray starts only after the first chunk is read, so that unreadable input fails at once.
        """
        if workers == 0:
            return map(self._predict_chunk, chunks)
        first_chunks = list(islice(chunks, 1))
        if not first_chunks:
            return iter(())
        from nerdist.jobs.distributed.cluster import connect_to_ray
        from nerdist.jobs.prediction.ray_data import predict_on_ray

        log = self.reporter.log_message
        stack.enter_context(connect_to_ray(log, use_gpu=self.device != "cpu"))
        results = predict_on_ray(chain(first_chunks, chunks), self.predictor, workers, self.device, log)
        return stack.enter_context(closing(results))

    @disable_gc()
    def _predict_chunk(self, chunk: Chunk) -> ChunkResult:
        return self.predictor(chunk)

    def _report_device(self, device: str) -> None:
        if device not in self.used_devices:
            self.used_devices.append(device)
            self.reporter.log_message(f"Tagging on {device}.")

    def _check_has_records(self, stats: PredictionStats) -> None:
        """Raises if the input has no valid record, so that an existing output is not replaced by an empty one."""
        if stats.records:
            return
        if not stats.rejected:
            raise NerdistError(f"{self.reader.name}: holds no records.")
        first = stats.first_rejected[0]
        raise NerdistError(f"{first.file}:{first.line}: {first.error}")

    def _write_rejected_records(self, stats: PredictionStats, rejected: Iterable[RejectedRecord]) -> None:
        """Writes the file of rejected records and names it in `stats`. With none, deletes a previous run's file."""
        path = _get_rejected_path(self.output)
        if stats.rejected:
            write_file(path, (to_json(record._asdict()) + "\n" for record in rejected))
            stats.rejected_file = redact_credentials(str(path))
        else:
            with translate_io_errors(path, "remove"):
                path.unlink(missing_ok=True)

    def _write_html(self, documents: list[Document]) -> None:
        from nerdist.report.pages import render_predictions_page

        title = f"Entities in {get_file_name(to_path(self.reader.name))}"
        write_file(self.output, render_predictions_page(documents, title))

    def _complete_stats(self, stats: PredictionStats, documents: Iterable[Document]) -> PredictionStats:
        """Adds the examples, formats and devices to `stats`."""
        sentences = chain.from_iterable(get_sentences(segment_documents([document])) for document in documents)
        examples = nlargest(self.example_count, sentences, key=lambda sentence: len(sentence.entities))
        return replace(stats, examples=examples, formats=dict(self.reader.format_counts), devices=self.used_devices)
