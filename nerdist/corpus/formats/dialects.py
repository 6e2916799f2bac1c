"""Finding the tokens, the text and the entities in a file's records, in nerdist's layout or in another tool's."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from nerdist.corpus.formats import entity_shapes, hugging_face, label_studio, offset_units, prodigy
from nerdist.corpus.messages import InvalidRecordError, LineWarning, ReadWarning, UnannotatedFileError
from nerdist.errors import NerdistError

type Record = dict[str, Any]
type Converter = Callable[[Any, Record], Any]  # (value, record) -> entities, which are not validated yet


class Shape(NamedTuple):
    """A way to write all entities of a record as one value."""

    matches: Callable[[Any], bool]
    create_converter: Callable[[list[Any]], Converter]  # from the values of a whole file


def _convert_list(value: Any, _: Record) -> Any:
    return list(map(entity_shapes.convert_entity, value)) if isinstance(value, list) else value


def _convert_mention_index(value: Any, _: Record) -> Any:
    return entity_shapes.convert_mention_index(value)


_LIST = Shape(entity_shapes.has_entities, lambda _: _convert_list)
_DOCCANO_LIST = _LIST._replace(matches=lambda value: "start_offset" in _get_first_entity(value))
_INCLUSIVE_LIST = _LIST._replace(matches=entity_shapes.has_single_token_range)
_INDEX_LIST = _LIST._replace(matches=lambda value: "index" in _get_first_entity(value))
_TAGS = Shape(hugging_face.has_tags, hugging_face.create_tag_converter)
_MENTION_INDEX = Shape(entity_shapes.has_mention_index, lambda _: _convert_mention_index)


class Dialect(NamedTuple):
    """The keys and conventions of one tool's records."""

    content_key: str  # "text" if offsets count characters, and otherwise the key of the tokens
    entities_key: str
    shape: Shape = _LIST
    has_inclusive_end: bool = False
    prefers_utf16: bool = False  # where the offsets fit code points and UTF-16 code units equally well
    document_key: str = "doc"

    def get_value(self, record: Record) -> Any:
        """Returns what the record holds in place of entities, or None if it lacks one of the dialect's keys."""
        has_tokens = record.get("tokens") is not None
        content_type = str if self.content_key == "text" else list
        if has_tokens != (self.content_key == "tokens") or not isinstance(record.get(self.content_key), content_type):
            return None
        value = record.get(self.entities_key)
        return None if value == "" else value  # an empty cell


_NATIVE_DIALECT = Dialect("text", "entities")
# In order of precedence.
_DIALECTS = (
    Dialect("tokens", "entities"),  # SpERT, PIQN
    Dialect("tokens", "entity_mentions", document_key="doc_id"),  # CNN-NER, OneIE
    Dialect("sentence", "ner", _INDEX_LIST),  # W2NER
    Dialect("tokenized_text", "ner", has_inclusive_end=True),  # GLiNER, and each sentence of DyGIE
    *(Dialect("tokens", key, _TAGS) for key in hugging_face.TAG_KEYS),
    Dialect("tokens", "ner", _INCLUSIVE_LIST, has_inclusive_end=True),  # no tool's layout, so it needs evidence
    Dialect("text", "entities", _DOCCANO_LIST, prefers_utf16=True),  # doccano with relations
    _NATIVE_DIALECT,  # also spaCy 2, NER Annotator
    Dialect("text", "spans"),  # Prodigy
    Dialect("text", "ents"),  # spaCy's Doc.to_json
    *(Dialect("text", key, prefers_utf16=True) for key in ("label", "labels", "annotations")),  # doccano
    Dialect("text", "label", _MENTION_INDEX),  # CLUENER
)
_TOKEN_KEYS = [dialect.content_key for dialect in _DIALECTS if dialect.content_key not in ("tokens", "text")]


class AnnotatedRecord(NamedTuple):
    """A record and its entities, which are not validated yet, and are None if no dialect has any."""

    line: int
    record: Record
    entities: Any = None
    has_inclusive_end: bool = False


def normalize_content(record: Record) -> None:
    """Sets `text` in a record that has it under another tool's key, and removes Prodigy's token objects."""
    tokens = record.get("tokens")
    if tokens is not None:
        if prodigy.has_token_objects(record):
            del record["tokens"]
    elif "text" not in record:
        text = label_studio.get_task_text(record)
        if text is not None:
            record["text"] = text
        elif isinstance(record.get("data"), str):  # doccano 1.4 to 1.6
            record["text"] = record.pop("data")


def pop_tokens(record: Record) -> Any:
    """Removes and returns the tokens, or None. Another tool's key counts only in a record without `text`."""
    tokens = record.pop("tokens", None)
    if tokens is None and "text" not in record:
        return next((record.pop(key) for key in _TOKEN_KEYS if isinstance(record.get(key), list)), None)
    return tokens


def extract_entities(
    records: Sequence[tuple[int, Record]], file: str
) -> tuple[list[AnnotatedRecord], list[LineWarning]]:
    """Returns the annotated records of (line, record) pairs, and warnings about the excluded or converted ones."""
    foreign_records = {index: record for index, (_, record) in enumerate(records) if not _has_native_entities(record)}
    for index, record in foreign_records.items():
        with _locate_errors(file, records[index][0]):
            label_studio.decode_region_cells(record)
    label_studio.select_text_field(list(foreign_records.values()))
    excluded = label_studio.find_excluded_records(foreign_records) | prodigy.find_excluded_records(foreign_records)
    warnings = [LineWarning(warning, records[index][0]) for index, warning in sorted(excluded.items())]
    converters = _find_dialects(list(foreign_records.values()))

    annotated: list[AnnotatedRecord] = []
    passages = {}
    for index, (line, record) in enumerate(records):
        if index not in foreign_records:
            annotated.append(AnnotatedRecord(line, record, record["entities"]))
        elif index not in excluded:
            superseded_count = label_studio.count_superseded_annotations(record)
            warnings += [LineWarning(ReadWarning.SUPERSEDED_ANNOTATION, line)] * superseded_count
            with _locate_errors(file, line):
                dialect, entities = _pop_foreign_entities(record, converters)
            if record.get("tokens") is None:
                passages[len(annotated)] = offset_units.Passage(record.get("text"), entities, dialect.prefers_utf16)
            annotated.append(AnnotatedRecord(line, record, entities, dialect.has_inclusive_end))
    if not annotated:
        message = f"{file}:{records[0][0]}: no task has an annotation, so the entities are unknown."
        raise UnannotatedFileError(message, [warning._replace(file=file) for warning in warnings])

    for index, entities in offset_units.convert_to_code_points(passages).items():
        annotated[index] = annotated[index]._replace(entities=entities)
        warnings.append(LineWarning(ReadWarning.CONVERTED_OFFSETS, annotated[index].line))
    return annotated, warnings


@contextmanager
def _locate_errors(file: str, line: int) -> Iterator[None]:
    try:
        yield
    except InvalidRecordError as error:
        raise NerdistError(f"{file}:{line}: {error}") from None


def _get_first_entity(entities: Any) -> dict[str, Any]:
    """Returns an empty dict unless `entities` is a list that starts with an object."""
    return entities[0] if isinstance(entities, list) and entities and isinstance(entities[0], dict) else {}


def _has_native_entities(record: Record) -> bool:
    """Whether `entities` has nerdist's layout.

    It takes precedence over other keys, as predictions are written beside the gold labels of other tools.
    """
    entities = record.get("entities")
    if not isinstance(entities, list):
        return False
    return not entities or (isinstance(entities[0], dict) and "label" in entities[0] and "start" in entities[0])


def _find_dialects(records: Sequence[Record]) -> dict[Dialect, Converter]:
    """Returns the dialects whose shape some record has. A key alone does not decide, as `tags` may hold topics."""
    converters = {}
    empty_converters = {}  # for a file without any entity
    for dialect in _DIALECTS:
        values = [dialect.get_value(record) for record in records if dialect.entities_key in record]
        if any(map(dialect.shape.matches, values)):
            converters[dialect] = dialect.shape.create_converter(values)
        elif [] in values and not any(values):
            empty_converters[dialect] = dialect.shape.create_converter(values)
    return converters or empty_converters


def _pop_foreign_entities(record: Record, converters: Mapping[Dialect, Converter]) -> tuple[Dialect, Any]:
    """Returns the dialect that fits `record`, and its entities. The record gets nerdist's keys for the rest."""
    regions = label_studio.pop_entities(record)
    candidates = [dialect for dialect in converters if dialect.get_value(record) is not None]
    if regions is not None or not candidates:
        return _NATIVE_DIALECT, record.get("entities") if regions is None else regions
    dialect = max(candidates, key=lambda candidate: candidate.shape.matches(record[candidate.entities_key]))
    if dialect.content_key != "text":
        record["tokens"] = record.pop(dialect.content_key)
    if dialect.document_key in record:
        record.setdefault("doc", record[dialect.document_key])
    return dialect, converters[dialect](record.pop(dialect.entities_key), record)
