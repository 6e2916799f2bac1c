"""The columns before the token in a column file: indices, offsets, sentence or document IDs, and tags."""

import re
from collections.abc import Sequence
from itertools import accumulate, compress, count, pairwise
from operator import eq, ne

from nerdist.corpus.formats import column_types
from nerdist.corpus.formats.tag_notation import OUTSIDE_ALIASES

_SAMPLE_ROW_COUNT = 1000
_MIN_ID_ROW_COUNT = 4
_DIGITS = re.compile(r"\d+")


def find_token_column(cells: Sequence[Sequence[str]]) -> int:
    """Returns the index of the first column that holds neither indices, IDs nor tags. `cells` is [column][row]."""
    index_columns = []
    id_columns = []
    for index, column in enumerate(cells):
        sample = column[:_SAMPLE_ROW_COUNT]
        if _is_tag_column(sample) and (index > 0 or len(sample) > 1):  # a single first cell such as "I" is a word
            continue
        if _is_index_column(column):
            index_columns.append(index)
        elif _is_id_column(sample):
            id_columns.append(index)
        else:
            return index
    # The tokens themselves look like IDs, numbers or tags.
    if id_columns:
        return id_columns[0]
    return 1 if index_columns[:2] == [0, 1] else 0


def find_sentence_starts(cells: Sequence[Sequence[str]], token_column: int) -> set[int]:
    """Returns the rows at which a sentence ID changes or a token index restarts."""
    leading_cells = [values for values in cells[:token_column] if not _is_tag_column(values[:_SAMPLE_ROW_COUNT])]
    trailing_cells = list(filter(_is_sentence_number_column, cells[token_column + 1 :]))
    starts: set[int] = set()
    for values in leading_cells + trailing_cells:
        if _is_repeating(values) or "" in values:
            starts.update(find_changed_rows(values))
        elif values[0] in ("0", "1"):
            starts.update(row for row, value in enumerate(values) if value == values[0])
    return starts


def find_changed_rows(ids: Sequence[str]) -> set[int]:
    """Returns the rows whose ID differs from the previous one. An empty cell continues the previous ID."""
    if "" in ids:
        ids = list(accumulate(ids, _fill_empty_id))
    return set(compress(count(1), map(ne, ids, ids[1:])))


def _fill_empty_id(previous_id: str, value: str) -> str:
    return value or previous_id


def is_identifier_column(values: Sequence[str]) -> bool:
    """Whether a column holds indices or IDs. `find_token_column` selects one only if there is no alternative."""
    return _is_index_column(values) or _is_id_column(values[:_SAMPLE_ROW_COUNT])


def _is_index_column(values: Sequence[str]) -> bool:
    return column_types.is_index_column(values[:_SAMPLE_ROW_COUNT]) and column_types.is_index_column(set(values))


def _is_tag_column(values: Sequence[str]) -> bool:
    tag_count = sum(map(column_types.is_tag_like, values))
    alias_count = sum(map(OUTSIDE_ALIASES.__contains__, values))
    return 2 * tag_count > len(values) - alias_count


def _is_id_column(values: Sequence[str]) -> bool:
    """Whether the values repeat from row to row, as a file name does, or differ only in digits, as in "s1_w2"."""
    if len(values) < _MIN_ID_ROW_COUNT or values[0] == "_":  # CoNLL-U writes _ for a withheld token
        return False
    return _is_repeating(values) or len({_DIGITS.sub("0", value) for value in values if value}) == 1


def _is_sentence_number_column(values: Sequence[str]) -> bool:
    """Whether the values are repeating integers that never decrease. After the token, other values are features."""
    if not (all(map(str.isdecimal, values)) and _is_repeating(values)):
        return False
    return all((len(previous), previous) <= (len(value), value) for previous, value in pairwise(values))


def _is_repeating(values: Sequence[str]) -> bool:
    repeat_count = sum(map(eq, values, values[1:]))
    return 2 * repeat_count > len(values) - 1
