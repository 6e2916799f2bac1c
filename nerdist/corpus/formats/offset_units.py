"""Converting the offsets of other tools to code points.

JavaScript counts UTF-16 code units, and the DOM normalises CRLF to LF. Annotations that a script imported count code
points. An export does not state its unit, so the unit is inferred from how well the offsets fit word boundaries.
"""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from nerdist.corpus.formats.entities import has_offsets
from nerdist.corpus.markup import SPACED_WORD_CHARACTER

_UNIT_DEPENDENT = re.compile("[\U00010000-\U0010ffff]|\r\n")
_SPACED_WORD_CHARACTERS = re.compile(SPACED_WORD_CHARACTER * 2)
_TEXT_MISMATCH_PENALTY = 10
_INVALID_RANGE_PENALTY = 1000


class _Unit(NamedTuple):
    """The lengths that a convention gives to a character above U+FFFF and to CRLF."""

    astral_length: int
    crlf_length: int


_CODE_POINTS = _Unit(1, 2)
_UNITS = (_Unit(2, 2), _CODE_POINTS, _Unit(2, 1), _Unit(1, 1))  # in order of precedence


class Passage(NamedTuple):
    """A record's text and entities, which are not validated yet."""

    text: Any
    entities: Any
    prefers_utf16: bool


def convert_to_code_points(passages: Mapping[int, Passage]) -> dict[int, list[Any]]:
    """Takes a file's passages, and returns the entities of those whose offsets are not code points.

    Each passage gets the unit that fits it best. Ties go to the unit that fits the whole file best.
    """
    candidates = {}
    for index, (text, entities, _) in passages.items():
        if isinstance(text, str) and isinstance(entities, list) and _UNIT_DEPENDENT.search(text):
            candidates[index] = {unit: _convert_entities(text, entities, unit) for unit in _UNITS}

    penalties: dict[tuple[int, _Unit], int] = {}
    file_penalties = Counter[_Unit]()
    for index, entities_by_unit in candidates.items():
        text = passages[index].text
        for unit, entities in entities_by_unit.items():
            penalties[index, unit] = sum(_compute_penalty(text, entity) for entity in filter(has_offsets, entities))
            file_penalties[unit] += penalties[index, unit]

    converted = {}
    for index, entities_by_unit in candidates.items():
        units = _UNITS if passages[index].prefers_utf16 else (_CODE_POINTS, *_UNITS)
        best_unit = min(units, key=lambda unit: (penalties[index, unit], file_penalties[unit]))
        if entities_by_unit[best_unit] != passages[index].entities:
            converted[index] = entities_by_unit[best_unit]
    return converted


def _convert_entities(text: str, entities: list[Any], unit: _Unit) -> list[Any]:
    """Converts offsets from `unit` to code points. An offset inside a surrogate pair becomes -1."""
    starts = []  # the offset in `unit` of each unit-dependent sequence
    shifts = [0]  # the total shift after each of them
    pair_middles = set()
    for match in _UNIT_DEPENDENT.finditer(text):
        start = match.start() + shifts[-1]
        shift = unit.crlf_length - 2 if match[0] == "\r\n" else unit.astral_length - 1
        if shift > 0:
            pair_middles.add(start + 1)
        starts.append(start)
        shifts.append(shifts[-1] + shift)

    def convert_offset(offset: int) -> int:
        return -1 if offset in pair_middles else offset - shifts[bisect_left(starts, offset)]

    def convert_entity(entity: dict[str, Any]) -> dict[str, Any]:
        return entity | {"start": convert_offset(entity["start"]), "end": convert_offset(entity["end"])}

    return [convert_entity(entity) if has_offsets(entity) else entity for entity in entities]


def _compute_penalty(text: str, entity: dict[str, Any]) -> int:
    """Counts the edges of an entity that split a word or include white space. The entity's own text weighs more."""
    start = entity["start"]
    end = entity["end"]
    if not 0 <= start < end <= len(text):
        return _INVALID_RANGE_PENALTY
    split_word_count = sum(_SPACED_WORD_CHARACTERS.match(text, edge - 1) is not None for edge in (start, end) if edge)
    mismatch_penalty = _TEXT_MISMATCH_PENALTY if entity.get("text") not in (None, text[start:end]) else 0
    return split_word_count + text[start].isspace() + text[end - 1].isspace() + mismatch_penalty
