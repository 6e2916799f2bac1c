"""The rows of a file or of an object in memory, which are the input of the record reader."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from nerdist.corpus.formats import delimited, jsonl, label_studio, parquet, records, token_rows
from nerdist.corpus.formats.input_file import InputFile
from nerdist.corpus.formats.sources import MemoryCorpus
from nerdist.corpus.messages import InvalidRecordError, quote_value

# The formats that can be streamed row by row.
ROW_READERS: dict[str, Callable[[InputFile], Iterator[records.Row]]] = {
    "jsonl": jsonl.iter_rows,
    "json": jsonl.iter_rows,
    "csv": delimited.iter_rows,
    "tsv": delimited.iter_rows,
    "parquet": parquet.iter_rows,
}


def iter_rows(source: InputFile, format_name: str) -> Iterable[records.Row]:
    """Returns the rows of a file in one of the formats of `ROW_READERS`."""
    rows = ROW_READERS[format_name](source)
    # The reader of CSV and TSV selects the column itself, as it needs it to validate the header.
    return rows if format_name in ("csv", "tsv") else _select_text_column(rows, source.text_column)


def iter_memory_rows(corpus: MemoryCorpus, text_column: str | None, *, labelled: bool) -> Iterable[records.Row]:
    """Returns the rows of a corpus of records. A row's number is its index in the corpus."""
    if text_column is None and token_rows.has_token_rows(corpus.records[0]):
        return token_rows.iter_sentence_rows(corpus.records, labelled=labelled)
    return _select_text_column(corpus.iter_rows(labelled=labelled), text_column)


def _select_text_column(rows: Iterable[records.Row], text_column: str | None) -> Iterable[records.Row]:
    """Returns `rows` with the value of `text_column`, if that is given, as each record's "text"."""
    if text_column is None:
        return rows
    return ((line, _copy_text_column(row, text_column)) for line, row in rows)


def _copy_text_column(row: Any, text_column: str) -> Any:
    try:
        record = records.parse_record(row)
    except InvalidRecordError:
        return row  # the record reader reports it
    fields = label_studio.get_task_data(record) | record
    if text_column not in fields:
        message = f"there is no text column {quote_value(text_column)}, only {quote_value(list(fields))[1:-1]}."
        return records.MalformedRow(message, records.to_json(record))
    text = fields[text_column]
    return record | {"text": "" if text is None else text}
