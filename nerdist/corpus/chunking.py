"""Reading prediction input in chunks, with bounded memory. A malformed record is rejected, and reading continues."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, groupby, islice
from typing import Any, NamedTuple

from nerdist.corpus.documents import MAX_SENTENCE_TOKENS, Document, Sentence
from nerdist.corpus.formats import records
from nerdist.corpus.formats.detection import find_input_files, get_document_prefixes
from nerdist.corpus.formats.input_file import InputFile
from nerdist.corpus.formats.reading import ReadOptions, remove_entities, resolve_format, split_error_location
from nerdist.corpus.formats.row_readers import ROW_READERS, iter_memory_rows, iter_rows
from nerdist.corpus.formats.size_estimation import estimate_size
from nerdist.corpus.formats.sources import Corpus, MemoryCorpus, resolve_source
from nerdist.corpus.formats.streaming import stream_documents
from nerdist.corpus.formats.table import PlainTextError
from nerdist.corpus.messages import InvalidRecordError
from nerdist.corpus.tokenization import Tokenizer
from nerdist.errors import EncodingError
from nerdist.files import get_suffix, is_compressed, translate_io_errors

CHUNK_SIZE = 1_000_000  # characters
_MAX_CHUNK_GROWTH = 8  # a chunk grows up to this many times its size to avoid splitting a document
_TOKEN_OVERHEAD = 4  # characters
_ROW_OVERHEAD = 50  # characters
_TYPICAL_COMPRESSION_RATIO = 4
_COMPRESSED_FORMATS = {".parquet": "parquet", ".spacy": "docbin"}

ChunkItem = tuple[str, int, Any]  # a file name, a line number, and an unparsed row or a Document


class RejectedRecord(NamedTuple):
    """A malformed input record. The field names are the keys of the rejected-records file."""

    file: str
    line: int
    error: str
    record: str


class ChunkReader:
    """Reads the input of a prediction job, once. Each inferred format is reported to `log`.

    `options` are the other fields of `ReadOptions`.
    """

    def __init__(
        self,
        corpus: Corpus,
        format: str | None,
        encoding: str,
        tokenizer: Tokenizer,
        log: Callable[[str], None],
        **options: Any,
    ) -> None:
        source = resolve_source(corpus, "input")
        read_options = ReadOptions(format=format, encoding=encoding, **options)
        self._memory_items: list[ChunkItem] = []
        if isinstance(source, MemoryCorpus):
            self._memory_items = _list_memory_items(source, tokenizer, read_options.text_column)
        self.files, self._is_multi_file = ([], False) if isinstance(source, MemoryCorpus) else find_input_files(source)
        self.name = str(self.files[0] if self.files else source)  # for messages
        self.format_counts = Counter[str]()  # of the files that were read so far
        self._format = format
        self._log = log
        self._input_files = {
            file: read_options.create_input_file(file, tokenizer, labelled=False, prefix=prefix)
            for file, prefix in zip(self.files, get_document_prefixes(self.files))
        }

    def estimate_size(self, exact_limit: int) -> int:
        """Returns the total size in bytes after decompression. Above `exact_limit`, it is approximate."""
        total_size = sum(map(get_item_size, self._memory_items))
        for input_file in self._input_files.values():
            suffix = get_suffix(input_file.path)
            if suffix == ".ann":  # of a brat pair, only the text is read
                input_file = replace(input_file, path=input_file.path.with_suffix(".txt"))
            if total_size <= exact_limit:
                format_name = self._format or _COMPRESSED_FORMATS.get(suffix, "")
                total_size += estimate_size(input_file, format_name.lower(), exact_limit - total_size)
                continue
            with translate_io_errors(input_file.path):
                file_size = input_file.path.stat().st_size or 0
            if is_compressed(input_file.path) or suffix in _COMPRESSED_FORMATS:
                file_size *= _TYPICAL_COMPRESSION_RATIO
            total_size += file_size
        return total_size

    def iter_chunks(self, target_size: int) -> Iterator[list[ChunkItem]]:
        """Yields chunks of about `target_size` characters. The same input and `target_size` give the same chunks."""
        max_size = _MAX_CHUNK_GROWTH * target_size
        chunk: list[ChunkItem] = []
        chunk_size = 0
        file_items = (self._read_decodable_items(self._input_files.pop(file)) for file in self.files)
        for item in chain(self._memory_items, chain.from_iterable(file_items)):
            if chunk_size >= target_size and (chunk_size >= max_size or not _is_same_document(chunk[-1], item)):
                yield chunk
                chunk = []
                chunk_size = 0
            chunk.append(item)
            chunk_size += get_item_size(item)
        if chunk:
            yield chunk

    def _read_decodable_items(self, input_file: InputFile) -> Iterator[ChunkItem]:
        """Yields a file's items. If it is one of several files, a decoding error ends it with a malformed row."""
        has_items = False
        try:
            for item in self._read_items(input_file):
                has_items = True
                yield item
        except EncodingError as error:
            if not self._is_multi_file:
                raise
            line, message = split_error_location(error, input_file.name)
            omitted_part = "The rest of the file" if has_items else "The file"
            yield input_file.name, line or 1, records.MalformedRow(f"{message} {omitted_part} is not tagged.", "")

    def _read_items(self, input_file: InputFile) -> Iterator[ChunkItem]:
        format_name = resolve_format(input_file, self._format)
        rows = self._read_rows(input_file, format_name)
        try:
            first_rows = list(islice(rows, 1))
        except PlainTextError:
            if self._format:
                raise
            format_name = "text"
            first_rows = list(self._read_rows(input_file, format_name))
        file_name = input_file.name
        if not self._format and format_name not in self.format_counts:
            self._log(f"Reading {file_name} as {format_name}. To override the format, pass --format.")
        self.format_counts[format_name] += 1
        return ((file_name, line, row) for line, row in chain(first_rows, rows))

    def _read_rows(self, input_file: InputFile, format_name: str) -> Iterator[tuple[int, Any]]:
        if format_name in ROW_READERS:
            yield from iter_rows(input_file, format_name)
        elif format_name == "text":
            yield 1, {"doc": input_file.document_id, "text": input_file.raw_text}
        else:
            for document in stream_documents(input_file, format_name, is_multi_file=self._is_multi_file):
                yield 0, document


def _list_memory_items(corpus: MemoryCorpus, tokenizer: Tokenizer, text_column: str | None) -> list[ChunkItem]:
    if corpus.documents:
        return [(corpus.name, 0, remove_entities(document, tokenizer)) for document in corpus.documents]
    rows = iter_memory_rows(corpus, text_column, labelled=False)
    return [(corpus.name, index, row) for index, row in rows]


def get_item_size(item: ChunkItem) -> int:
    """Returns the size that `item` adds to a chunk, in characters."""
    _, _, row = item
    if not isinstance(row, Document):
        return _ROW_OVERHEAD + len(str(row))
    size = _ROW_OVERHEAD
    for sentence in row.sentences:
        size += _TOKEN_OVERHEAD * len(sentence.tokens) + sum(map(len, sentence.tokens))
    return size


def _is_same_document(previous_item: ChunkItem, item: ChunkItem) -> bool:
    """Returns whether two consecutive items are records of one document."""
    previous_file, _, previous_row = previous_item
    file, _, row = item
    if file != previous_file or isinstance(row, Document):
        return False
    with suppress(InvalidRecordError):
        document_id = records.parse_record(previous_row).get("doc")
        return document_id is not None and bool(document_id == records.parse_record(row).get("doc"))
    return False


def parse_chunk(chunk: list[ChunkItem], tokenizer: Tokenizer) -> tuple[list[Document], list[RejectedRecord]]:
    """Returns the documents of `chunk`, none of which spans two files, and its malformed records."""
    documents = []
    rejected_records = []
    for (_, is_parsed), items in groupby(chunk, _get_grouping_key):
        if is_parsed:
            documents += [document for _, _, document in items]
            continue
        sentences = []
        for file, line, row in items:
            try:
                sentences += _parse_row(row, tokenizer, file, line)
            except InvalidRecordError as error:
                rejected_records.append(RejectedRecord(file, line, str(error), _serialize_row(row)))
        documents += records.group_into_documents(sentences)
    return documents, rejected_records


def _get_grouping_key(item: ChunkItem) -> tuple[str, bool]:
    """Returns the file of `item`, and whether it is already parsed."""
    file, _, row = item
    return file, isinstance(row, Document)


def _parse_row(row: Any, tokenizer: Tokenizer, file: str, line: int) -> list[Sentence]:
    sentences = records.parse_unlabelled(row, tokenizer, file, line)
    for sentence in sentences:
        if sentence.text is None and len(sentence.tokens) > MAX_SENTENCE_TOKENS:
            raise InvalidRecordError(f"a sentence may have at most {MAX_SENTENCE_TOKENS:,} tokens.")
    return sentences


def _serialize_row(row: Any) -> str:
    """Returns the original text of `row`, or else its JSON."""
    content = row.raw_text if isinstance(row, records.MalformedRow) else row
    return content if isinstance(content, str) else records.to_json(content)
