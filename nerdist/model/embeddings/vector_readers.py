"""Reads word vectors from GloVe and fastText text files, spaCy pipelines and Hugging Face models."""

import importlib.util
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nerdist.errors import NerdistError
from nerdist.model.embeddings.subword_reader import read_subword_vectors
from nerdist.model.embeddings.word_vectors import WordVectors
from nerdist.model.features.indexed_corpus import Array
from nerdist.remote_files import open_local_copy

_LINE_CHUNK_SIZE = 10_000
_MAX_FLOAT16 = 65504
_HUGGING_FACE_PREFIX = "hf:"
_HUB_NAME = re.compile(r"(?P<owner>\w[\w-]*)/(?P<name>\w[\w.-]*)", re.ASCII)
# A file name such as glove.6B.300d.txt, or a spaCy pipeline's name such as en_core_web_lg-3.8.0.
_LOCAL_NAME = re.compile(r".*\.[a-zA-Z]\w{1,3}|[a-z]{2,3}_[a-z]+_[a-z]+_[a-z]+(-[\d.]+)?")


class _RawVectors(NamedTuple):
    words: list[str]
    rows: Array  # each word's row of `table`
    table: Array  # [rows, width], float32


def read_vectors(sources: str | Sequence[str], *, normalize_rows: bool) -> WordVectors:
    """Reads the value of the `vectors` setting: one source, or several whose vectors are concatenated."""
    source_list = [sources] if isinstance(sources, str) else sources
    return WordVectors.concatenate([_read_source(source, normalize_rows=normalize_rows) for source in source_list])


def _read_source(source: str, *, normalize_rows: bool) -> WordVectors:
    """Reads a text file or its URL, a spaCy pipeline by directory or name, or a Hugging Face model."""
    if not source:
        raise NerdistError("vectors: the list has an empty name.")
    if source.startswith(_HUGGING_FACE_PREFIX):
        return read_subword_vectors(source.removeprefix(_HUGGING_FACE_PREFIX), normalize_rows=normalize_rows)
    if _is_hub_name(source):
        try:
            return read_subword_vectors(source, normalize_rows=normalize_rows)
        except NerdistError as error:
            cause = str(error).removeprefix("vectors: ")
            raise NerdistError(
                f"vectors: '{source}' is not a file or directory, so it was read as a Hugging Face hub name: {cause}"
            ) from None
    with open_local_copy(source) as path:
        if (path / "config.json").is_file():
            return read_subword_vectors(str(path), normalize_rows=normalize_rows)
        raw = _read_text_file(path) if path.is_file() else _read_spacy_vocab(_find_vocab_directory(source, path))
    if not raw.words:
        raise NerdistError(f"{source} holds no word vectors. Of spaCy's pipelines, those ending in _md and _lg do.")
    return WordVectors.from_table(raw.words, raw.rows, raw.table, normalize_rows=normalize_rows)


def _is_hub_name(source: str) -> bool:
    """Returns whether `source` is OWNER/NAME, and does not look like a mistyped local path."""
    match = _HUB_NAME.fullmatch(source)
    return match is not None and not Path(match["owner"]).exists() and not _LOCAL_NAME.fullmatch(match["name"])


def _read_text_file(path: Path) -> _RawVectors:
    words: list[str] = []
    tables: list[Array] = []
    # Published files have a few words that end in a partial character. No token equals them, so they are harmless.
    with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="\n") as file:
        numbered_lines = _iter_vector_lines(file)
        first_line = next(numbered_lines, None)
        if first_line is None:
            return _RawVectors([], np.arange(0), np.empty(0))
        width = _count_trailing_numbers(first_line[1])
        for chunk in batched(chain([first_line], numbered_lines), _LINE_CHUNK_SIZE, strict=False):
            chunk_words, chunk_table = _parse_lines(chunk, width, path)
            words += chunk_words
            tables.append(chunk_table)
    return _RawVectors(words, np.arange(len(words)), np.concatenate(tables))


def _iter_vector_lines(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Yields the line number and text of each line that is neither blank nor fastText's header."""
    is_first = True
    for line_number, line in enumerate(lines, 1):
        text = line.rstrip().replace("\t", " ")
        if not text:
            continue
        if not (is_first and _is_fasttext_header(text)):
            yield line_number, text
        is_first = False


def _is_fasttext_header(text: str) -> bool:
    """Returns whether `text` is a row count and a column count."""
    fields = text.split()
    return len(fields) == 2 and all(field.isdecimal() for field in fields)


def _count_trailing_numbers(text: str) -> int:
    """Returns the number of numeric fields at the end of a line. The first field is always part of the word."""
    count = 0
    for field in reversed(text.split(" ")[1:]):
        if not field or not _is_vector(field, 1):
            break
        count += 1
    return count


def _parse_lines(numbered_lines: Sequence[tuple[int, str]], width: int, path: Path) -> tuple[list[str], Array]:
    """Returns the words of the lines, and their vectors as [lines, width]."""
    split_lines = [_split_line(text, width) for _, text in numbered_lines]
    try:
        table = _parse_vectors([fields[-1] for fields in split_lines], width)
    except ValueError:
        index = next(index for index, fields in enumerate(split_lines) if not _is_vector(fields[-1], width))
        line_number, text = numbered_lines[index]
        raise NerdistError(
            f"{path}:{line_number}: expected a word and {width or 'its'} numbers, found {text[:40]!a}. "
            "Vectors must be uncompressed UTF-8 text, as GloVe's .txt and fastText's .vec files are."
        ) from None
    return [" ".join(fields[:-1]).rstrip(" ") for fields in split_lines], table


def _split_line(text: str, width: int) -> list[str]:
    """Returns the fields of the word, which may contain spaces, followed by the vector as one string."""
    fields = text.split(" ", max(1, text.count(" ") - width + 1))
    has_extra_number = len(fields) > 2 and fields[-2] and _is_vector(fields[-2], 1)
    return text.split(" ", 1) if has_extra_number else fields


def _parse_vectors(texts: list[str], width: int) -> Array:
    """Returns [texts, width]. Raises ValueError unless each text has `width` numbers that float16 can represent."""
    table = np.loadtxt(texts, np.float32, comments=None, ndmin=2)
    if table.shape != (len(texts), width) or not (np.abs(table) <= _MAX_FLOAT16).all():
        raise ValueError
    return table


def _is_vector(text: str, width: int) -> bool:
    try:
        _parse_vectors([text], width)
    except ValueError:
        return False
    return True


def _find_vocab_directory(source: str, path: Path) -> Path:
    if not path.exists() and source.isidentifier():
        package = importlib.util.find_spec(source)
        if package and package.origin:
            path = Path(package.origin).parent
    if not path.exists():
        raise NerdistError(
            f"vectors: '{source}' is not a file, directory or installed spaCy pipeline. "
            "To install a pipeline, run: python -m spacy download NAME. "
            f"For a model on the Hugging Face hub, give {_HUGGING_FACE_PREFIX}OWNER/NAME."
        )
    for directory in (path, path / "vocab", *sorted(path.glob("*/vocab"))):
        if (directory / "strings.json").is_file():
            return directory
    raise NerdistError(
        f"vectors: {path} is not a spaCy pipeline or a Hugging Face model: it has no vocab directory or config.json."
    )


def _read_spacy_vocab(directory: Path) -> _RawVectors:
    from spacy.strings import get_string_id
    from spacy.symbols import IDS
    from spacy.vectors import Vectors

    vectors = Vectors().from_disk(directory, exclude=["strings"])
    if vectors.mode != "default":
        raise NerdistError(
            f"vectors: {directory.parent} has {vectors.mode} vectors, which list no words. Use another source."
        )
    # strings.json omits spaCy's built-in symbols, which include ordinary words such as "number" and "case".
    strings = [*json.loads((directory / "strings.json").read_bytes()), *IDS]
    rows_by_word: dict[str, int] = {}
    for word in strings:
        row = vectors.key2row.get(get_string_id(word))
        if row is not None:
            rows_by_word[word] = row
    return _RawVectors(list(rows_by_word), np.fromiter(rows_by_word.values(), np.int64), np.asarray(vectors.data))
