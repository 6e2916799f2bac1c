"""Parsing the tag columns of a table."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from nerdist.corpus.formats import column_types, tag_notation
from nerdist.corpus.formats.table import Table
from nerdist.corpus.messages import LineWarning, ReadWarning, quote_value
from nerdist.corpus.schemes import OUTSIDE_TAG, Tag, split_tag_stack, unstack_tags


class TagLayer(NamedTuple):
    """The parsed tags of one column, or of one level of a column of stacked tags."""

    column_index: int
    tags: list[Tag | None]  # of each row
    requires_start_tag: bool


def parse_layers(table: Table, column_indices: Sequence[int]) -> tuple[list[TagLayer], list[LineWarning]]:
    """Returns the layers of the columns at `column_indices`, and warnings about converted and malformed tags."""
    warnings = []
    stacks: dict[str, list[str]] = {}  # the tags in each distinct value
    for index in column_indices:
        if replacements := tag_notation.normalize_tags(table.column_counts[index]):
            warnings += _describe_replacements(table, index, replacements)
            table = table.with_replacements(index, replacements)
        stacks |= {value: split_tag_stack(value) for value in table.column_counts[index]}
    tags = column_types.parse_tags([Counter(name for stack in stacks.values() for name in stack)])

    layers = []
    for index in column_indices:
        column = table.column_counts[index]
        malformed_values = {value for value in column if not all(name in tags for name in stacks[value])}
        warnings += _report_malformed_tags(table, index, malformed_values)
        _check_outside_tag(table, index)
        tag_stacks = {value: list(map(tags.get, stacks[value])) for value in column}
        if max(map(len, tag_stacks.values())) > 1:
            layer_tags = unstack_tags([tag_stacks[value] for value in table.cells[index]])
        else:
            layer_tags = [list(map(tags.get, table.cells[index]))]
        requires_start_tag = _requires_start_tag(column, tag_stacks)
        layers += [TagLayer(index, row_tags, requires_start_tag) for row_tags in layer_tags]
    return layers, warnings


def _describe_replacements(table: Table, index: int, replacements: Mapping[str, str]) -> list[LineWarning]:
    """Returns a warning for each inferred outside tag, and one for the notation of the other tags."""
    first_rows: dict[str, int] = {}
    for row, value in enumerate(table.cells[index]):
        if value in replacements:
            if replacements[value] == OUTSIDE_TAG:
                description = f"columns in which {quote_value(value)} is read as the outside tag"
            else:
                description = ReadWarning.CONVERTED_TAGS
            first_rows.setdefault(description, row)
    return [LineWarning(description, table.line_numbers[row]) for description, row in first_rows.items()]


def _report_malformed_tags(table: Table, index: int, malformed_values: Collection[str]) -> list[LineWarning]:
    """Returns a warning for each malformed tag, which is read as O. Raises if they are most of the entity tags."""
    if not malformed_values:
        return []
    errors = {
        value: f"{quote_value(value)} in column {index + 1} is not a tag such as O, B-PER or I-PER. Correct it, give "
        "it as --outside-tag, or choose other columns with --tag-columns."
        for value in malformed_values
    }
    column = table.cells[index]
    rows = [row for row, value in enumerate(column) if value in errors]
    if rows[0] == 0 and len(rows) == 1 and not column_types.is_tag_like(column[0]):
        raise table.create_error(
            f"{errors[column[0]]} If this line is a header, name its columns token and tag, or remove it."
        )
    if 2 * len(rows) >= len(column) - table.column_counts[index][OUTSIDE_TAG] > 1:
        raise table.create_error(errors[column[rows[0]]], rows[0])
    return [LineWarning(ReadWarning.INVALID_ENTITY, table.line_numbers[row], errors[column[row]]) for row in rows]


def _check_outside_tag(table: Table, index: int) -> None:
    column = table.column_counts[index]
    if not any(map(column_types.is_tag_like, column)):
        raise table.create_error(
            f"column {index + 1} has neither the outside tag O nor a tag such as B-PER, so every token would be "
            f"an entity.{table.describe_columns([index])} Give the outside tag with --outside-tag."
        )


def _requires_start_tag(column: Mapping[str, int], tag_stacks: Mapping[str, Sequence[Tag | None]]) -> bool:
    """Whether over a tenth of the entity tags are start tags. If not, the scheme is IOB1 or IO, where I- may start."""
    start_count = 0
    entity_tag_count = 0
    for value, count in column.items():
        for tag in filter(None, tag_stacks[value]):
            entity_tag_count += count
            start_count += count if tag.is_start else 0
    return 10 * start_count > entity_tag_count
