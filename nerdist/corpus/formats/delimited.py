"""CSV and TSV with a `text` column. A `tokens` or `entities` column holds JSON."""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from types import SimpleNamespace

from nerdist.corpus.documents import Document
from nerdist.corpus.formats import webanno
from nerdist.corpus.formats.column_detection import has_tag_column, is_token_table, split_rows
from nerdist.corpus.formats.column_types import is_tag_like
from nerdist.corpus.formats.input_file import InputFile
from nerdist.corpus.formats.limits import JSON_DEPTH_MESSAGE, create_record_length_error, exceeds_json_depth
from nerdist.corpus.formats.records import MalformedRow, Record, Row, iter_records, to_json
from nerdist.corpus.messages import quote_value
from nerdist.errors import NerdistError
from nerdist.files import get_suffix

_JSON_COLUMNS = ("tokens", "entities")
_RESERVED_COLUMNS = ("doc", "text", *_JSON_COLUMNS)  # matched without case
_OMITTED_IF_EMPTY = ("", "doc", *_JSON_COLUMNS)
_LABEL_STUDIO_COLUMNS = {"annotation_id", "annotator"}  # its text column may have any name
_MAX_CELL_LENGTH = 2**31 - 1
_SAMPLE_LINE_COUNT = 100
# A spreadsheet evaluates such a cell as a formula, unless it is escaped with an apostrophe.
_FORMULA = re.compile(r"'*(?![-+]?[\d.]+\Z)[-=+@\t\r]")


def is_text_table(source: InputFile) -> bool:
    """Distinguishes a table of texts from a column file, whose first line may also contain the word "text"."""
    _, column_names = _parse_header(source)
    names = {name.lower() for name in column_names}
    if "entities" in names or names == {"id", "text"} or names >= _LABEL_STUDIO_COLUMNS or source.text_column:
        return True
    if webanno.FILE_PATTERN.match(source.head) or is_token_table(source):
        return False
    if names and not source.labelled and not has_tag_column(split_rows(source.head)):
        return True
    if not names and "\t" not in source.head:
        return False
    lines = source.head.split("\n")[1:_SAMPLE_LINE_COUNT]
    rows = [line.split("\t") for line in lines if line.strip() and not line.startswith("#")]
    return 2 * sum(map(_is_text_row, rows)) > len(rows)


def _is_text_row(cells: list[str]) -> bool:
    return any(" " in cell.strip() for cell in cells) and not is_tag_like(cells[-1])


def _parse_header(source: InputFile) -> tuple[str, list[str]]:
    """Returns the delimiter and the column names, which are empty if the first line is not a valid header."""
    first_line = source.head.lstrip("\n").partition("\n")[0]
    delimiters = "\t,;" if get_suffix(source.path) == ".tsv" else ",;\t"
    for delimiter in delimiters:
        cells = next(csv.reader([first_line], delimiter=delimiter), [])
        names = [_normalize_column_name(cell) for cell in cells]
        if source.text_column is not None:
            is_header = _normalize_column_name(source.text_column) in names
        else:
            is_header = "text" in names or set(_JSON_COLUMNS) <= set(names) or set(names) >= _LABEL_STUDIO_COLUMNS
        if is_header:
            return delimiter, names
    return ",", []


def _normalize_column_name(cell: str) -> str:
    name = cell.strip()
    return name.lower() if name.lower() in _RESERVED_COLUMNS else name


def iter_rows(source: InputFile) -> Iterator[Row]:
    delimiter, column_names = _parse_header(source)
    _check_column_names(source, column_names)
    column_count = len(column_names)
    remedy = f"Put quotes around a cell that holds {delimiter!r}, a quote or a line break, and double the quotes in it."
    reader = _RowReader(source, delimiter, column_names)
    cell_rows = filter(None, reader.iter_rows())
    try:
        next(cell_rows)  # the header
        for cells in cell_rows:
            if column_count > 1 and not "".join(cells).strip():
                continue  # a spreadsheet's empty row
            if len(cells) < column_count or any(cells[column_count:]):
                message = f"expected {column_count} cells, found {len(cells)}. {remedy}"
                yield reader.line_number, MalformedRow(message, delimiter.join(cells))
            else:
                yield reader.line_number, _parse_cells(column_names, cells, source.text_column)
    except csv.Error as error:
        raise NerdistError(f"{source.path}:{reader.line_number}: {error}. {remedy}") from None


def _check_column_names(source: InputFile, column_names: list[str]) -> None:
    names = list(filter(None, column_names))
    if not names or len(set(names)) < len(names):
        first_line = quote_value(source.head.partition("\n")[0])
        raise NerdistError(
            f"{source.path}:1: expected a header of distinct column names, one of them {source.text_column or 'text'}, "
            f"but found {first_line}. Name the column of texts with --text-column. If each row has one token, pass "
            "--format columns."
        )


def _parse_cells(column_names: list[str], cells: list[str], text_column: str | None) -> Record | MalformedRow:
    if "entities" in column_names:  # nerdist's output has this column, and escapes formulas
        cells = [cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell for cell in cells]
    record: Record = {name: cell for name, cell in zip(column_names, cells) if cell or name not in _OMITTED_IF_EMPTY}
    if text_column is not None:
        record["text"] = record.get(_normalize_column_name(text_column), "")
    if any(exceeds_json_depth(record.get(name, "")) for name in _JSON_COLUMNS):
        return MalformedRow(JSON_DEPTH_MESSAGE, to_json(cells))
    try:
        return record | {name: json.loads(record[name]) for name in _JSON_COLUMNS if name in record}
    except ValueError:
        return MalformedRow('the cells of "tokens" and "entities" must hold JSON lists.', to_json(cells))


class _RowReader:
    """A CSV reader that limits the length of a row, and accepts TSV whose quotes are ordinary characters."""

    def __init__(self, source: InputFile, delimiter: str, column_names: list[str]) -> None:
        self._source = source
        self._delimiter = delimiter
        self._column_count = len(column_names)
        self._allows_bare_quotes = delimiter == "\t" and "entities" not in column_names  # nerdist's output is quoted
        self._row_length = 0
        self.line_number = 1  # of the current row's first line

    def iter_rows(self) -> Iterator[list[str]]:
        csv.field_size_limit(_MAX_CELL_LENGTH)
        for cells in csv.reader(self._iter_lines(), delimiter=self._delimiter, strict=True):
            self._row_length = 0
            yield cells

    def _iter_lines(self) -> Iterator[str]:
        """Yields the lines for `csv.reader`, after quoting the cells of rows that have bare quotes."""
        may_be_unquoted = False
        line_pairs = pairwise(chain(self._source.iter_lines(), [""]))
        for line_number, (line, next_line) in enumerate(line_pairs, 1):
            is_row_start = self._row_length == 0
            self._row_length += len(line)
            if is_row_start:
                self.line_number = line_number
                may_be_unquoted = '"' in line and self._is_tsv_row(line) and not _is_valid_tsv(line)
                if may_be_unquoted and (not next_line or self._is_tsv_row(next_line) or not _has_open_quote(line)):
                    line = _quote_cells(line)
            elif self._row_length > self._source.max_record_length:
                raise create_record_length_error(self._source.name, self.line_number, "Check it for an unclosed quote.")
            elif may_be_unquoted and self._is_tsv_row(line) and '"\t' not in line:
                raise csv.Error(f"a quote opens here and is still open on line {line_number}, which looks like a row")
            yield line

    def _is_tsv_row(self, line: str) -> bool:
        return self._allows_bare_quotes and 0 < line.count("\t") == self._column_count - 1


def _is_valid_tsv(line: str) -> bool:
    try:
        next(csv.reader([line], delimiter="\t", strict=True))
    except csv.Error:
        return False
    return True


def _has_open_quote(line: str) -> bool:
    return _is_valid_tsv(line + '"')


def _quote_cells(line: str) -> str:
    return '"' + line.rstrip("\r\n").replace('"', '""').replace("\t", '"\t"') + '"'


def serialize_documents(documents: Iterable[Document], *, delimiter: str) -> Iterator[str]:
    """Yields the header and the rows. Iterates over `documents` twice, first to collect the column names."""
    column_names = list(dict.fromkeys(chain.from_iterable(iter_records(documents))))
    # `writerow` returns the result of `write`, which is here the formatted line.
    format_row = csv.writer(SimpleNamespace(write=str), delimiter=delimiter).writerow
    yield format_row(map(_serialize_cell, column_names))
    for record in iter_records(documents):
        yield format_row(_serialize_cell(record.get(name)) for name in column_names)


def _serialize_cell(value: object) -> str:
    if value is None:
        return ""
    text = to_json(value) if isinstance(value, list | dict) else str(value)
    return f"'{text}" if _FORMULA.match(text) else text
