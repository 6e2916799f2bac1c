"""The first step of reading a column file: splitting each line into fields."""

import csv
import re
from collections.abc import Iterator

from nerdist.corpus.formats import column_header
from nerdist.corpus.formats.input_file import InputFile
from nerdist.errors import NerdistError

Rows = list[list[str]]  # the fields of each line; none for a blank line

_LINE_BREAK_ROW = re.compile(r'.*"\s+".*')  # a row whose quoted token is white space
_QUOTED_TAG = re.compile(r'"\t"(?:O|[BI]-[^\t\n"]+)"(?![^\t\n])')
_ESCAPED_QUOTE = re.compile(r'["\\]"')
_QUOTE_REMEDY = "Put quotes around a cell that holds a delimiter or a quote, and double the quotes in it."


def remove_tsv_quoting(text: str, source: InputFile) -> str:
    """Returns `text` with its cells unquoted, if a table library such as pandas or R quoted them.

    The evidence is a quoted tag, or a header and an escaped quote. No quote may be outside the quoted cells.
    """
    if '"' not in text or column_header.detect_delimiter(source) != "\t":
        return text
    is_quoted = _QUOTED_TAG.search(source.head) or (column_header.find_header(source) and '""' in text)
    if not is_quoted or '"' in column_header.QUOTED_TSV_CELL.sub("", text):
        return text
    return column_header.QUOTED_TSV_CELL.sub(lambda cell: _ESCAPED_QUOTE.sub('"', cell[1]), text)


def split_rows(lines: list[str], source: InputFile) -> tuple[Rows, list[str]]:
    """Returns the fields of each line, with none for the header, and the header's column names.

    Empty fields are kept in CSV, and in a tab-separated file whose rows fit its header. Otherwise they are padding.
    """
    delimiter = column_header.detect_delimiter(source)
    header = column_header.find_header(source)
    names = header.names if header else []
    if delimiter in column_header.CSV_DELIMITERS:
        rows = list(_iter_csv_rows(lines, delimiter, source.name))
    elif header and delimiter == "\t" and {line.count("\t") for line in lines} <= {0, len(names) - 1}:
        rows = [_split_cells(line) if "\t" in line else _split_fields(line) for line in lines]
    else:
        rows = [_split_fields(line) for line in lines]
        names = list(filter(None, names))
    if header:
        _clear_header_rows(rows, names, header.line_index)
    is_comment = delimiter == " " and names[:1] == ["#"]
    return rows, [] if is_comment else names


def _split_cells(line: str) -> list[str]:
    return [cell.strip(" ") for cell in line.split("\t")]


def _split_fields(line: str) -> list[str]:
    """Returns a line's non-empty fields. Only tabs and U+0020 separate them: a token may hold other white space."""
    line = line.strip(" \t")
    fields = line.split("\t" if "\t" in line else " ")
    if "" in fields or " \t" in line or "\t " in line:
        stripped_fields = [field.strip(" ") for field in fields]
        return list(filter(None, stripped_fields))
    return fields


def _iter_csv_rows(lines: list[str], delimiter: str, file: str) -> Iterator[list[str]]:
    """Yields the cells of each line. A blank cell may hold line breaks, whose further lines become comments."""
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    line_count = 0
    try:
        for cells in reader:
            extra_line_count = reader.line_num - line_count - 1
            if extra_line_count and not _LINE_BREAK_ROW.fullmatch("\n".join(lines[line_count : reader.line_num])):
                raise csv.Error(f"a quote opens here and closes only on line {reader.line_num}")
            stripped_cells = [cell.strip(" ") for cell in cells]
            yield stripped_cells if any(stripped_cells) else []
            yield from [["#"]] * extra_line_count
            line_count = reader.line_num
    except csv.Error as error:
        raise NerdistError(f"{file}:{line_count + 1}: {error}. {_QUOTE_REMEDY}") from None


def _clear_header_rows(rows: Rows, names: list[str], header_index: int) -> None:
    """Empties the header, which recurs in concatenated files, the title rows above it, and rows without a value."""
    for index, row in enumerate(rows):
        if not any(row):
            row.clear()
        elif row[-1].lower() == names[-1] and [field.lower() for field in row] == names:
            row.clear()
            if index == header_index:
                rows[:index] = [[] for _ in range(index)]
