"""Sentence and document boundaries that a column marks, as opposed to blank lines and marker lines."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise

from nerdist.corpus.formats import column_header, leading_columns
from nerdist.corpus.formats.row_parsing import Block

Cells = Sequence[Sequence[str]]  # [column][row]

_SENTENCE_END_FLAG = re.compile(r"(^|\|)(EndOfSentence|PySBDSegment)(\||$)")


def split_blocks(blocks: list[Block], cells: Cells, column_names: Sequence[str], token_column: int) -> list[Block]:
    """Returns `blocks`, split where a column starts a sentence or a document."""
    document_column = column_header.find_column(column_names, column_header.DOCUMENT_NAME)
    sentence_column = column_header.find_column(column_names, column_header.SENTENCE_NAME)
    if sentence_column is not None:
        starts = leading_columns.find_changed_rows(cells[sentence_column])
    else:
        starts = _infer_sentence_starts(blocks, cells, token_column)
    if "misc" in column_names:
        starts |= _find_flagged_starts(cells, column_names.index("misc"), token_column)
    document_starts = []
    if document_column is not None:
        document_starts = sorted(leading_columns.find_changed_rows(cells[document_column]))
        starts.update(document_starts)
    if not starts:
        return blocks

    sentence_blocks = []
    for block in blocks:
        inner_starts = [row for row in range(block.start + 1, block.end) if row in starts]
        for start, end in pairwise([block.start, *inner_starts, block.end]):
            sentence_blocks.append(Block(start, end, block.document_number + bisect_right(document_starts, start)))
    return sentence_blocks


def _infer_sentence_starts(blocks: Sequence[Block], cells: Cells, token_column: int) -> set[int]:
    """Returns the boundaries of unnamed sentence IDs or token indices, if they add as many as blank lines give.

    Where blank lines give most boundaries, such a column more likely identifies something else, such as a speaker.
    """
    starts = leading_columns.find_sentence_starts(cells, token_column)
    starts.difference_update(block.start for block in blocks)
    document_numbers = {block.document_number for block in blocks}
    blank_line_boundary_count = len(blocks) - len(document_numbers)
    return starts if len(starts) >= blank_line_boundary_count else set()


def _find_flagged_starts(cells: Cells, flag_column: int, token_column: int) -> set[int]:
    """Returns the rows after HIPE's end-of-sentence flags. The flags are automatic, so none splits an entity."""
    end_values = set(filter(_SENTENCE_END_FLAG.search, set(cells[flag_column])))
    starts = [row for row, value in enumerate(cells[flag_column][:-1], 1) if value in end_values]
    other_columns = [*cells[:token_column], *cells[token_column + 1 :]]
    return {row for row in starts if not any(column[row].startswith("I-") for column in other_columns)}
