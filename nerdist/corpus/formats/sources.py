"""Corpus arguments: resolving what a Python caller passes to paths, or to a corpus in memory."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

from nerdist.corpus.documents import Document, Sentence, Span
from nerdist.corpus.formats.class_labels import decode_class_labels, get_annotation_features
from nerdist.corpus.formats.parquet import fill_empty_text
from nerdist.corpus.formats.records import Record, check_record_strings, parse_record
from nerdist.corpus.messages import InvalidRecordError, quote_value
from nerdist.corpus.python_values import (
    check_is_single_split,
    get_column_names,
    get_columns,
    is_missing,
    is_sequence,
    is_single_record,
    to_list,
)
from nerdist.errors import NerdistError
from nerdist.files import PathLike, PathList, is_url, may_exist

_ACCEPTED_TYPES = (
    "a path, a list of paths, documents, records (dicts), a pandas or Arrow table, or a Hugging Face dataset"
)
_PLAIN_TYPES = frozenset((str, int, bool, type(None)))


@dataclass(frozen=True, eq=False)
class MemoryCorpus:
    """A corpus that was passed as an object. It has either documents, or copies of records as plain Python values."""

    name: str  # such as "<train>", which messages show in place of a file name
    documents: list[Document] = field(default_factory=list, repr=False)
    records: list[Record] = field(default_factory=list, repr=False)
    metadata: Mapping[bytes, bytes] = field(default_factory=dict, repr=False)  # of its Arrow schema

    def __str__(self) -> str:
        return self.name

    def iter_rows(self, *, labelled: bool) -> Iterator[tuple[int, Record]]:
        """Yields each record's index, and a shallow copy that the record reader may modify."""
        features = get_annotation_features(self.metadata) if labelled else {}
        for index, record in enumerate(self.records):
            yield index, decode_class_labels(record, features) if features else dict(record)


type Corpus = PathLike | Iterable[Any] | Any  # what `resolve_source` accepts; tables have no common type
type Source = PathLike | PathList | MemoryCorpus


def resolve_source(corpus: Corpus, name: str) -> Source:
    """Returns the source for the argument `name`. It consumes an iterator, and can be read any number of times."""
    if isinstance(corpus, str):
        _check_is_path(corpus)
    if isinstance(corpus, str | os.PathLike | PathList | MemoryCorpus):
        return corpus
    check_is_single_split(corpus, name)
    items: list[Any]
    if isinstance(corpus, Document | Sentence) or _is_record(corpus) or _is_prediction(corpus):
        items = [corpus]
    elif _is_dataset(corpus):
        items = _read_dataset_rows(corpus)
    elif get_column_names(corpus) is not None:
        items = _read_table_rows(corpus)
    elif is_sequence(corpus) and not hasattr(corpus, "readline"):
        items = to_list(corpus)
    else:
        raise NerdistError(f"`{name}` must be {_ACCEPTED_TYPES}, not {type(corpus).__name__}.")
    if not items:
        hint = " An iterator can be read only once." if isinstance(corpus, Iterator) else ""
        raise NerdistError(f"`{name}` is empty.{hint}")

    # The strings in a column are texts, and those in a list are paths.
    is_column = hasattr(corpus, "dtype") or hasattr(corpus, "to_pylist") or hasattr(corpus, "column_name")
    if is_column and not isinstance(items[0], os.PathLike):
        items = [{"text": item} if isinstance(item, str) or is_missing(item) else item for item in items]
    if all(isinstance(item, str | os.PathLike) for item in items):
        return _resolve_paths(cast(list[Any], items))
    return _create_memory_corpus(items, f"<{name}>", _get_schema_metadata(corpus))


def resolve_optional_source(corpus: Corpus | None, name: str) -> Source | None:
    return None if corpus is None else resolve_source(corpus, name)


def format_row_location(corpus_name: str, index: int) -> str:
    """Returns how an error message names a row of a corpus in memory."""
    return f"{corpus_name}, row {index} (counted from 0)"


def _check_is_path(value: str) -> None:
    """Raises if `value` names no file and contains white space, as a text that was passed by mistake does."""
    if len(value.split(maxsplit=1)) > 1 and not is_url(value) and not may_exist(value):
        raise NerdistError(
            f"No file matches {quote_value(value)}. A string is read as a path. In Python, pass texts as records: "
            '[{"text": text} for text in texts].'
        )


def _resolve_paths(paths: list[PathLike]) -> PathLike | PathList:
    for path in paths:
        if isinstance(path, str):
            _check_is_path(path)
    return paths[0] if len(paths) == 1 else PathList(tuple(paths))


def _is_record(value: Any) -> bool:
    """Whether `value` is one record. A dict of columns has a sequence under every key."""
    return isinstance(value, Mapping) and (is_single_record(value) or not any(map(is_sequence, value.values())))


def _is_prediction(value: Any) -> bool:
    """Whether `value` is a result of a loaded model's `predict`."""
    return isinstance(value, tuple) and isinstance(getattr(value, "sentence", None), Sentence)


def _is_dataset(value: Any) -> bool:
    """Whether `value` is a Hugging Face Dataset or IterableDataset."""
    return hasattr(type(value), "with_format") and hasattr(type(value), "features")


def _read_dataset_rows(dataset: Any) -> list[dict[str, Any]]:
    # A format such as "torch" would convert the values, and may hide columns.
    return list(dataset.with_format(None))


def _read_table_rows(table: Any) -> list[dict[str, Any]]:
    columns = get_columns(table, get_column_names(table) or [])
    return [dict(zip(columns, row)) for row in zip(*columns.values())]


def _get_schema_metadata(corpus: Any) -> Mapping[bytes, bytes]:
    """Returns the Arrow metadata of a table or dataset, which has the names of a ClassLabel."""
    if _is_dataset(corpus):
        schema = corpus.features and corpus.features.arrow_schema
    else:
        schema = corpus.schema if hasattr(type(corpus), "schema") else None
    return getattr(schema, "metadata", None) or {}


def _create_memory_corpus(items: list[Any], name: str, metadata: Mapping[bytes, bytes]) -> MemoryCorpus:
    has_documents = isinstance(items[0], Document | Sentence) or _is_prediction(items[0])
    convert_item = _convert_document if has_documents else _convert_record
    converted_items: list[Any] = []
    for index, item in enumerate(items):
        try:
            converted_items.append(convert_item(item))
        except InvalidRecordError as error:
            raise NerdistError(f"{format_row_location(name, index)}: {error}") from None
        except RecursionError:
            raise NerdistError(f"{format_row_location(name, index)}: the record is nested too deeply.") from None
    if has_documents:
        return MemoryCorpus(name, documents=converted_items)
    return MemoryCorpus(name, records=converted_items, metadata=metadata)


def _convert_document(item: Any) -> Document:
    """Returns `item` as a document, after validating the spans, which a caller may have built."""
    if _is_prediction(item):
        item = item.sentence
    document = Document([item]) if isinstance(item, Sentence) else item
    if not isinstance(document, Document):
        raise InvalidRecordError(f"expected a document, as in row 0, not {quote_value(item)}.")
    for sentence in document.sentences:
        token_count = len(sentence.tokens)
        for span in sentence.entities:
            if not (isinstance(span, Span) and 0 <= span.start < span.end <= token_count):
                raise InvalidRecordError(f"{quote_value(span)} is not a Span within {token_count} tokens.")
    return document


def _convert_record(item: Any) -> Record:
    """Returns a copy of a record, of spaCy's (text, annotations) pair, or the record of a token list."""
    if not (isinstance(item, Mapping) or is_sequence(item)):
        raise InvalidRecordError(f"expected a record (dict), not {quote_value(item)}. A corpus is {_ACCEPTED_TYPES}.")
    match _to_plain_value(item):
        case dict(record):
            fill_empty_text(record)
        case [str(), dict()] as pair:
            record = parse_record(pair)
        case tokens if all(isinstance(token, str) for token in tokens):
            record = {"tokens": tokens}
        case _:
            raise InvalidRecordError(
                f"expected a record (dict) or a list of tokens, not the {type(item).__name__} {quote_value(item)}."
            )
    check_record_strings([value for key, value in record.items() if key == "tokens" or isinstance(value, str)])
    return record


def _to_plain_value(value: Any) -> Any:
    """Returns a deep copy of `value` made of dicts, lists and Python scalars. A missing value becomes None."""
    if type(value) in _PLAIN_TYPES:
        return value
    if type(value) is list:
        return [item if type(item) in _PLAIN_TYPES else _to_plain_value(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): _to_plain_value(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return _to_plain_value(value._asdict() if hasattr(value, "_asdict") else list(value))
    if isinstance(value, Iterator):
        raise InvalidRecordError(f"a value is a {type(value).__name__}, which reading would exhaust. Make it a list.")
    for method_name in ("tolist", "to_pylist", "as_py"):  # of NumPy, torch and Arrow
        if hasattr(type(value), method_name):
            return _to_plain_value(getattr(value, method_name)())
    if isinstance(value, list):
        return _to_plain_value(list(value))
    return None if is_missing(value) else value
