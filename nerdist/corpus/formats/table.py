"""A column file as a validated rectangular table, with its sentence and document boundaries."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, compress

from nerdist.corpus.formats import column_boundaries, column_header, column_types, conllu, leading_columns, row_repair
from nerdist.corpus.formats.column_types import ColumnCounts
from nerdist.corpus.formats.input_file import InputFile
from nerdist.corpus.formats.row_parsing import Block, ParsedRows, parse_rows
from nerdist.corpus.formats.row_splitting import remove_tsv_quoting, split_rows
from nerdist.corpus.messages import quote_value
from nerdist.corpus.schemes import OUTSIDE_TAG
from nerdist.errors import NerdistError
from nerdist.files import get_suffix

# A tag after an unsupported separator, as in "Zora,B-PER".
_ATTACHED_TAG = re.compile(r"[,;|/]\"?(O|[BI]-[\w-]+)\"?$")
_MAX_ATTACHED_TAG_LENGTH = 80
_EXAMPLE_VALUE_COUNT = 3


class PlainTextError(NerdistError):
    """The lines of a file hold sentences, not tokens."""


@dataclass(frozen=True)
class Table:
    """The token rows of a column file, stored by column. Column and row indices count from 0."""

    file: str
    cells: list[tuple[str, ...]]  # [column][row]
    column_counts: list[ColumnCounts]  # the value counts of each column
    line_numbers: list[int]  # of each row
    blocks: list[Block]
    has_documents: bool
    token_column: int
    column_names: list[str]  # in lower case; empty without a header

    @property
    def width(self) -> int:
        return len(self.cells)

    def create_error(self, message: str, row: int = 0) -> NerdistError:
        """Returns an error that starts with the file and line of `row`."""
        return NerdistError(f"{self.file}:{self.line_numbers[row]}: {message}")

    def quote_first_row(self) -> str:
        return quote_value(" ".join(column[0] for column in self.cells))

    def describe_columns(self, column_indices: Iterable[int]) -> str:
        """Lists the most common values of each column, for an error message."""
        description = ""
        for index in column_indices:
            values = [value for value, _ in self.column_counts[index].most_common(_EXAMPLE_VALUE_COUNT)]
            description += f" Column {index + 1} has {quote_value(values)[1:-1]}."
        return description

    def with_replacements(self, column_index: int, replacements: Mapping[str, str]) -> Table:
        """Returns a copy in which the values of one column are mapped by `replacements`, if they are in it."""
        cells = list(self.cells)
        column_counts = list(self.column_counts)
        cells[column_index] = tuple(map(replacements.get, cells[column_index], cells[column_index]))
        column_counts[column_index] = Counter(cells[column_index])
        return replace(self, cells=cells, column_counts=column_counts)


def parse_table(text: str, source: InputFile) -> Table:
    """Parses `text`, which is all or part of the column file `source`. Raises PlainTextError for running text."""
    file = source.name
    lines = remove_tsv_quoting(text, source).split("\n")
    all_rows, column_names = split_rows(lines, source)
    parsed = parse_rows(lines, all_rows)
    if not parsed.rows:
        raise NerdistError(f"{file}: holds no sentences.")
    first_line = lines[parsed.line_numbers[0] - 1]
    has_column_evidence = (
        parsed.ends_in_tags
        or "\t" in first_line.strip(" \t")
        or len(column_names) == parsed.column_count
        or get_suffix(source.path) == ".csv"
        or (source.token_column, source.outside_tag) != (None, None)
    )

    width = parsed.column_count
    token_column = _resolve_token_column(source, column_names, parsed)
    if set(map(len, parsed.rows)) != {width}:
        if has_column_evidence:
            width = _repair_rows(parsed, lines, token_column)
        _check_row_lengths(parsed, lines, width, file, has_column_evidence=has_column_evidence)

    table = _create_table(parsed, width, file, column_names)
    table = _apply_column_options(table, token_column, source.outside_tag)
    if width == 1 and _has_attached_tags(table.cells[0]):
        raise table.create_error(
            f"separate the columns with tabs or spaces, or name a CSV file .csv: {quote_value(first_line)}."
        )
    if width > 1 and not has_column_evidence and not _has_known_column_type(table):
        raise _create_plain_text_error(file, table.line_numbers[0], first_line)
    _check_empty_token_column(table, lines, is_inferred=token_column is None)
    if table.token_column > 0:
        table = _remove_non_token_rows(table)
    blocks = column_boundaries.split_blocks(table.blocks, table.cells, table.column_names, table.token_column)
    return replace(table, blocks=blocks, has_documents=table.has_documents or blocks[-1].document_number > 0)


def _resolve_token_column(source: InputFile, column_names: list[str], parsed: ParsedRows) -> int | None:
    """Returns the index of the token column, if --token-column or the header gives it."""
    number = source.token_column
    if number is None:
        return column_header.find_token_column(column_names) if len(column_names) == parsed.column_count else None
    if not isinstance(number, int) or not 1 <= number <= parsed.column_count:
        raise NerdistError(
            f"{source.name}:{parsed.line_numbers[0]}: --token-column must be from 1 to {parsed.column_count}, the "
            f"number of columns, not {number!r}."
        )
    return number - 1


def _repair_rows(parsed: ParsedRows, lines: list[str], token_column: int | None) -> int:
    """Completes short rows in place where that is unambiguous, and returns the resulting column count."""
    row_lines = [lines[line_number - 1] for line_number in parsed.line_numbers]
    row_repair.restore_blank_tokens(parsed.rows, row_lines, parsed.column_count, token_column)
    return row_repair.pad_tag_columns(parsed.rows, parsed.column_count) if parsed.ends_in_tags else parsed.column_count


def _check_row_lengths(
    parsed: ParsedRows, lines: list[str], width: int, file: str, *, has_column_evidence: bool
) -> None:
    """Raises for the first row that does not have `width` fields."""
    for line_number, row in zip(parsed.line_numbers, parsed.rows):
        if len(row) == width:
            continue
        line = lines[line_number - 1]
        if not has_column_evidence:
            raise _create_plain_text_error(file, line_number, line)
        remedy = "Every token needs a value in every column."
        if len(row) > width and file.lower().removesuffix(".gz").endswith(".csv"):
            remedy = "Put quotes around a cell that holds the delimiter."
        elif len(row) > width and "\t" not in line:
            remedy = "If tokens or labels contain spaces, separate the columns with tabs."
        raise NerdistError(
            f"{file}:{line_number}: expected {width} columns, found {len(row)}: {quote_value(line)}. {remedy}"
        )


def _create_table(parsed: ParsedRows, width: int, file: str, column_names: list[str]) -> Table:
    cells = []
    for column_index in range(width):
        values = [row[column_index] for row in parsed.rows]
        cells.append(tuple(values))
    return Table(
        file=file,
        cells=cells,
        column_counts=[Counter(column) for column in cells],
        line_numbers=parsed.line_numbers,
        blocks=parsed.blocks,
        has_documents=parsed.has_documents,
        token_column=0,
        column_names=column_names if len(column_names) == width else [],
    )


def _apply_column_options(table: Table, token_column: int | None, outside_tag: str | None) -> Table:
    """Sets the token column, which is detected if it is None, and replaces `outside_tag` by O in the other columns."""
    replacements = {} if outside_tag is None else {str(outside_tag): OUTSIDE_TAG}
    tag_indices = [
        index
        for index, counts in enumerate(table.column_counts)
        if any(value in counts for value in replacements)
        and (len(counts) == 1 or not column_types.is_index_column(counts))
    ]
    if token_column is None:
        token_column = leading_columns.find_token_column(_replace_values(table, tag_indices, replacements).cells)
    table = _replace_values(table, [index for index in tag_indices if index != token_column], replacements)
    return replace(table, token_column=token_column)


def _replace_values(table: Table, column_indices: Sequence[int], replacements: Mapping[str, str]) -> Table:
    for index in column_indices:
        table = table.with_replacements(index, replacements)
    return table


def _has_attached_tags(tokens: tuple[str, ...]) -> bool:
    match_count = sum(_ATTACHED_TAG.search(token[-_MAX_ATTACHED_TAG_LENGTH:]) is not None for token in tokens)
    return 2 * match_count > len(tokens)


def _has_known_column_type(table: Table) -> bool:
    """Distinguishes a table that does not end in tags from sentences that happen to have equal lengths."""
    column_counts = table.column_counts
    row_count = column_counts[0].total()
    if row_count == 1:
        return False
    return (
        column_types.is_index_column(column_counts[0])
        or (table.token_column > 0 and column_types.is_tag_column(column_counts[0]))
        or column_types.is_pos_column(column_counts[1])
        or any(map(column_types.has_only_tags, column_counts))
    )


def _create_plain_text_error(file: str, line_number: int, line: str) -> PlainTextError:
    return PlainTextError(
        f"{file}:{line_number}: this looks like running text, not one token per line: {quote_value(line)}. "
        "Only predict reads plain text. If these are columns, separate them with tabs."
    )


def _check_empty_token_column(table: Table, lines: list[str], *, is_inferred: bool) -> None:
    """Raises if a column that is empty in every row may be the token column, as the next one would be read instead."""
    tokens = table.cells[table.token_column]
    first_line = lines[table.line_numbers[0] - 1]
    candidate_count = table.token_column + 1
    empty_indices = {index for index in range(candidate_count) if table.column_counts[index].keys() == {""}}
    if not is_inferred:
        empty_indices &= {table.token_column}
    elif not empty_indices:  # the rows have lost their empty fields
        empty_indices = _find_empty_columns(lines, table.line_numbers)
        if empty_indices and ("\t" not in first_line or not leading_columns.is_identifier_column(tokens)):
            # Spaces may be indentation, so they count only before parts of speech.
            may_be_tokens = "\t" in first_line or column_types.is_pos_column(table.column_counts[table.token_column])
            first_index = min(empty_indices)
            empty_indices = {first_index} if may_be_tokens and first_index <= table.token_column else set()
    if empty_indices:
        raise table.create_error(
            f"column {min(empty_indices) + 1} is empty in every row, where the tokens may belong: "
            f"{quote_value(first_line)}. Fill in the tokens, or remove the empty column."
            + (f" If {quote_value(tokens[0])} is a token, pass --token-column {candidate_count}." if tokens[0] else "")
        )


def _find_empty_columns(lines: list[str], line_numbers: list[int]) -> set[int]:
    """Returns the indices of the fields that are empty in every row. Trailing white space is ignored."""
    delimiter = "\t" if "\t" in lines[line_numbers[0] - 1] else " "
    empty_indices: set[int] | None = None
    for line_number in line_numbers:
        fields = lines[line_number - 1].rstrip(" \t").split(delimiter)
        line_indices = {index for index, field in enumerate(fields) if not field.strip(" ")}
        empty_indices = line_indices if empty_indices is None else empty_indices & line_indices
        if not empty_indices:
            break
    return empty_indices or set()


def _remove_non_token_rows(table: Table) -> Table:
    """Removes CoNLL-U's multiword ranges and empty nodes."""
    removed_rows = conllu.find_non_token_rows(table.cells[0])
    if not removed_rows:
        return table
    for row in sorted(removed_rows):
        _check_range_tag(table, row)
    is_kept = [row not in removed_rows for row in range(len(table.line_numbers))]
    new_indices = [0, *accumulate(is_kept)]
    cells = [tuple(compress(column, is_kept)) for column in table.cells]
    blocks = [block._replace(start=new_indices[block.start], end=new_indices[block.end]) for block in table.blocks]
    return replace(
        table,
        cells=cells,
        column_counts=[Counter(column) for column in cells],
        line_numbers=list(compress(table.line_numbers, is_kept)),
        blocks=[block for block in blocks if block.start < block.end],
    )


def _check_range_tag(table: Table, row: int) -> None:
    """Raises if `row` is a multiword range whose removal would lose an entity."""
    word_index = table.cells[0][row]
    if "-" not in word_index:
        return
    annotation_columns = table.cells[table.token_column + 1 :]
    range_fields = [column[row] for column in annotation_columns]
    first_word_fields = [column[row + 1] for column in annotation_columns]
    if conllu.has_entity_tag(range_fields) and not conllu.has_entity_tag(first_word_fields):
        raise table.create_error(
            f"the range {word_index} has an entity tag, but its first word has none. Range lines are not tokens, so "
            "put the tags on the words.",
            row,
        )
