"""Errors and warnings about input: what a reader repaired or omitted, and when that is too much to accept."""

import reprlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

from nerdist.errors import NerdistError

if TYPE_CHECKING:
    from nerdist.corpus.documents import Sentence

_REPR = reprlib.Repr(maxstring=80, maxlevel=3)
_MIN_INVALID_COUNT_PER_FILE = 5  # fewer invalid entities do not show that one file of a corpus has another layout


class InvalidRecordError(Exception):
    """A record is invalid. The message has no location: the caller that catches it adds the file and line."""


class ReadWarning(StrEnum):
    """A kind of input that a reader repaired or omitted. The value is its description in the summary."""

    MISALIGNED_SPAN = "entities that start or end inside a token or markup, which a model cannot predict in raw text"
    DISCONTINUOUS_SPAN = "discontinuous entities, which are left out"
    INVALID_ENTITY = "invalid entities, which are left out"
    MISMATCHED_TEXT = "entities whose text is more than their offsets cover, which are read by their offsets"
    UNCONFIRMED_END = "files whose end offsets are read as inclusive, although too few entities of one token confirm it"
    INVALID_START_TAG = "entities that open with a stray tag such as I-"
    UNLABELLED_DOCUMENT = "documents with no ann_named.xml, which are read as having no entities"
    CONVERTED_TAGS = "columns with tags such as B_PER or PER-B, which are read as B-PER"
    BLANK_TOKEN = "rows with a blank token, which are left out"
    CONVERTED_OFFSETS = "records whose offsets count UTF-16 code units, or CRLF as one character, and are converted"
    IGNORED_SPAN_GROUP = "span groups that do not hold entities, which are ignored"
    MISSING_ANNOTATION = "docs with missing entity annotation, which are left out"
    SUPERSEDED_ANNOTATION = "earlier annotations of the same task, which are left out"
    UNANNOTATED_TASK = "tasks with no submitted annotation, which are left out"
    UNACCEPTED_TASK = "tasks that were rejected, ignored or answered for only one span, which are left out"


class LineWarning(NamedTuple):
    """A warning with its own location, as opposed to that of the sentence that stores it."""

    warning: str  # a ReadWarning, or a description in the same form of what a reader inferred
    line: int
    error: str = ""  # set for an invalid entity: the message if the file is rejected, without the location
    file: str = ""  # if it is not the sentence's file


class UnannotatedFileError(NerdistError):
    """Every task of a file is excluded. `warnings` has the reason for each."""

    def __init__(self, message: str, warnings: Sequence[LineWarning] = ()) -> None:
        super().__init__(message)
        self.warnings = warnings


def quote_value(value: object) -> str:
    """Returns the repr of `value`, truncated if it is long."""
    return _REPR.repr(value)


def attach_warnings(sentences: list[Sentence], warnings: Sequence[LineWarning]) -> None:
    """Stores a file's `warnings` in the first of its `sentences`."""
    if warnings:
        sentences[0] = replace(sentences[0], warnings=(*sentences[0].warnings, *warnings))


def _iter_warnings(sentences: Iterable[Sentence]) -> Iterator[LineWarning]:
    """Yields the warnings of `sentences`, each with its file and line."""
    for sentence in sentences:
        for entry in sentence.warnings:
            located = entry if isinstance(entry, LineWarning) else LineWarning(entry, sentence.line)
            yield located._replace(file=located.file or sentence.file)


def summarize_warnings(sentences: Iterable[Sentence], *, errors_only: bool = False) -> list[str]:
    """Returns a message for each kind of warning, with its count and first location.

    If `errors_only`, only invalid entities are reported.
    """
    counts = Counter[str]()
    first_entries: dict[str, LineWarning] = {}
    for entry in _iter_warnings(sentences):
        if entry.error or not errors_only:
            counts[entry.warning] += 1
            first_entries.setdefault(entry.warning, entry)
    messages = []
    for warning, first in first_entries.items():
        summary = f"{warning[0].upper()}{warning[1:]}: {counts[warning]:,}, first at {first.file}:{first.line}"
        messages.append(f"{summary}: {first.error}" if first.error else f"{summary}.")
    return messages


def check_invalid_entities(sentences: Sequence[Sentence], *, is_whole_corpus: bool) -> None:
    """Raises if most entities of a file or a corpus are invalid, as its layout was then misread."""
    invalid_entries = [entry for entry in _iter_warnings(sentences) if entry.error]
    invalid_count = len(invalid_entries)
    if invalid_count < (1 if is_whole_corpus else _MIN_INVALID_COUNT_PER_FILE):
        return
    omitted_count = sum(entry.warning != ReadWarning.MISMATCHED_TEXT for entry in invalid_entries)
    entity_count = omitted_count + sum(len(sentence.entities) for sentence in sentences)
    if 2 * invalid_count > entity_count:
        first = invalid_entries[0]
        total = f" In all, {invalid_count:,} of {entity_count:,} entities are invalid." if invalid_count > 1 else ""
        raise NerdistError(f"{first.file}:{first.line}: {first.error}{total}")
