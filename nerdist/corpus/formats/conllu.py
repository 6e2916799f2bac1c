"""CoNLL-U's additions to the column format: rows that are not tokens, and tags inside `key=value` attributes."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise

from nerdist.corpus.formats.column_types import ColumnCounts
from nerdist.corpus.schemes import OUTSIDE_TAG, is_prefixed_tag

_RANGE = re.compile(r"(\d+)-\d+")
_EMPTY_NODE = re.compile(r"\d+\.\d+")
_ATTRIBUTE = re.compile(r"(?:^|\|)([\w:.]+)=([^|]*)")
_ATTRIBUTE_SEPARATOR = re.compile(r"[|=]")


def find_non_token_rows(indices: Sequence[str]) -> set[int]:
    """Returns the rows of multiword ranges, such as 2-3 before word 2, and of empty nodes, such as 5.1.

    Offsets and sentence-token pairs have the same shape, but do not occur beside the indices of words.
    """
    word_indices = set(filter(str.isdecimal, set(indices)))
    if not word_indices or word_indices.issuperset(indices):
        return set()
    rows = set()
    for row, (index, next_index) in enumerate(pairwise([*indices, ""])):
        range_match = _RANGE.fullmatch(index)
        is_range = range_match is not None and range_match[1] == next_index
        if is_range or _EMPTY_NODE.fullmatch(index):
            rows.add(row)
    return rows


def has_entity_tag(fields: Sequence[str]) -> bool:
    """Whether a field, or an attribute value in one, is a tag such as B-PER."""
    return any(is_prefixed_tag(part) for field in fields for part in _ATTRIBUTE_SEPARATOR.split(field))


def find_tag_keys(column: ColumnCounts) -> list[str]:
    """Returns the attribute keys whose values are tags, such as `name` in `SpaceAfter=No|name=B-PER`."""
    values_by_key: defaultdict[str, ColumnCounts] = defaultdict(Counter)
    for cell, count in column.items():
        if "=" in cell:
            for key, value in _ATTRIBUTE.findall(cell):
                values_by_key[key][value] += count
    keys = []
    for key, values in values_by_key.items():
        prefixed_count = sum(count for value, count in values.items() if is_prefixed_tag(value))
        is_mostly_tags = 2 * (prefixed_count + values[OUTSIDE_TAG]) > values.total()
        if is_mostly_tags and (prefixed_count or values.total() == column.total()):
            keys.append(key)
    return keys


def extract_tags(cells: Iterable[str], key: str) -> dict[str, str]:
    """Maps each of the distinct `cells` to its value for `key`.

    A cell without the key is O if the file never writes O. Otherwise it is returned unchanged, as an invalid tag.
    """
    values = {cell: dict(_ATTRIBUTE.findall(cell)).get(key) for cell in cells}
    has_explicit_outside = OUTSIDE_TAG in values.values()
    return {cell: value or (cell if has_explicit_outside else OUTSIDE_TAG) for cell, value in values.items()}
