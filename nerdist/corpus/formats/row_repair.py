"""In-place repairs of a column file's rows that differ in length, where the missing values are unambiguous."""

from collections import Counter

from nerdist.corpus.formats import column_types, leading_columns
from nerdist.corpus.schemes import OUTSIDE_TAG, is_prefixed_tag

_MAX_PADDED_COLUMN_COUNT = 64


def restore_blank_tokens(rows: list[list[str]], lines: list[str], column_count: int, token_column: int | None) -> None:
    """Inserts an empty token into each row that is short because its token is blank, so that its tags stay aligned.

    `lines` has the source line of each row. `token_column` is detected if it is None.
    """
    if token_column is None:
        token_column = leading_columns.find_token_column(_transpose_complete_rows(rows, column_count))
    for row, line in zip(rows, lines):
        if len(row) >= column_count:
            continue
        fields = line.split("\t" if "\t" in line else " ")
        is_blank = token_column < len(fields) - 1 and not fields[token_column].strip(" ")
        if is_blank and (len(fields) == column_count or column_types.has_only_tags(row[token_column:])):
            row.insert(token_column, "")


def pad_tag_columns(rows: list[list[str]], column_count: int) -> int:
    """Pads rows with O if they differ only in their number of trailing tags. Returns the resulting column count."""
    column_counts = [Counter(column) for column in _transpose_complete_rows(rows, column_count)]
    first_tag_column = column_count
    while first_tag_column > 1 and column_types.has_only_tags(column_counts[first_tag_column - 1]):
        first_tag_column -= 1
    tag_counts = column_counts[first_tag_column:]
    # After a chunk column, a missing tag is more likely an error than an omitted O.
    if not tag_counts or any(map(column_types.is_chunk_column, tag_counts)):
        return column_count
    if not all(_is_paddable(row, column_count, first_tag_column) for row in rows):
        return column_count
    padded_count = max(map(len, rows))
    if padded_count > _MAX_PADDED_COLUMN_COUNT:
        return column_count
    for row in rows:
        row += [OUTSIDE_TAG] * (padded_count - len(row))
    return padded_count


def _is_paddable(row: list[str], column_count: int, first_tag_column: int) -> bool:
    """Whether the row's tags start at `first_tag_column`, and nothing but tags follows."""
    if len(row) <= first_tag_column:
        return False
    is_shifted = len(row) != column_count and first_tag_column > 1 and is_prefixed_tag(row[first_tag_column - 1])
    return not is_shifted and column_types.has_only_tags(row[first_tag_column:])


def _transpose_complete_rows(rows: list[list[str]], column_count: int) -> list[tuple[str, ...]]:
    complete_rows = [row for row in rows if len(row) == column_count]
    return list(zip(*complete_rows))
