"""Parquet, with a record in each row."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from nerdist.corpus.documents import Document
from nerdist.corpus.formats.class_labels import decode_class_labels, get_annotation_features
from nerdist.corpus.formats.input_file import InputFile
from nerdist.corpus.formats.limits import create_record_length_error
from nerdist.corpus.formats.parquet_batches import BatchReader
from nerdist.corpus.formats.records import Record, Row, iter_records
from nerdist.errors import NerdistError


def estimate_size(source: InputFile) -> int:
    """Returns the size in bytes of the decompressed pages, which the footer states."""
    with _open_reader(source) as reader:
        return sum(group.total_byte_size for group in reader.row_groups)


def iter_rows(source: InputFile) -> Iterator[Row]:
    with _open_reader(source) as reader:
        features = get_annotation_features(reader.schema_metadata) if source.labelled else {}
        _check_row_groups(reader, source)
        for row_number, record in enumerate(_iter_records(reader, source), 1):
            fill_empty_text(record)
            yield row_number, decode_class_labels(record, features) if features else record


def fill_empty_text(record: Record) -> None:
    """Replaces a null text by an empty one, as pandas stores an empty cell as null."""
    if record.get("text", "") is None and record.get("tokens") is None:
        record["text"] = ""


@contextmanager
def _open_reader(source: InputFile) -> Iterator[BatchReader]:
    import pyarrow

    with source.open_binary() as file:
        try:
            yield BatchReader(file)
        except MemoryError:
            raise
        except pyarrow.ArrowException as error:
            raise NerdistError(f"{source.path}: this is not a whole Parquet file. {error}") from None
        except (ValueError, OverflowError) as error:  # such as invalid UTF-8, or a date after the year 9999
            raise NerdistError(f"{source.path}: cannot decode a value: {error}.") from None


def _check_row_groups(reader: BatchReader, source: InputFile) -> None:
    """Raises, before anything is decoded, if the mean row of a row group is above the limit."""
    first_row_number = 1
    for group in reader.row_groups:
        value_count = sum(group.column(index).num_values for index in range(group.num_columns))
        if max(group.total_byte_size, value_count) > source.max_record_length * max(group.num_rows, 1):
            raise create_record_length_error(source.name, first_row_number)
        first_row_number += group.num_rows


def _iter_records(reader: BatchReader, source: InputFile) -> Iterator[Record]:
    first_row_number = 1
    for batch in reader.iter_batches():
        if batch.get_total_buffer_size() <= source.max_record_length:
            yield from batch.to_pylist()
        else:
            for index in range(batch.num_rows):
                row = batch.slice(index, 1)
                if row.nbytes > source.max_record_length:
                    raise create_record_length_error(source.name, first_row_number + index)
                yield from row.to_pylist()
        first_row_number += batch.num_rows


def serialize_documents(documents: Iterable[Document]) -> Iterator[bytes]:
    import pyarrow
    from pyarrow import parquet

    records = list(iter_records(documents))
    columns = {}
    for name in dict.fromkeys(chain.from_iterable(records)):
        columns[name] = [record.get(name) for record in records]
    sink = pyarrow.BufferOutputStream()
    with _translate_type_errors():
        parquet.write_table(pyarrow.table(columns), sink)
    yield sink.getvalue().to_pybytes()


def concatenate_files(parts: Sequence[Path], output_path: Path) -> None:
    """Concatenates Parquet files under a unified schema, as a part may lack a column or have only nulls in it."""
    import pyarrow
    from pyarrow import parquet

    with _translate_type_errors():
        schema = pyarrow.unify_schemas(list(map(parquet.read_schema, parts)), promote_options="permissive")
        with parquet.ParquetWriter(output_path, schema) as writer:
            for part in parts:
                tables = [schema.empty_table(), parquet.ParquetFile(part).read()]
                writer.write_table(pyarrow.concat_tables(tables, promote_options="permissive"))


@contextmanager
def _translate_type_errors() -> Iterator[None]:
    import pyarrow

    try:
        yield
    except (pyarrow.ArrowException, OverflowError) as error:
        raise NerdistError(
            f"Parquet cannot hold these records, as a column needs one type: {error}. Write a .jsonl file instead."
        ) from None
