"""Streaming text for a language model, from plain-text files of any size or from corpora."""

import math
import random
from collections.abc import Iterable, Iterator, Sequence
from heapq import heappop, heappush
from itertools import compress
from unicodedata import normalize

import numpy as np

from nerdist.corpus.documents import Document
from nerdist.corpus.formats import records
from nerdist.corpus.formats.detection import find_input_files
from nerdist.corpus.formats.input_file import InputFile
from nerdist.corpus.formats.reading import read, resolve_format
from nerdist.corpus.formats.row_readers import ROW_READERS
from nerdist.corpus.formats.sources import MemoryCorpus, Source
from nerdist.corpus.formats.streaming import stream_documents
from nerdist.corpus.formats.table import parse_table
from nerdist.corpus.ngrams import MooreLewisScorer
from nerdist.corpus.tokenization import Tokenizer
from nerdist.errors import NerdistError

SAMPLE_CHARACTER_COUNT = 4 << 20
_BLOCK_CHARACTER_COUNT = 1 << 20


def read_lines(sources: Iterable[Source], *, format: str | None = None, encoding: str = "utf-8") -> Iterator[str]:
    """Yields the non-blank lines of `sources` in NFC, with single spaces and a final line break.

    In a corpus file, each sentence's tokens or text form a line.
    """
    for source in sources:
        for line in _iter_source_lines(source, format, encoding):
            words = line.split()
            if words:
                yield normalize("NFC", " ".join(words)) + "\n"


def _iter_source_lines(source: Source, format: str | None, encoding: str) -> Iterator[str]:
    if isinstance(source, MemoryCorpus):
        yield from _iter_document_lines(read(source, labelled=False))
        return
    files, _ = find_input_files(source)
    for file in files:
        yield from _iter_file_lines(InputFile(file, encoding, None, Tokenizer(), labelled=False), format)


def _iter_file_lines(input_file: InputFile, format: str | None) -> Iterator[str]:
    format_name = resolve_format(input_file, format)
    is_inferred_as_columns = format_name == "columns" and not format
    if format_name == "text" or (is_inferred_as_columns and not is_column_file(input_file)):
        yield from input_file.iter_lines()
    elif format_name in ROW_READERS:
        for row in ROW_READERS[format_name](input_file):
            yield from _iter_document_lines(records.parse_documents([row], input_file))
    else:
        yield from _iter_document_lines(stream_documents(input_file, format_name, is_multi_file=False))


def _iter_document_lines(documents: Iterable[Document]) -> Iterator[str]:
    for document in documents:
        for sentence in document.sentences:
            text = " ".join(sentence.tokens) if sentence.text is None else sentence.text
            yield from text.splitlines()


def is_column_file(input_file: InputFile) -> bool:
    """Returns whether the first lines parse as columns. The whole file may not fit in memory."""
    try:
        complete_lines, _, _ = input_file.head.rpartition("\n")
        return len(parse_table(complete_lines, input_file).blocks) > 1
    except NerdistError:
        return False


def iter_line_blocks(lines: Iterable[str]) -> Iterator[list[str]]:
    """Yields `lines` in lists of about a million characters."""
    block: list[str] = []
    character_count = 0
    for line in lines:
        block.append(line)
        character_count += len(line)
        if character_count >= _BLOCK_CHARACTER_COUNT:
            yield block
            block = []
            character_count = 0
    if block:
        yield block


def reservoir_sample(lines: Iterable[str], target_character_count: int, seed: int) -> list[str]:
    """Returns a seeded sample of `lines` with about `target_character_count` characters, in random order."""
    rng = random.Random(seed)
    heap: list[tuple[float, str]] = []  # each line with its random priority
    character_count = 0
    for line in lines:
        heappush(heap, (rng.random(), line))
        character_count += len(line)
        while character_count - len(heap[0][1]) >= target_character_count:
            _, evicted_line = heappop(heap)
            character_count -= len(evicted_line)
    return [line for _, line in sorted(heap)]


def select_in_domain(
    lines: Iterable[str], sample: Sequence[str], in_domain_lines: Sequence[str], fraction: float
) -> Iterator[str]:
    """Returns about `fraction` of `lines`, those closest to `in_domain_lines`. `sample` is drawn from `lines`."""
    scorer, held_out_lines = MooreLewisScorer.from_samples(in_domain_lines, sample)
    threshold = float(np.quantile(scorer.score_lines(held_out_lines), fraction)) if fraction < 1 else math.inf
    return _filter_lines(lines, scorer, threshold)


def _filter_lines(lines: Iterable[str], scorer: MooreLewisScorer, threshold: float) -> Iterator[str]:
    for block in iter_line_blocks(lines):
        yield from compress(block, scorer.score_lines(block) <= threshold)
