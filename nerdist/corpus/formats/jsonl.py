"""JSONL, with a record on each line, and JSON, with one list of records or with records that span lines."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import cast

from nerdist.corpus.documents import Document
from nerdist.corpus.formats.input_file import HEAD_LENGTH, InputFile
from nerdist.corpus.formats.limits import JSON_DEPTH_MESSAGE, create_record_length_error, exceeds_json_depth
from nerdist.corpus.formats.records import LONG_NUMBER_MESSAGE, MalformedRow, Row, iter_records, to_json
from nerdist.corpus.messages import quote_value
from nerdist.errors import NerdistError

_LIST_START = re.compile(r"\s*\[\s*(?=[{\[]|null\b|\]\s*\Z)")
# NER Annotator's object, up to the first element of its list of records.
_WRAPPED_LIST_START = re.compile(
    r'\s*\{\s*(?:"classes"\s*:\s*\[[^\]]*\]\s*,\s*)?"annotations"\s*:\s*\[\s*(?=\[\s*"|null\b)'
)
_WRAPPER_END = re.compile(r'(?:,\s*"classes"\s*:\s*\[[^\]]*\]\s*)?\}\s*')
_OPEN_FIRST_LINE = re.compile(r"\s*[{\[][ \t]*\n")
_WHITE_SPACE = re.compile(r"\s*")
_SEPARATOR = re.compile(r"\s*([,\]]?)\s*")
_SAMPLE_LINE_COUNT = 20
_MAX_LITERAL_LENGTH = 16  # a literal or escape that is truncated by the buffer's end fails within this distance
_decode_prefix = json.JSONDecoder().raw_decode


def has_records(head: str) -> bool:
    """Whether the start of a file is JSON, and not text whose lines begin with a JSON object, such as a log."""
    list_start = _LIST_START.match(head)
    lines = [line.strip() for line in head.split("\n") if line.strip()]
    if list_start:
        return len(head) == HEAD_LENGTH or lines[-1].endswith(("]", "}", ","))
    if len(head) == HEAD_LENGTH:
        lines.pop()  # incomplete
    sample = lines[:_SAMPLE_LINE_COUNT]
    return 2 * sum(map(_has_trailing_text, sample)) <= len(sample)


def _has_trailing_text(line: str) -> bool:
    """Whether something other than JSON follows the JSON value that the line starts with."""
    try:
        _, end = _decode_prefix(line)
    except ValueError, RecursionError:
        return False
    remainder = line[end:].lstrip(", \t")
    return remainder[:1] not in ("", "{")


def iter_rows(source: InputFile) -> Iterator[Row]:
    """Yields each record as unparsed JSON text."""
    list_start = _LIST_START.match(source.head) or _WRAPPED_LIST_START.match(source.head)
    value_start = cast(re.Match[str], _WHITE_SPACE.match(source.head)).end()
    if list_start:
        list_end = _WRAPPER_END if list_start.re is _WRAPPED_LIST_START else _WHITE_SPACE
        texts = _ValueReader(source, list_start.end()).iter_list_elements(list_end)
    elif _has_multiline_value(source.head, value_start):
        texts = _ValueReader(source, value_start).iter_values()
    else:
        lines = enumerate(source.iter_lines(), 1)
        texts = ((line_number, line.rstrip()) for line_number, line in lines if not line.isspace())
    for line_number, text in texts:
        row = MalformedRow(JSON_DEPTH_MESSAGE, text) if exceeds_json_depth(text) else text
        yield line_number, row


def _has_multiline_value(head: str, start: int) -> bool:
    """Whether the JSON value at `start` spans lines, as opposed to being a line of JSONL, valid or not."""
    try:
        return "\n" in head[start : _decode_prefix(head, start)[1]]
    except json.JSONDecodeError as error:
        is_truncated = len(head) == HEAD_LENGTH and _may_be_truncated(error, head) and "\n" in head[start : error.pos]
        return is_truncated or _OPEN_FIRST_LINE.match(head) is not None
    except ValueError, RecursionError:
        return False


def _may_be_truncated(error: json.JSONDecodeError, text: str) -> bool:
    return error.pos >= len(text) - _MAX_LITERAL_LENGTH or error.msg.startswith("Unterminated")


class _ValueReader:
    """A streaming reader of consecutive JSON values. Its buffer holds about one value or block, whichever is longer."""

    def __init__(self, source: InputFile, start: int) -> None:
        self._source = source
        self._blocks = source.iter_blocks()
        self._buffer = next(self._blocks)
        self._start = start  # of the next value in the buffer
        self._line_number = 1 + self._buffer.count("\n", 0, start)

    def iter_values(self) -> Iterator[tuple[int, str]]:
        """Yields the line number and the JSON text of each value, where only white space or a comma separates them."""
        while self._start < len(self._buffer):
            end, separator = self._scan_value()
            if end == self._start:
                raise self._create_error(end, "not valid JSON (']' closes no list).")
            yield self._line_number, self._buffer[self._start : end]
            self._advance(separator.start(1) if separator[1] == "]" else separator.end())

    def iter_list_elements(self, list_end: re.Pattern[str]) -> Iterator[tuple[int, str]]:
        """Yields the line number and the JSON text of each element. `list_end` matches what follows the list."""
        is_last = False
        while not is_last:
            end, separator = self._scan_value()
            if not separator[1]:
                raise self._create_error(end, "not valid JSON (expected ',' or the end of the list).")
            if end > self._start:
                yield self._line_number, self._buffer[self._start : end]
            is_last = separator[1] == "]"
            self._advance(separator.end())
        self._extend_buffer()
        if not list_end.fullmatch(self._buffer, self._start):
            remainder = quote_value(self._buffer[self._start :])
            message = f"expected the end of the file after the list of records, but found {remainder}."
            raise self._create_error(self._start, message)

    def _scan_value(self) -> tuple[int, re.Match[str]]:
        """Returns the end of the next value, which is empty at the end of a list, and the separator after it."""
        while True:
            try:
                is_list_end = self._buffer.startswith("]", self._start)
                end = self._start if is_list_end else _decode_prefix(self._buffer, self._start)[1]
            except json.JSONDecodeError as error:
                if _may_be_truncated(error, self._buffer) and self._extend_buffer():
                    continue
                raise self._create_error(error.pos, self._describe_syntax_error(error)) from None
            except RecursionError:
                raise self._create_error(self._start, JSON_DEPTH_MESSAGE) from None
            except ValueError:
                raise self._create_error(self._start, LONG_NUMBER_MESSAGE) from None
            separator = cast(re.Match[str], _SEPARATOR.match(self._buffer, end))
            if separator.end() == len(self._buffer) and self._extend_buffer():
                continue
            if end - self._start > self._source.max_record_length:
                raise create_record_length_error(self._source.name, self._line_number)
            return end, separator

    def _advance(self, position: int) -> None:
        self._line_number += self._buffer.count("\n", self._start, position)
        self._start = position

    def _extend_buffer(self) -> bool:
        """Drops the values that are read, and at least doubles the rest. Returns False at the end of the file."""
        pending = self._buffer[self._start :]
        blocks: list[str] = []
        for block in self._blocks:
            blocks.append(block)
            if sum(map(len, blocks)) >= len(pending):
                break
        if not blocks:
            return False
        if len(pending) > self._source.max_record_length:
            raise create_record_length_error(self._source.name, self._line_number)
        self._buffer = pending + "".join(blocks)
        self._start = 0
        return True

    def _describe_syntax_error(self, error: json.JSONDecodeError) -> str:
        context = self._buffer[error.pos : error.pos + _MAX_LITERAL_LENGTH]
        return f"not valid JSON ({error.msg}: {quote_value(context) if context else 'the end of the file'})."

    def _create_error(self, position: int, message: str) -> NerdistError:
        line = self._line_number + self._buffer.count("\n", self._start, position)
        return NerdistError(f"{self._source.name}:{line}: {message}")


def serialize_documents(documents: Iterable[Document]) -> Iterator[str]:
    return (to_json(record) + "\n" for record in iter_records(documents))


def serialize_json_array(documents: Iterable[Document]) -> Iterator[str]:
    yield "["
    for index, record in enumerate(iter_records(documents)):
        separator = ",\n" if index else "\n"
        yield separator + to_json(record)
    yield "\n]\n"
