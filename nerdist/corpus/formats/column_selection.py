"""Selecting and validating the tag columns of a table.

Column numbers count from 1, as in --tag-columns and in messages. Column indices count from 0.
"""

from collections.abc import Sequence
from itertools import combinations

from nerdist.corpus.documents import Span
from nerdist.corpus.formats import column_types
from nerdist.corpus.formats.table import Table
from nerdist.corpus.formats.tag_columns import TagLayer
from nerdist.corpus.messages import LineWarning
from nerdist.corpus.schemes import decode_tags


def resolve_column_numbers(table: Table, column_numbers: Sequence[int]) -> list[int]:
    """Validates the user's column numbers, and returns their indices without duplicates."""
    token_number = table.token_column + 1
    for number in column_numbers:
        if number == token_number or not 1 <= number <= table.width:
            raise table.create_error(
                f"column {number} cannot hold tags. Columns count from 1, the token is column {token_number} and the "
                f"last is {table.width}: {table.quote_first_row()}. If the token is in another column, give it with "
                "--token-column."
            )
    return [number - 1 for number in dict.fromkeys(column_numbers)]


def detect_entity_columns(table: Table, *, has_only_entity_columns: bool, has_token_option: bool) -> list[int]:
    """Returns the indices of the entity columns. Raises if there are none."""
    if has_only_entity_columns:
        column_indices = list(range(1, table.width))
    elif not has_token_option and column_types.has_only_tags(table.column_counts[table.token_column]):
        raise table.create_error(
            f"expected a token, but found only tags: {table.quote_first_row()}. Give its column with --token-column."
        )
    else:
        column_indices = column_types.find_entity_columns(table.column_counts, token_column=table.token_column)
    if not column_indices:
        other_indices = [index for index in range(table.width) if index != table.token_column]
        raise table.create_error(
            f"found no column of entity tags such as B-PER, with O as the outside tag: {table.quote_first_row()}. "
            f"If there is one, give its number with --tag-columns.{table.describe_columns(other_indices)} "
            "Give another outside tag with --outside-tag."
        )
    return column_indices


def detect_conlleval_columns(table: Table) -> list[int]:
    """Returns the indices of those of the last two columns that may hold gold or predicted tags."""
    last_indices = range(table.token_column + 1, table.width)[-2:]
    column_indices = [index for index in last_indices if column_types.is_tag_column(table.column_counts[index])]
    columns = [table.column_counts[index] for index in column_indices]
    chunk_flags = {
        column_types.is_chunk_column(column) for column in columns if not column_types.has_only_outside_tags(column)
    }
    mixes_chunks_and_entities = len(chunk_flags) > 1  # as CoNLL-2003 does
    return [] if mixes_chunks_and_entities else column_indices


def check_duplicate_tag_columns(table: Table, layers: Sequence[TagLayer]) -> None:
    """Raises if two columns differ, but have over a tenth of their entities in common.

    Nesting levels have no entity in common, so such columns are two annotations, such as gold and predicted.
    """
    spans_by_column: dict[int, set[Span]] = {layer.column_index: set() for layer in layers}
    if len(spans_by_column) < 2:
        return
    for layer in layers:
        spans_by_column[layer.column_index].update(decode_tags(layer.tags))
    for left_index, right_index in combinations(spans_by_column, 2):
        left_spans = spans_by_column[left_index]
        right_spans = spans_by_column[right_index]
        if left_spans != right_spans and 10 * len(left_spans & right_spans) > len(left_spans | right_spans):
            raise table.create_error(
                "two columns hold many of the same entities, so they may be gold and predicted ones. Choose with "
                f"--tag-columns, and name both to read both.{table.describe_columns([left_index, right_index])}"
            )


def describe_selection(table: Table, column_indices: Sequence[int]) -> list[LineWarning]:
    """Returns a warning that names the selected columns, unless the token is first and the tags are last."""
    if table.token_column == 0 and list(column_indices) == list(range(table.width - len(column_indices), table.width)):
        return []
    numbers = ",".join(str(index + 1) for index in column_indices)
    description = f"files read as with --token-column {table.token_column + 1} --tag-columns {numbers}"
    return [LineWarning(description, table.line_numbers[0])]
