"""The header of a column file: its delimiter, and the columns that it names."""

import csv
import re
from collections.abc import Sequence
from typing import NamedTuple

from nerdist.corpus.formats.column_types import is_tag_like
from nerdist.corpus.formats.input_file import InputFile
from nerdist.files import get_suffix

CSV_DELIMITERS = ",;"
QUOTED_TSV_CELL = re.compile(r'"(?<![^\t\n]")([^\t\n]*)"(?![^\t\n])')
# The patterns match lower-case names.
TOKEN_NAME = re.compile(r"tokens?|words?|form")
TAG_NAME = re.compile(r"(.*[ _-])?(tags?|labels?)|ner?|entity|pos|bio|iob|ne-coarse-lit")
SENTENCE_NAME = re.compile(r"sent(ence)?[ _.-]?(#|id|idx|index|no|nr|num|number)?")
DOCUMENT_NAME = re.compile(r"doc(ument)?[ _.-]?(#|id|idx|index|no|nr|num|number|name)?")
_TEXT_NAME = re.compile("text")
_MAX_HEADER_LINE_COUNT = 10


class Header(NamedTuple):
    """The lower-case column names of a file. `delimiter` is a space for any run of spaces."""

    names: list[str]
    delimiter: str
    line_index: int


def find_header(source: InputFile) -> Header | None:
    """Returns the line that names a token column, and a column of tags or sentence IDs.

    In CSV and TSV, a few title lines may precede it.
    """
    has_title = False
    for line_index, line in enumerate(source.head.split("\n", _MAX_HEADER_LINE_COUNT)[:_MAX_HEADER_LINE_COUNT]):
        delimiter = _detect_line_delimiter(line, source)
        cells = split_line(line, delimiter)
        if any(map(is_tag_like, cells)):
            break
        names = [cell.lower() for cell in cells]
        has_other_column = find_column(names, TAG_NAME) is not None or find_column(names, SENTENCE_NAME) is not None
        if has_other_column and find_token_column(names) is not None and not (has_title and delimiter == " "):
            return Header(names, delimiter, line_index)
        has_title |= any(cells)
    return None


def detect_delimiter(source: InputFile) -> str:
    """Returns the delimiter of the header, or else of the first line that is not blank."""
    if header := find_header(source):
        return header.delimiter
    first_line = next((line for line in source.head.split("\n") if line.strip(" \t")), "")
    return _detect_line_delimiter(first_line, source)


def _detect_line_delimiter(line: str, source: InputFile) -> str:
    if "\t" in line:
        return "\t"
    if get_suffix(source.path) != ".csv":
        return " "
    return max(CSV_DELIMITERS, key=lambda delimiter: len(split_line(line, delimiter)))


def split_line(line: str, delimiter: str) -> list[str]:
    """Returns a line's cells for detection. Unless spaces separate them, enclosing quotes are removed."""
    if delimiter == " ":
        return line.split()
    if delimiter == "\t":
        cells = QUOTED_TSV_CELL.sub(r"\1", line).split("\t")
    else:
        cells = next(csv.reader([line], delimiter=delimiter), [])
    return [cell.strip(" ") for cell in cells]


def find_column(names: Sequence[str], pattern: re.Pattern[str]) -> int | None:
    """Returns the index of the first name that matches `pattern`."""
    return next((index for index, name in enumerate(names) if pattern.fullmatch(name)), None)


def find_token_column(names: Sequence[str]) -> int | None:
    index = find_column(names, TOKEN_NAME)
    return find_column(names, _TEXT_NAME) if index is None else index
