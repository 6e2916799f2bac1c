"""Records with `tokens` or `text`, and `entities`: the data model that JSONL, JSON, CSV and Parquet have in common."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from types import NoneType
from typing import Any, NamedTuple, Protocol

from nerdist.corpus.documents import Document, Sentence, Span, reindex_spans, sort_unique_spans
from nerdist.corpus.formats import dialects, document_records, end_offsets
from nerdist.corpus.formats.dialects import AnnotatedRecord
from nerdist.corpus.formats.entities import ENTITY_EXAMPLE, EntityParser
from nerdist.corpus.formats.limits import JSON_DEPTH_MESSAGE
from nerdist.corpus.messages import InvalidRecordError, LineWarning, ReadWarning, attach_warnings, quote_value
from nerdist.corpus.tokenization import SurrogateError, Tokenizer, check_surrogates
from nerdist.errors import NerdistError


class RecordSource(Protocol):
    """A file or an object in memory, with the options for reading its records."""

    @property
    def name(self) -> str: ...
    @property
    def tokenizer(self) -> Tokenizer: ...
    @property
    def labelled(self) -> bool: ...


class MalformedRow(NamedTuple):
    """A row that a reader could not parse. `parse_record` raises its message."""

    message: str
    raw_text: str


Record = dict[str, Any]
# A row's line or number in its file, and its content. JSON stays a string, so that batch workers parse it in parallel.
Row = tuple[int, Record | str | MalformedRow]

LONG_NUMBER_MESSAGE = "a number has more digits than can be read. Write it as a string."

_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
to_json = json.JSONEncoder(ensure_ascii=False, default=str).encode  # Parquet has types, such as dates, that JSON lacks


def parse_documents(rows: Iterable[Row], source: RecordSource) -> list[Document]:
    """Converts a file's rows to documents. Raises for the first invalid row, but omits invalid entities."""
    file = source.name
    records, first_keys, warnings = _parse_rows(rows, file)
    if source.labelled:
        annotated_records, dialect_warnings = dialects.extract_entities(records, file)
        warnings += dialect_warnings
    else:
        annotated_records = [AnnotatedRecord(line, record) for line, record in records]

    parser = EntityParser()
    sentences = []
    for annotated in annotated_records:
        try:
            sentences.append(_parse_sentence(annotated, parser, source.tokenizer, file))
        except InvalidRecordError as error:
            raise NerdistError(f"{file}:{annotated.line}: {error}") from None
    if source.labelled and all(annotated.entities is None for annotated in annotated_records):
        raise NerdistError(
            f'{file}:{sentences[0].line}: no record has "entities", or another tool\'s layout that nerdist reads. The '
            f'first has the keys {quote_value(first_keys)[1:-1]}. Give each record "entities", a list like '
            f"[{ENTITY_EXAMPLE}], where the end is exclusive."
        )
    has_inclusive_end = any(annotated.has_inclusive_end for annotated in annotated_records)
    if has_inclusive_end or parser.warnings or any(sentence.warnings for sentence in sentences):
        warnings += end_offsets.check_end_offsets(annotated_records, sentences)
    attach_warnings(sentences, warnings + parser.warnings)
    return group_into_documents(sentences)


def parse_unlabelled(row: Record | str | MalformedRow, tokenizer: Tokenizer, file: str, line: int) -> list[Sentence]:
    """Returns the sentences of one row's content, without entities. Raises InvalidRecordError if it is invalid."""
    sentences = []
    for record in _split_record(dict(parse_record(row)), line):
        sentences.append(_parse_sentence(AnnotatedRecord(line, record), EntityParser(), tokenizer, file))
    return sentences


def _parse_rows(rows: Iterable[Row], file: str) -> tuple[list[tuple[int, Record]], list[str], list[LineWarning]]:
    """Returns (line, record) pairs, the original keys of the first row, and a warning for each null row."""
    records: list[tuple[int, Record]] = []
    first_keys = []
    warnings = []
    for line, row in rows:
        if row == "null":  # NER Annotator's placeholder for a skipped text
            warnings.append(LineWarning(ReadWarning.UNANNOTATED_TASK, line))
            continue
        try:
            record = parse_record(row)
            if not records:
                first_keys = list(record)
            for sentence_record in _split_record(record, line):
                records.append((line, sentence_record))
        except InvalidRecordError as error:
            raise NerdistError(f"{file}:{line}: {error}") from None
    if not records:
        raise NerdistError(f"{file}: holds no records.")
    return records, first_keys, warnings


def _split_record(record: Record, line: int) -> list[Record]:
    """Returns a record for each sentence or passage, with nerdist's key for a text."""
    if record.get("tokens") is not None and "text" not in record:
        return [record]
    dialects.normalize_content(record)
    return document_records.split_record(record, line)


def parse_record(row: Record | str | MalformedRow) -> Record:
    """Returns the record of a row's content. Raises InvalidRecordError unless it is an object or a spaCy pair."""
    if isinstance(row, MalformedRow):
        raise InvalidRecordError(row.message)
    value = _decode_json(row) if isinstance(row, str) else row
    if isinstance(value, dict):
        return value
    match value:
        case [str(text), dict(annotations)]:
            return {"text": text} | annotations
    raise InvalidRecordError(
        f'expected a record, which is an object with "tokens" or "text", but found {quote_value(value)}. Give one '
        "JSON object per line, or one list of objects."
    )


def _decode_json(text: str) -> Any:
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        raise InvalidRecordError(
            f"not valid JSON ({error.msg}: column {error.colno}). JSONL has one whole object per line."
        ) from None
    except ValueError:
        raise InvalidRecordError(LONG_NUMBER_MESSAGE) from None
    except RecursionError:
        raise InvalidRecordError(JSON_DEPTH_MESSAGE) from None
    if _SURROGATE_ESCAPE.search(text):
        check_record_strings(value)
    return value


def check_record_strings(value: Any) -> None:
    """Raises InvalidRecordError if a string in `value` cannot be encoded."""
    try:
        check_surrogates(to_json(value))
    except SurrogateError as error:
        raise InvalidRecordError(str(error)) from None


def _parse_sentence(annotated: AnnotatedRecord, parser: EntityParser, tokenizer: Tokenizer, file: str) -> Sentence:
    """Validates a record and its entities. The record loses `tokens` and `entities`, and becomes `Sentence.extra`."""
    line, record, entities, has_inclusive_end = annotated
    record.pop("entities", None)
    if entities is None:
        entities = []
    if not isinstance(entities, list):
        raise InvalidRecordError(f'"entities" must be a list like [{ENTITY_EXAMPLE}], not {quote_value(entities)}.')
    tokens = dialects.pop_tokens(record)
    text = record.get("text")
    if tokens is not None:
        if not _is_string_list(tokens):
            return _omit_null_tokens(annotated, tokens, parser, tokenizer, file)
        spans = parser.parse_token_spans(entities, tokens, line, text, has_inclusive_end) if entities else []
        if len(spans) > 1:
            spans = sort_unique_spans(spans)
        return Sentence(tokens, spans, file, line, extra=record)
    if not isinstance(text, str):
        raise InvalidRecordError(
            f'a record needs "tokens", a list of strings, or "text", a string. Found {quote_value(record)}. Name '
            "the key of a text with --text-column, or rename the key of the tokens."
        )
    passage = tokenizer(text, parser.parse_character_spans(entities, text, line))
    return replace(passage, file=file, line=line, extra=record)


def _omit_null_tokens(
    annotated: AnnotatedRecord, tokens: Any, parser: EntityParser, tokenizer: Tokenizer, file: str
) -> Sentence:
    """Parses a labelled record without its null tokens, which pandas makes of words such as "null" and "NA"."""
    if annotated.entities is None or not isinstance(tokens, list) or not set(map(type, tokens)) <= {str, NoneType}:
        raise InvalidRecordError(f'"tokens" must be a list of strings, not {quote_value(tokens)}.')
    annotated.record["tokens"] = [token or "" for token in tokens]
    sentence = _parse_sentence(annotated, parser, tokenizer, file)
    spans = reindex_spans(sentence.entities, (token is not None for token in tokens))
    return replace(
        sentence,
        tokens=[token for token in tokens if token is not None],
        entities=[span for span in spans if span.start < span.end],
        warnings=(ReadWarning.BLANK_TOKEN,) * tokens.count(None),
    )


def _is_string_list(value: Any) -> bool:
    try:
        "".join(value)  # several times faster than checking each type
    except TypeError:
        return False
    return isinstance(value, list)


def group_into_documents(sentences: Iterable[Sentence]) -> list[Document]:
    """Groups consecutive sentences by the `doc` key of their records."""
    return group_by_document_id((sentence.extra.get("doc"), sentence) for sentence in sentences)


def group_by_document_id(pairs: Iterable[tuple[Any, Sentence]]) -> list[Document]:
    """Groups consecutive (document ID, sentence) pairs by ID. Each sentence whose ID is None is a document."""
    documents = []
    for document_id, group in groupby(pairs, itemgetter(0)):
        if document_id is None:
            documents += [Document([sentence]) for _, sentence in group]
        else:
            documents.append(Document([sentence for _, sentence in group], str(document_id)))
    return documents


def iter_records(documents: Iterable[Document]) -> Iterator[Record]:
    """Yields the output record of each sentence."""
    for document in documents:
        for sentence in document.sentences:
            record: Record = {} if document.id is None else {"doc": document.id}
            if sentence.text is None:
                record["tokens"] = sentence.tokens
            else:
                record["text"] = sentence.text
            record |= sentence.extra
            record["entities"] = [_serialize_entity(sentence, span) for span in sentence.entities]
            yield record


def _serialize_entity(sentence: Sentence, span: Span) -> Record:
    """Returns an entity's output object. Only a predicted one has `score` and `text`."""
    start, end, text = sentence.locate_span(span)
    entity: Record = {"start": start, "end": end, "label": span.label}
    if span.score is not None:
        entity["score"] = float(span.score)
        entity["text"] = text
    return entity
