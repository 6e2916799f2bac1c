"""Reading unlabelled documents lazily. A column file is parsed in segments, so that memory stays flat."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property

from nerdist.corpus.documents import Document, Sentence
from nerdist.corpus.formats import columns
from nerdist.corpus.formats.input_file import InputFile
from nerdist.corpus.formats.limits import create_record_length_error
from nerdist.corpus.formats.reading import check_in_memory_size, read_file
from nerdist.errors import NerdistError

SEGMENT_LENGTH = 2_000_000  # characters
MAX_DOCUMENT_TOKENS = 1_000_000  # a longer document is split into documents with the same ID
_OVERLAP_LENGTH = 1000
_BLANK_LINE = re.compile(r"\n[ \t]*\n")


@dataclass(frozen=True, kw_only=True)
class _Segment(InputFile):
    """Whole sentences of a column file. The first lines repeat the previous segment's end, as context."""

    content: str
    line_offset: int  # the number of lines before `content`
    overlap_line_count: int
    file_head: str  # the column reader takes the header from it

    @cached_property
    def text(self) -> str:
        return self.content

    @cached_property
    def head(self) -> str:
        return self.file_head


def stream_documents(source: InputFile, format_name: str, *, is_multi_file: bool) -> Iterator[Document]:
    if format_name == "columns" and source.estimate_size(2 * SEGMENT_LENGTH) > 2 * SEGMENT_LENGTH:
        yield from _stream_column_documents(source, is_multi_file=is_multi_file)
    else:
        check_in_memory_size(source, format_name)
        yield from read_file(source, format_name, is_multi_file=is_multi_file)


def _stream_column_documents(source: InputFile, *, is_multi_file: bool) -> Iterator[Document]:
    document_id = source.document_id if is_multi_file else None
    document_count = 0
    sentences: list[Sentence] = []
    token_count = 0
    for sentence, starts_document in _stream_sentences(source):
        if sentences and (starts_document or document_id is None or token_count >= MAX_DOCUMENT_TOKENS):
            yield Document(sentences, document_id)
            sentences = []
            token_count = 0
        if starts_document:
            document_count += 1
            document_id = f"{source.document_id}#{document_count}"
        sentences.append(sentence)
        token_count += len(sentence.tokens)
    if sentences:
        yield Document(sentences, document_id)


def _stream_sentences(source: InputFile) -> Iterator[tuple[Sentence, bool]]:
    """Yields each sentence, and whether it is the first of a marked document."""
    for segment in _split_into_segments(source):
        for document in _read_segment(segment):
            for index, sentence in enumerate(document.sentences):
                if sentence.line > segment.overlap_line_count:
                    starts_document = index == 0 and document.id is not None
                    yield replace(sentence, line=sentence.line + segment.line_offset), starts_document


def _read_segment(segment: _Segment) -> list[Document]:
    """Reads a segment. An error's line number is converted from the segment's to the file's."""
    if segment.content.isspace():
        return []
    try:
        return columns.read_documents(segment)
    except NerdistError as error:
        location = re.match(rf"{re.escape(segment.name)}:(\d+)", str(error))
        if not location:
            raise
        line = int(location[1]) + segment.line_offset
        message = str(error)[location.end() :]
        raise type(error)(f"{segment.name}:{line}{message}") from None


def _split_into_segments(source: InputFile) -> Iterator[_Segment]:
    """Splits a file at blank lines.

    No segment is much shorter than SEGMENT_LENGTH, so each has enough rows to infer the columns from.
    """
    source_fields = {field.name: getattr(source, field.name) for field in fields(source)}
    source_fields["file_head"] = source.head
    buffer = ""
    line_offset = 0
    overlap_line_count = 0
    for block in source.iter_blocks():
        buffer += block
        while len(buffer) >= 2 * SEGMENT_LENGTH:
            overlap_start = _BLANK_LINE.search(buffer, SEGMENT_LENGTH)
            end = overlap_start and _BLANK_LINE.search(buffer, overlap_start.end() + _OVERLAP_LENGTH)
            if not (overlap_start and end):
                break
            content = buffer[: end.end()]
            yield _Segment(
                **source_fields, content=content, line_offset=line_offset, overlap_line_count=overlap_line_count
            )
            line_offset += content.count("\n", 0, overlap_start.end())
            overlap_line_count = content.count("\n", overlap_start.end())
            buffer = buffer[overlap_start.end() :]
        if len(buffer) > source.max_record_length + 2 * SEGMENT_LENGTH:
            complete_sentences = buffer[:SEGMENT_LENGTH].rpartition("\n\n")[0]
            line = line_offset + 1 + complete_sentences.count("\n")
            raise create_record_length_error(source.name, line, "Put a blank line after each sentence.")
    yield _Segment(**source_fields, content=buffer, line_offset=line_offset, overlap_line_count=overlap_line_count)
