"""Validating entities, which have token or character offsets. An invalid one is omitted with a warning."""

import re
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

from nerdist.corpus.documents import Span
from nerdist.corpus.messages import InvalidRecordError, LineWarning, ReadWarning, quote_value

ENTITY_EXAMPLE = '{"start": 0, "end": 2, "label": "ORG"}'

_WORD = re.compile(r"\w+")


class MalformedEntity(NamedTuple):
    """An entity that a reader could not convert to `start`, `end` and `label`."""

    error: str
    warning: ReadWarning = ReadWarning.INVALID_ENTITY


DISCONTINUOUS_ENTITY = MalformedEntity("", ReadWarning.DISCONTINUOUS_SPAN)


class EntityParser:
    """Converts entities to spans, and collects a warning for each one that is invalid."""

    def __init__(self, file: str = "") -> None:
        self.warnings: list[LineWarning] = []
        self._file = file  # of the entities, if the text is in another one

    def parse_token_spans(
        self, entities: Iterable[Any], tokens: list[str], line: int, text: Any, has_inclusive_end: bool
    ) -> list[Span]:
        """Validates `entities` against `tokens`. The record's `text` is used only to explain a mismatch."""
        spans = []
        for entity in entities:
            try:
                span = _parse_span(entity, len(tokens), "tokens", has_inclusive_end)
                entity_text = entity.get("text")
                if entity_text and isinstance(entity_text, str):
                    self._compare_tokens(span, entity_text, tokens, text, line)
            except InvalidRecordError as error:
                self._omit_entity(entity, str(error), line)
            else:
                spans.append(span)
        return spans

    def parse_character_spans(self, entities: Iterable[Any], text: str, line: int) -> list[Span]:
        """Validates `entities` against `text`, and returns their spans in characters."""
        spans = []
        for entity in entities:
            try:
                span = _parse_span(entity, len(text), "characters", has_inclusive_end=False)
                self._compare_characters(span, entity.get("text"), text, line)
            except InvalidRecordError as error:
                self._omit_entity(entity, str(error), line)
            else:
                spans.append(span)
        return spans

    def _compare_tokens(self, span: Span, entity_text: str, tokens: list[str], text: Any, line: int) -> None:
        covered_text = " ".join(tokens[span.start : span.end])
        if _normalize_text(entity_text) == _normalize_text(covered_text):
            return
        remedy = 'Correct the offsets or the entity\'s "text".'
        if isinstance(text, str) and text[span.start : span.end] == entity_text:
            remedy = 'These offsets count characters: remove "tokens" to apply them to "text".'
        error = (
            f"tokens {span.start} to {span.end} are {quote_value(covered_text)}, not {quote_value(entity_text)}. In a "
            f'record with "tokens", offsets count tokens from 0, and the end is exclusive. {remedy}'
        )
        self._resolve_mismatch(covered_text, entity_text, error, line)

    def _compare_characters(self, span: Span, entity_text: Any, text: str, line: int) -> None:
        covered_text = text[span.start : span.end]
        expected_text = entity_text if entity_text and isinstance(entity_text, str) else ""
        if not covered_text.isspace() and (not expected_text or expected_text.split() == covered_text.split()):
            return
        expected = quote_value(expected_text) if expected_text else "an entity"
        error = (
            f"characters {span.start} to {span.end} are {quote_value(covered_text)}, not {expected}. Offsets count "
            "characters from 0, and the end is exclusive."
        )
        self._resolve_mismatch(covered_text, expected_text, error, line)

    def _resolve_mismatch(self, covered_text: str, entity_text: str, error: str, line: int) -> None:
        """Accepts the offsets with a warning if they cover only words of the entity's text, and otherwise raises."""
        covered_words = set(_WORD.findall(covered_text.casefold()))
        if not covered_words or not covered_words.issubset(_WORD.findall(entity_text.casefold())):
            raise InvalidRecordError(error)
        self.warnings.append(LineWarning(ReadWarning.MISMATCHED_TEXT, line, error, self._file))

    def _omit_entity(self, entity: Any, error: str, line: int) -> None:
        malformed = entity if isinstance(entity, MalformedEntity) else MalformedEntity(error)
        self.warnings.append(LineWarning(malformed.warning, line, malformed.error, self._file))


def has_offsets(entity: Any) -> bool:
    """Whether `entity` is an object whose `start` and `end` are integers."""
    return isinstance(entity, dict) and type(entity.get("start")) is type(entity.get("end")) is int


def _parse_span(entity: Any, record_length: int, unit: str, has_inclusive_end: bool) -> Span:
    """Validates the types and the range of an entity's fields. `unit` names what the offsets count."""
    fields = entity if isinstance(entity, dict) else {}  # a mapping pattern is several times slower
    start = fields.get("start")
    end = fields.get("end")
    label = fields.get("label")
    score = fields.get("score")
    if not (type(start) is int and type(end) is int and isinstance(label, str) and label.strip()):
        raise InvalidRecordError(f"an entity must look like {ENTITY_EXAMPLE}, not {quote_value(entity)}.")
    exclusive_end = end + has_inclusive_end
    if not 0 <= start < exclusive_end <= record_length:
        raise InvalidRecordError(
            f"the {quote_value(label)} entity from {start} to {end} is empty or outside the record's {record_length} "
            f"{unit}. Offsets count {unit} from 0, and the end is {'inclusive' if has_inclusive_end else 'exclusive'}."
        )
    if score is not None and (type(score) not in (int, float) or abs(score) > sys.float_info.max):
        raise InvalidRecordError(f'"score" must be a number, not {quote_value(score)}.')
    return Span(start, exclusive_end, label.strip(), score)


def _normalize_text(text: str) -> str:
    """Removes the differences that tokenization commonly introduces: white space and case."""
    return "".join(text.split()).casefold()
