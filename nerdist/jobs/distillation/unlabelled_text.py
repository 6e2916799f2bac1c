"""Streaming unlabelled text of any format as documents of bounded size. Raw text is not tokenized here."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby, islice, pairwise
from operator import itemgetter
from typing import Any

from nerdist.corpus import Document, MemoryCorpus, ReadOptions, Sentence, Source, Span, Tokenizer, read_corpus
from nerdist.corpus.formats import records
from nerdist.corpus.formats.detection import find_input_files
from nerdist.corpus.formats.input_file import HEAD_LENGTH, InputFile
from nerdist.corpus.formats.reading import resolve_format
from nerdist.corpus.formats.row_readers import ROW_READERS, iter_rows
from nerdist.corpus.formats.streaming import stream_documents
from nerdist.corpus.formats.table import PlainTextError
from nerdist.corpus.messages import InvalidRecordError
from nerdist.errors import NerdistError
from nerdist.files import PathList

type Passage = str | list[str]  # raw text, or the tokens of one sentence

MAX_DOCUMENT_LENGTH = 10_000  # characters
_MAX_SENTENCE_TOKENS = 1000
_WRAPPED_LINE_LENGTHS = range(50, 101)
# Where a long passage is split, in order of preference: at a paragraph, a sentence, a line or a word.
_BOUNDARY_PATTERNS = [
    re.compile(f".*{boundary}", re.DOTALL)
    for boundary in (r"\n\s*\n", r"(?:\w{4}[.!?]\s|[。！？])", r"\n", r"\s")  # noqa: RUF001
]


class _DeferredTokenizer(Tokenizer):
    """Leaves raw text without tokens, as only the selected documents are tokenized."""

    def __call__(self, text: str, entities: Sequence[Span] = ()) -> Sentence:
        return Sentence([], text=text, offsets=[])


def iter_unlabelled_documents(
    source: Source, options: ReadOptions, log: Callable[[str], None]
) -> Iterator[list[Passage]]:
    """Yields the non-blank passages of each document. One above MAX_DOCUMENT_LENGTH is split into several."""
    tokenizer = _DeferredTokenizer()
    if isinstance(source, MemoryCorpus):
        yield from _split_documents(_number_passages(read_corpus(source, tokenizer, options, labelled=False)))
        return
    paths = source.paths if isinstance(source, PathList) else [source]
    logged_descriptions = set()
    for files, is_multi_file in [find_input_files(path) for path in paths]:
        for file in files:
            input_file = options.create_input_file(file, tokenizer, labelled=False)
            description, passages = _read_file(input_file, options.format, is_multi_file=is_multi_file)
            if description not in logged_descriptions:
                logged_descriptions.add(description)
                log(f"Reading {input_file.name} as {description}.")
            yield from _split_documents(passages)


def _read_file(
    source: InputFile, format: str | None, *, is_multi_file: bool
) -> tuple[str, Iterable[tuple[Any, Passage]]]:
    """Returns a description of the file's layout, and its passages, each after the key of its document."""
    format_name = resolve_format(source, format)
    if format_name not in ("parquet", "docbin"):
        _check_encoding(source)
    if format_name in ROW_READERS:
        return format_name, _iter_record_passages(source, format_name)
    if format_name == "text" or (format_name == "columns" and not source.head.strip()):
        return _read_plain_text(source, is_multi_file=is_multi_file)
    documents = stream_documents(source, format_name, is_multi_file=is_multi_file)
    try:
        first_documents = list(islice(documents, 1))
    except PlainTextError:
        if format:
            raise
        return _read_plain_text(source, is_multi_file=is_multi_file)
    return format_name, _number_passages(chain(first_documents, documents))


def _check_encoding(source: InputFile) -> None:
    """Raises if a UTF-8 file would be decoded with the legacy encoding of the labelled corpora."""
    if source.encoding.lower().startswith("utf"):
        return
    try:
        utf8_head = replace(source, encoding="utf-8").head if source.path.is_file() else ""
    except NerdistError:
        return
    if not utf8_head.isascii():
        raise NerdistError(f"{source.name} is UTF-8 text, not {source.encoding}. Add: --set unlabelled_encoding=utf-8")


def _get_passage(sentence: Sentence) -> Passage:
    return sentence.tokens if sentence.text is None else sentence.text


def _number_passages(documents: Iterable[Document]) -> Iterator[tuple[int, Passage]]:
    for index, document in enumerate(documents):
        for sentence in document.sentences:
            yield index, _get_passage(sentence)


def _iter_record_passages(source: InputFile, format_name: str) -> Iterator[tuple[Any, Passage]]:
    """Yields the passage of each record, after its `doc` value or, without one, its row index."""
    file_name = source.name
    for row_index, (line, row) in enumerate(iter_rows(source, format_name)):
        try:
            sentences = records.parse_unlabelled(row, source.tokenizer, file_name, line)
        except InvalidRecordError as error:
            raise NerdistError(f"{file_name}:{line}: {error}") from None
        for sentence in sentences:
            document_id = sentence.extra.get("doc")
            yield row_index if document_id is None else str(document_id), _get_passage(sentence)


def _read_plain_text(source: InputFile, *, is_multi_file: bool) -> tuple[str, Iterator[tuple[int, Passage]]]:
    """Infers from the start of the file whether its lines are wrapped, and what delimits its documents."""
    head_lines = [line.strip() for line in source.head.strip().split("\n")]
    is_wrapped = _has_wrapped_lines(head_lines)
    if is_multi_file and len(source.head) < HEAD_LENGTH:
        unit = "file"
    elif is_wrapped or "" in head_lines:
        unit = "paragraph"
    else:
        unit = "line"

    def iter_passages() -> Iterator[tuple[int, Passage]]:
        blocks = groupby(map(str.strip, source.iter_lines()), bool)
        paragraphs = (lines for is_text, lines in blocks if is_text)
        for paragraph_index, lines in enumerate(paragraphs):
            for text in _join_lines(lines) if is_wrapped else lines:
                yield 0 if unit == "file" else paragraph_index, text

    description = f"text{' with wrapped lines' if is_wrapped else ''}, one document per {unit}"
    return description, enumerate(map(str.strip, source.iter_lines())) if unit == "line" else iter_passages()


def _has_wrapped_lines(lines: Sequence[str]) -> bool:
    """Whether most line breaks follow a line of a typical page width that ends inside a sentence."""
    continued_lines = [line for line, next_line in pairwise(lines) if line and next_line]
    wrapped_count = sum(
        len(line) in _WRAPPED_LINE_LENGTHS and (line[-1].isalnum() or line[-1] == ",") for line in continued_lines
    )
    overlong_count = sum(len(line) >= _WRAPPED_LINE_LENGTHS.stop for line in continued_lines)
    return 2 * wrapped_count > len(continued_lines) > 20 * overlong_count


def _join_lines(lines: Iterable[str]) -> Iterator[str]:
    """Yields the text of one wrapped paragraph, in pieces of at most MAX_DOCUMENT_LENGTH."""
    text = ""
    for line in lines:
        text += f"{line}\n"
        if len(text) > MAX_DOCUMENT_LENGTH:
            *pieces, text = _split_text(text)
            yield from pieces
    yield text


def _split_text(text: str) -> Iterator[str]:
    start = 0
    while len(text) - start > MAX_DOCUMENT_LENGTH:
        end = start + MAX_DOCUMENT_LENGTH
        matches = (pattern.match(text, start + MAX_DOCUMENT_LENGTH // 2, end) for pattern in _BOUNDARY_PATTERNS)
        end = next((match.end() for match in matches if match), end)
        yield text[start:end]
        start = end
    yield text[start:]


def _split_passage(passage: Passage) -> Iterable[Passage]:
    if isinstance(passage, str):
        return _split_text(passage)
    return [passage[start : start + _MAX_SENTENCE_TOKENS] for start in range(0, len(passage), _MAX_SENTENCE_TOKENS)]


def _split_documents(keyed_passages: Iterable[tuple[Any, Passage]]) -> Iterator[list[Passage]]:
    """Groups consecutive passages by key, and starts a new document where one would exceed MAX_DOCUMENT_LENGTH."""
    for _, pairs in groupby(keyed_passages, itemgetter(0)):
        document: list[Passage] = []
        document_length = 0
        for passage in chain.from_iterable(_split_passage(passage) for _, passage in pairs):
            text = get_text(passage)
            if not text.strip():
                continue
            if document and document_length + len(text) > MAX_DOCUMENT_LENGTH:
                yield document
                document = []
                document_length = 0
            document.append(passage)
            document_length += len(text)
        if document:
            yield document


def get_text(passage: Passage) -> str:
    return passage if isinstance(passage, str) else " ".join(passage)
