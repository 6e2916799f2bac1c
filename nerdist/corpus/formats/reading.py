"""Reading a corpus: files in a named or detected format, or an object in memory."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple

from nerdist.corpus.documents import Document, Sentence, get_sentences
from nerdist.corpus.formats import (
    brat,
    columns,
    docbin,
    label_studio,
    limits,
    poleval,
    pubtator,
    records,
    tei,
)
from nerdist.corpus.formats.detection import detect_input_format, find_input_files, get_document_prefixes
from nerdist.corpus.formats.input_file import InputFile
from nerdist.corpus.formats.row_readers import ROW_READERS, iter_memory_rows, iter_rows
from nerdist.corpus.formats.size_estimation import estimate_size
from nerdist.corpus.formats.sources import Corpus, MemoryCorpus, format_row_location, resolve_source
from nerdist.corpus.formats.table import PlainTextError
from nerdist.corpus.messages import (
    UnannotatedFileError,
    attach_warnings,
    check_invalid_entities,
    quote_value,
)
from nerdist.corpus.tokenization import Tokenizer
from nerdist.errors import NerdistError, validate_choice
from nerdist.files import PathLike, PathList, is_pipe, to_path
from nerdist.runtime import disable_gc


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The user's options for reading a corpus. Only `text_column` also applies to an object in memory."""

    format: str | None = None
    encoding: str = "utf-8"
    tag_columns: Sequence[int] | None = None
    token_column: int | None = None
    outside_tag: str | None = None
    text_column: str | None = None

    def __post_init__(self) -> None:
        for name in ("format", "encoding", "text_column"):
            value = getattr(self, name)
            if not isinstance(value, str) and (value is not None or name == "encoding"):
                raise NerdistError(f"`{name}` must be a string, not {quote_value(value)}.")
        numbers = () if self.tag_columns is None else self.tag_columns
        if not isinstance(numbers, Sequence) or not all(isinstance(number, Integral) for number in numbers):
            raise NerdistError(f"`tag_columns` must be a list of numbers, such as [2, 3], not {quote_value(numbers)}.")

    def create_input_file(self, path: PathLike, tokenizer: Tokenizer, *, labelled: bool, prefix: str = "") -> InputFile:
        return InputFile(
            to_path(path),
            self.encoding,
            self.tag_columns,
            tokenizer,
            labelled,
            prefix,
            token_column=self.token_column,
            outside_tag=self.outside_tag,
            text_column=self.text_column,
        )


class _MemoryRecordSource(NamedTuple):
    name: str
    tokenizer: Tokenizer
    labelled: bool


def _read_plain_text(source: InputFile) -> list[Document]:
    if source.labelled:
        raise NerdistError(f"{source.path}: plain text has no entities, so only predict reads it.")
    passage = replace(source.tokenizer(source.raw_text), file=source.name, line=1)
    return [Document([passage], source.document_id)]


_FILE_READERS: dict[str, Callable[[InputFile], list[Document]]] = {
    "columns": columns.read_documents,
    "text": _read_plain_text,
    "docbin": docbin.read_documents,
    "brat": brat.read_documents,
    "poleval": poleval.read_documents,
    "pubtator": pubtator.read_documents,
    "tei": tei.read_documents,
}
_FORMATS_WITH_FILE_NAME_IDS = ("columns", "brat", "tei")  # their readers derive document IDs from the file name


def read(path: Corpus, *, language: str = "xx", labelled: bool = True, **options: Any) -> list[Document]:
    """Reads any corpus that `resolve_source` accepts, with the fields of `ReadOptions` as keywords.

    If `labelled` is false, entities are optional and ignored.
    """
    return read_corpus(path, Tokenizer(language), ReadOptions(**options), labelled=labelled)


@disable_gc()
def read_corpus(corpus: Corpus, tokenizer: Tokenizer, options: ReadOptions, *, labelled: bool) -> list[Document]:
    """Like `read`, with a given tokenizer for raw text."""
    source = resolve_source(corpus, "corpus")
    if not isinstance(source, MemoryCorpus):
        return _read_files(source, tokenizer, options, labelled=labelled)
    if not source.documents:
        return _read_memory_records(source, tokenizer, options.text_column, labelled=labelled)
    if not labelled:
        return [remove_entities(document, tokenizer) for document in source.documents]
    limits.check_entity_depth(get_sentences(source.documents))
    return list(source.documents)


def _read_files(
    path: PathLike | PathList, tokenizer: Tokenizer, options: ReadOptions, *, labelled: bool
) -> list[Document]:
    files, is_multi_file = find_input_files(path)
    documents: list[Document] = []
    unannotated_errors: list[UnannotatedFileError] = []
    with suppress(MemoryError):
        for file, prefix in zip(files, get_document_prefixes(files)):
            source = options.create_input_file(file, tokenizer, labelled=labelled, prefix=prefix)
            check_in_memory_size(source, options.format)
            try:
                documents += read_file(source, options.format, is_multi_file=is_multi_file)
            except UnannotatedFileError as error:
                unannotated_errors.append(error.with_traceback(None))
        if unannotated_errors and not documents:
            raise unannotated_errors[0]
        if labelled and is_multi_file:
            documents, warnings = label_studio.remove_superseded_documents(documents)
            warnings += [warning for error in unannotated_errors for warning in error.warnings]
            if warnings:
                attach_warnings(documents[0].sentences, warnings)
        check_invalid_entities(get_sentences(documents), is_whole_corpus=True)
        return documents
    # Raised outside the handler, where the traceback no longer keeps the partial result in memory.
    del documents
    raise NerdistError(f"{path}: ran out of memory while reading it. Split it, or use a machine with more memory.")


def _read_memory_records(
    corpus: MemoryCorpus, tokenizer: Tokenizer, text_column: str | None, *, labelled: bool
) -> list[Document]:
    rows = iter_memory_rows(corpus, text_column, labelled=labelled)
    try:
        documents = records.parse_documents(rows, _MemoryRecordSource(corpus.name, tokenizer, labelled))
        sentences = get_sentences(documents)
        limits.check_entity_depth(sentences)
        check_invalid_entities(sentences, is_whole_corpus=True)
    except NerdistError as error:
        index, message = split_error_location(error, corpus.name)
        if index is None:
            raise
        raise NerdistError(f"{format_row_location(corpus.name, index)}: {message}") from None
    return documents


def split_error_location(error: NerdistError, file: str) -> tuple[int | None, str]:
    """Returns the line and the rest of a message that starts with "`file`:LINE: ", or else None and the message."""
    match = re.fullmatch(rf"{re.escape(file)}:(\d+): (.*)", str(error), re.DOTALL)
    return (int(match[1]), match[2]) if match else (None, str(error))


def remove_entities(document: Document, tokenizer: Tokenizer) -> Document:
    """Returns `document` without entities. Raw text is tokenized again, as their boundaries split its tokens."""
    sentences: list[Sentence] = []
    for sentence in document.sentences:
        tokenized = sentence if sentence.text is None else tokenizer(sentence.text)
        sentences.append(replace(sentence, tokens=tokenized.tokens, offsets=tokenized.offsets, entities=[]))
    return replace(document, sentences=sentences)


def read_conlleval(path: PathLike, **options: Any) -> tuple[list[Document], list[Document]]:
    """Returns the gold and the predicted documents of a column file, by default from its last two columns."""
    read_options = ReadOptions(**options)
    source = read_options.create_input_file(path, Tokenizer(), labelled=True)
    format_name = resolve_format(source, read_options.format)
    if format_name != "columns":
        raise NerdistError(
            f"{path}: {format_name.upper()} holds one set of entities. Give the predictions as a second file."
        )
    check_in_memory_size(source, format_name)
    return columns.read_conlleval(source)


def resolve_format(source: InputFile, format: str | None) -> str:
    """Validates `format`, or detects the file's format if `format` is None."""
    if format:
        return validate_choice([*ROW_READERS, *_FILE_READERS], format, "format")
    return detect_input_format(source)


def find_single_file(path: PathLike, options: ReadOptions, *format_names: str) -> InputFile | None:
    """Returns the labelled file at `path`, if it is a single regular file in one of `format_names`."""
    files, is_multi_file = find_input_files(path)
    if is_multi_file or is_pipe(files[0]):  # detecting the format would consume a pipe
        return None
    input_file = options.create_input_file(files[0], Tokenizer(), labelled=True)
    return input_file if resolve_format(input_file, options.format) in format_names else None


def read_file(source: InputFile, format: str | None, *, is_multi_file: bool) -> list[Document]:
    """Reads one file whole. If `is_multi_file`, a file that defines no documents becomes one document."""
    format_name = resolve_format(source, format)
    if format_name in ROW_READERS:
        documents = records.parse_documents(iter_rows(source, format_name), source)
    else:
        try:
            documents = _FILE_READERS[format_name](source)
        except PlainTextError:
            if source.labelled or format:
                raise
            return _read_plain_text(source)
    sentences = get_sentences(documents)
    limits.check_entity_depth(sentences)
    check_invalid_entities(sentences, is_whole_corpus=False)
    prefix = source.document_prefix
    if prefix and format_name in _FORMATS_WITH_FILE_NAME_IDS:
        documents = [replace(document, id=prefix + document.id) if document.id else document for document in documents]
    if is_multi_file and not _has_explicit_documents(documents):
        return [Document(get_sentences(documents), source.document_id)]
    return documents


def _has_explicit_documents(documents: Sequence[Document]) -> bool:
    """Whether a file defines its documents, by IDs or as passages of raw text."""
    return any(document.id is not None or document.sentences[0].text is not None for document in documents)


def check_in_memory_size(source: InputFile, format: str | None) -> None:
    """Raises if a file is too large to load whole."""
    limit = limits.MAX_IN_MEMORY_BYTES
    if estimate_size(source, resolve_format(source, format), limit) > limit:
        raise NerdistError(
            f"{source.name}: its uncompressed content is above the limit of {limit:,} bytes for a file that is loaded "
            "into memory. Split it. Only predict and pretrain stream their input."
        )
