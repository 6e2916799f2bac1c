"""A file to read, and the user's options for reading it."""

import codecs
import gzip
import re
import shutil
import tempfile
import weakref
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import Any

from nerdist.corpus.formats.limits import MAX_RECORD_LENGTH, create_record_length_error
from nerdist.corpus.tokenization import Tokenizer
from nerdist.errors import EncodingError, NerdistError, redact_credentials
from nerdist.files import get_file_name, is_compressed, is_pipe, translate_io_errors

HEAD_LENGTH = 1 << 16  # characters
_BLOCK_SIZE = 1 << 20
_HTTP_IDLE_TIMEOUT_SECONDS = 300
_INVALID_CHARACTER = re.compile("[\0\ud800-\udfff]")  # binary files and UTF-16 can be valid UTF-8, but hold NULs


@dataclass(frozen=True)
class InputFile:
    """A local or remote input file and its read options. It decompresses, decodes and limits record lengths."""

    path: Path
    encoding: str
    tag_columns: Sequence[int] | None
    tokenizer: Tokenizer
    labelled: bool  # if false, entities are optional and ignored
    document_prefix: str = ""  # for document IDs that derive from the file's name
    max_record_length: int = MAX_RECORD_LENGTH
    token_column: int | None = None  # of a column file, counted from 1 as `tag_columns` are
    outside_tag: str | None = None  # of a column file, if it is not O
    text_column: str | None = None  # of a table, if it is not named "text"

    @property
    def name(self) -> str:
        """The path for messages, without credentials."""
        return _escape_surrogates(redact_credentials(str(self.path)))

    @property
    def document_id(self) -> str:
        """The ID for a file that is one document."""
        return _escape_surrogates(self.document_prefix + get_file_name(self.path))

    @contextmanager
    def open_binary(self) -> Iterator[Any]:
        """Opens a seekable stream of the decompressed content."""
        with translate_io_errors(self.path), self._seekable_path.open("rb") as file:
            try:
                with gzip.open(file) if is_compressed(self.path) else nullcontext(file) as content:
                    yield content
            except (EOFError, zlib.error) as error:
                raise NerdistError(f"{self.path} is damaged or incomplete: {error}.") from None

    @cached_property
    def _seekable_path(self) -> Path:
        """The path, or a temporary copy for a pipe or an HTTP URL.

        A pipe can be read only once. An HTTP server may lack range requests, or change the content between requests.
        """
        if not (is_http(self.path) or is_pipe(self.path)):
            return self.path
        descriptor, name = tempfile.mkstemp(prefix="nerdist-input-")
        copy_path = Path(name)
        weakref.finalize(self, copy_path.unlink, missing_ok=True)
        with open(descriptor, "wb") as target, _open_stream(self.path) as stream:
            shutil.copyfileobj(stream, target, _BLOCK_SIZE)
        return copy_path

    def estimate_size(self, exact_limit: int) -> int:
        """Returns the size in bytes after decompression: exact up to `exact_limit`, and extrapolated above it."""
        with translate_io_errors(self.path):
            stored_size = self._seekable_path.stat().st_size or 0
        if not is_compressed(self.path):
            return stored_size
        size = 0
        with self.open_binary() as file:
            while block := file.read(_BLOCK_SIZE):
                size += len(block)
                if size > exact_limit:
                    return max(size, size * stored_size // int(file.fileobj.tell()))
        return size

    @contextmanager
    def _open_text(self, newline: str | None) -> Iterator[Any]:
        """Opens a text stream. Undecodable bytes become surrogates, which `_validate_text` reports with their line."""
        try:
            encoding = "utf-8-sig" if codecs.lookup(self.encoding).name == "utf-8" else self.encoding
            TextIOWrapper(BytesIO(), encoding)  # raises for a codec that is not a text encoding
        except LookupError:
            raise NerdistError(
                f"Unknown encoding '{self.encoding}'. Common ones are utf-8, latin-1 and utf-16."
            ) from None
        with self.open_binary() as file:
            try:
                yield TextIOWrapper(file, encoding, "surrogateescape", newline)
            except UnicodeError:
                raise self._create_encoding_error(1) from None

    def _validate_text(self, text: str, first_line_number: int = 1) -> str:
        """Returns `text`, or raises if it holds a NUL or an undecodable byte."""
        match = _INVALID_CHARACTER.search(text)
        if match:
            raise self._create_encoding_error(first_line_number + text.count("\n", 0, match.start()))
        return text

    def _create_encoding_error(self, line_number: int) -> EncodingError:
        return EncodingError(
            f"{self.path}:{line_number}: this is not {self.encoding} text. Give the file's encoding with --encoding, "
            "e.g. latin-1 or utf-16."
        )

    def iter_lines(self) -> Iterator[str]:
        """Yields the lines, with their original line ends."""
        limit = self.max_record_length
        with self._open_text(newline="") as file:
            read_line = partial(file.readline, limit + len("\r\n"))
            for line_number, line in enumerate(iter(read_line, ""), 1):
                if len(line) > limit and len(line.rstrip("\r\n")) > limit:
                    raise create_record_length_error(self.name, line_number)
                yield self._validate_text(line, line_number)

    def iter_blocks(self) -> Iterator[str]:
        """Yields the text in blocks of a fixed length, with "\\n" for every line end."""
        line_number = 1
        with self._open_text(newline=None) as file:
            while block := file.read(_BLOCK_SIZE):
                yield self._validate_text(block, line_number)
                line_number += block.count("\n")

    @cached_property
    def head(self) -> str:
        """The first HEAD_LENGTH characters, for format detection."""
        with self._open_text(newline=None) as file:
            return self._validate_text(file.read(HEAD_LENGTH))

    @cached_property
    def raw_text(self) -> str:
        """The file as one record, with the original line ends, which character offsets count."""
        with self._open_text(newline="") as file:
            text = file.read(self.max_record_length + 1)
        if len(text) > self.max_record_length:
            remedy = "A text file is one record: split it into files, or into JSONL records."
            raise create_record_length_error(self.name, 1, remedy)
        return self._validate_text(text)

    @cached_property
    def text(self) -> str:
        """The whole file, with "\\n" for every line end. Raises if the file is blank."""
        blocks: list[str] = []
        line_length = 0  # of the line that the previous block ends in
        for block in self.iter_blocks():
            first_line, line_end, _ = block.partition("\n")
            line_length += len(first_line)
            if line_length > self.max_record_length:
                line_count = sum(previous_block.count("\n") for previous_block in blocks)
                raise create_record_length_error(self.name, line_count + 1)
            if line_end:
                line_length = len(block.rpartition("\n")[2])
            blocks.append(block)
        if all(map(str.isspace, blocks)):
            raise NerdistError(f"{self.path}: the file is empty.")
        return "".join(blocks)


def _escape_surrogates(name: str) -> str:
    """Escapes the surrogates of a file name that is not UTF-8, as no output can encode them."""
    return name.encode(errors="backslashreplace").decode()


def is_http(path: Path) -> bool:
    return str(path).startswith(("http://", "https://"))


def _open_stream(path: Any) -> Any:
    """Opens a pipe, or an HTTP URL with a single GET request."""
    if not is_http(path):
        return path.open("rb")
    from aiohttp import ClientTimeout
    from fsspec.implementations.http import HTTPFileSystem

    # aiohttp's default timeout covers the whole download.
    timeout = ClientTimeout(sock_connect=_HTTP_IDLE_TIMEOUT_SECONDS, sock_read=_HTTP_IDLE_TIMEOUT_SECONDS)
    return HTTPFileSystem(block_size=0, client_kwargs={"timeout": timeout}).open(path.path)
