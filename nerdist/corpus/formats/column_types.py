"""Inferring a column's type from its values: entity tags, chunk tags, parts of speech or indices."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from nerdist.corpus.formats.tag_notation import OUTSIDE_ALIASES
from nerdist.corpus.schemes import OUTSIDE_TAG, TAG_PREFIXES, Tag, create_tag, is_prefixed_tag

ColumnCounts = Counter[str]  # how often each value occurs in a column
TagsByValue = dict[str, Tag | None]  # None is the outside tag

# The phrase types of the English and German CoNLL corpora.
CHUNK_LABELS = frozenset(
    {"NP", "VP", "PP", "ADJP", "ADVP", "SBAR", "PRT", "CONJP", "INTJ", "LST", "UCP", "NC", "VC", "PC"}
)
UNTYPED_LABEL = "ENTITY"

# Unprefixed labels differ from parts of speech only by the frequency of O among them.
_MIN_TAG_FRACTION = 0.2
_PLACEHOLDERS = frozenset({"_", "-", "0", "o", ""})
# Includes malformed tags, so that they are reported and not classified as another column type.
_TAG_LIKE = re.compile(r"^[BIMESLUbi][-_\u2010-\u2015]|[-_][BI]$|^[BI]$")
_INDEX = re.compile(r"\d+([-.]\d+)?")
_ATTRIBUTE_OR_STACK = re.compile(r"[=|]")


def is_tag_like(value: str) -> bool:
    return value == OUTSIDE_TAG or _TAG_LIKE.search(value) is not None


def is_tag_column(column: ColumnCounts) -> bool:
    value_count = sum(count for value, count in column.items() if value not in OUTSIDE_ALIASES)
    tag_count = sum(count for value, count in column.items() if is_tag_like(value))
    return tag_count > 0 and tag_count >= _MIN_TAG_FRACTION * value_count


def has_only_tags(values: Iterable[str]) -> bool:
    return all(map(is_tag_like, values))


def has_only_outside_tags(column: ColumnCounts) -> bool:
    return column.keys() == {OUTSIDE_TAG}


def is_chunk_column(column: ColumnCounts) -> bool:
    chunk_count = sum(count for value, count in column.items() if is_prefixed_tag(value) and value[2:] in CHUNK_LABELS)
    return 2 * chunk_count > column.total() - column[OUTSIDE_TAG]


def is_pos_column(column: ColumnCounts) -> bool:
    uppercase_count = sum(count for value, count in column.items() if value.isupper())
    is_small_tag_set = 4 * len(column) <= column.total() and not any(value[:1].islower() for value in column)
    return 2 * uppercase_count >= column.total() or is_small_tag_set


def is_index_column(column: Iterable[str]) -> bool:
    return all(_INDEX.fullmatch(value) for value in column)


def find_entity_columns(columns: Sequence[ColumnCounts], *, token_column: int) -> list[int]:
    """Returns the indices of the columns that hold entities. Chunk columns count only if there are no others."""
    tag_indices = [index for index, column in enumerate(columns) if index != token_column and is_tag_column(column)]
    entity_indices = [index for index in tag_indices if not is_chunk_column(columns[index])] or tag_indices
    # An unrecognized column after a chunk column may be a malformed entity column.
    lacks_entity_tags = all(
        is_chunk_column(columns[index]) or has_only_outside_tags(columns[index]) for index in entity_indices
    )
    has_trailing_column = (
        any(index > token_column for index in entity_indices) and len(columns) - 1 not in entity_indices
    )
    return [] if lacks_entity_tags and has_trailing_column else entity_indices


def parse_tags(columns: Sequence[ColumnCounts]) -> TagsByValue:
    """Maps each well-formed value of `columns` to its tag. Malformed values are omitted."""
    values = set[str]().union(*columns) - {OUTSIDE_TAG}
    prefixed_values = [value for value in values if is_prefixed_tag(value)]
    tags: TagsByValue
    if prefixed_values:
        tags = {value: create_tag(value[0], value[2:]) for value in prefixed_values}
    elif values & {"B", "I"}:
        tags = {value: create_tag(value, UNTYPED_LABEL) for value in values & TAG_PREFIXES}
    else:
        labels = (value for value in values - _PLACEHOLDERS if not _ATTRIBUTE_OR_STACK.search(value))
        tags = {label: Tag(label) for label in labels if not is_tag_like(label)}
    tags[OUTSIDE_TAG] = None
    return tags
