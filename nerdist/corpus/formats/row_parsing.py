"""Separating a column file's token rows from its comments and document markers."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from nerdist.corpus.formats import column_types
from nerdist.corpus.formats.column_types import ColumnCounts

DOCSTART = "-DOCSTART-"
DOCSTART_PATTERN = re.compile(r"(?i:[-<]+doc[-_]?start[->]*|doc[-_]?start-+)|DOCSTART")

_NEW_DOCUMENT_COMMENT = re.compile(r"# newdoc( id\b[^\t]*)?|# (\w+:)?document_id *=[^\t]*\t*")


class Block(NamedTuple):
    """The row range of one sentence. `document_number` counts the document markers before it."""

    start: int
    end: int
    document_number: int


@dataclass(frozen=True)
class ParsedRows:
    """The token rows of a column file. They may still differ in length."""

    rows: list[list[str]]
    line_numbers: list[int]  # of each row, from 1
    blocks: list[Block]
    has_documents: bool
    column_count: int  # the most common row length
    ends_in_tags: bool  # whether the last column holds tags


def parse_rows(lines: list[str], all_rows: list[list[str]]) -> ParsedRows:
    """Groups the token rows into blocks at blank lines and document markers. `all_rows` has the fields of each line."""
    first_fields = {row[0] for row in all_rows if row}
    markers = set(filter(DOCSTART_PATTERN.fullmatch, first_fields))
    column_count, last_column = _infer_layout([row for row in all_rows if row and row[0] not in markers])
    ends_in_tags = column_types.is_tag_column(last_column)

    rows: list[list[str]] = []
    line_numbers: list[int] = []
    blocks: list[Block] = []
    block_start = 0
    marker_count = 0
    all_rows.append([])  # closes the last block
    for line_number, row in enumerate(all_rows, start=1):
        is_marker = bool(row) and row[0] in markers
        if row and row[0][:1] == "#":
            is_marker = _NEW_DOCUMENT_COMMENT.fullmatch(lines[line_number - 1]) is not None
            may_be_token = len(rows) > block_start or not ends_in_tags or row[-1] in last_column
            if not is_marker and _is_comment(row, column_count, may_be_token=may_be_token):
                continue
        if row and not is_marker:
            rows.append(row)
            line_numbers.append(line_number)
            continue
        if len(rows) > block_start:
            blocks.append(Block(block_start, len(rows), marker_count))
            block_start = len(rows)
        marker_count += is_marker
    return ParsedRows(
        rows, line_numbers, blocks, has_documents=marker_count > 0, column_count=column_count, ends_in_tags=ends_in_tags
    )


def _infer_layout(rows: list[list[str]]) -> tuple[int, ColumnCounts]:
    """Returns the most common row length, and the value counts of the last column in the rows of that length.

    Only rows that cannot be comments are counted.
    """
    token_rows = (
        [row for row in rows if row[0][:1] != "#"]
        or [row for row in rows if column_types.is_tag_like(row[-1]) and len(row) > 1]
        or [row for row in rows if len(row) == 1]
    )
    if not token_rows:
        return 0, Counter()
    [(column_count, _)] = Counter(map(len, token_rows)).most_common(1)
    if column_count == 1:
        return 1, Counter()
    return column_count, Counter([row[-1] for row in token_rows if len(row) == column_count])


def _is_comment(row: list[str], column_count: int, *, may_be_token: bool) -> bool:
    """Whether a row that starts with # is a comment, and not the token # or a hashtag."""
    ends_in_tag = column_types.is_tag_like(row[-1])
    if len(row) == column_count and (ends_in_tag or (may_be_token and "=" not in row[1:])):
        return False
    is_hashtag = row[0].strip("#") != "" and "=" not in row[0] and " " not in row[0]
    return not is_hashtag or (len(row) not in (1, column_count) and not ends_in_tag)
