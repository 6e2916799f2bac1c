"""Reading a Parquet file in batches of rows whose decoded size is bounded.

Large batches are faster, but the footer states only encoded sizes. A dictionary stores a repeated value once, so a
small row group may decode to gigabytes. Each row group's batch size therefore follows from an upper bound on that size.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from nerdist.corpus.formats import limits

MIN_BATCH_ROW_COUNT = 16
MAX_BATCH_ROW_COUNT = 1024

_BUFFER_BYTES = 1 << 20
_NUMBER_BYTES = 8  # also that of a string's offset


class BatchReader:
    """A Parquet file on a seekable binary stream."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._file = self._open_file()
        self._metadata = self._file.metadata
        self._columns = [self._file.schema.column(index) for index in range(self._metadata.num_columns)]
        self.row_groups = [self._metadata.row_group(index) for index in range(self._metadata.num_row_groups)]

    @property
    def schema_metadata(self) -> dict[bytes, bytes]:
        return self._file.schema_arrow.metadata or {}

    def iter_batches(self) -> Iterator[Any]:
        """Yields the rows as pyarrow record batches."""
        for group_index in range(len(self.row_groups)):
            row_count = self._choose_batch_row_count(group_index)
            yield from self._file.iter_batches(row_count, row_groups=[group_index], use_threads=False)

    def _open_file(self, **options: Any) -> Any:
        from pyarrow import parquet

        return parquet.ParquetFile(self._stream, buffer_size=_BUFFER_BYTES, pre_buffer=False, **options)

    def _choose_batch_row_count(self, group_index: int) -> int:
        """Returns a row group's batch size. Reads its dictionaries only if the footer alone gives a small one."""
        group = self.row_groups[group_index]
        chunks = [group.column(index) for index in range(group.num_columns)]
        value_sizes = [_get_max_value_size(column, chunk) for column, chunk in zip(self._columns, chunks)]
        row_count = self._compute_batch_row_count(group, chunks, value_sizes)
        if row_count >= min(group.num_rows, MAX_BATCH_ROW_COUNT):
            return row_count
        for index, chunk in enumerate(chunks):
            if _has_string_dictionary(chunk):
                entry_size = self._measure_longest_entry(group_index, chunk.path_in_schema)
                if entry_size is not None:
                    value_sizes[index] = _NUMBER_BYTES + entry_size
        return self._compute_batch_row_count(group, chunks, value_sizes)

    def _compute_batch_row_count(self, group: Any, chunks: list[Any], value_sizes: list[int]) -> int:
        """Returns a batch size, given the bytes that decoding may add for one value of each column chunk.

        A batch of mean rows stays within MAX_RECORD_LENGTH bytes. Rows may be uneven, so the size is the minimum unless
        a batch that holds all of the group's pages and list elements stays within MAX_IN_MEMORY_BYTES.
        """
        max_group_size = group.total_byte_size
        max_batch_size = group.total_byte_size
        for column, chunk, value_size in zip(self._columns, chunks, value_sizes):
            is_list = column.max_repetition_level > 0
            batch_value_count = chunk.num_values if is_list else min(chunk.num_values, MAX_BATCH_ROW_COUNT)
            max_group_size += chunk.num_values * value_size
            max_batch_size += batch_value_count * value_size
        if max_batch_size > limits.MAX_IN_MEMORY_BYTES:
            return MIN_BATCH_ROW_COUNT
        row_count = limits.MAX_RECORD_LENGTH * group.num_rows // max(max_group_size, 1)
        return max(MIN_BATCH_ROW_COUNT, min(row_count, MAX_BATCH_ROW_COUNT))

    @cached_property
    def _dictionary_file(self) -> Any:
        """The same file, read without expanding the dictionaries of its string columns."""
        paths = [column.path for column in self._columns if column.physical_type == "BYTE_ARRAY"]
        return self._open_file(metadata=self._metadata, read_dictionary=paths)

    def _measure_longest_entry(self, group_index: int, column_path: str) -> int | None:
        """Returns the size in bytes of the longest entry in a column chunk's dictionary, or None if it is unknown.

        The first batch that has a value comes with the whole dictionary.
        """
        import pyarrow
        from pyarrow import compute

        try:
            batches = self._dictionary_file.iter_batches(
                MIN_BATCH_ROW_COUNT, row_groups=[group_index], columns=[column_path], use_threads=False
            )
            dictionary = _find_dictionary(next(batches).to_struct_array())
        except pyarrow.ArrowException, StopIteration:  # an unsupported type, or corrupt data
            return None
        if dictionary is None or len(dictionary) == 0:
            return None
        return int(compute.max(compute.binary_length(dictionary)).as_py())


def _has_string_dictionary(chunk: Any) -> bool:
    """Whether a column chunk holds strings or bytes, and only its dictionary makes them expand."""
    is_string = chunk.physical_type == "BYTE_ARRAY"
    has_dictionary = not {"PLAIN_DICTIONARY", "RLE_DICTIONARY"}.isdisjoint(chunk.encodings)
    return is_string and has_dictionary and "DELTA_BYTE_ARRAY" not in chunk.encodings


def _get_max_value_size(column: Any, chunk: Any) -> int:
    """Returns the most bytes that one decoded value may take beyond its encoded size, from the footer alone."""
    if column.physical_type == "FIXED_LEN_BYTE_ARRAY":
        return int(column.length)
    if _has_string_dictionary(chunk) or "DELTA_BYTE_ARRAY" in chunk.encodings:  # the latter repeats prefixes
        return _NUMBER_BYTES + int(chunk.total_uncompressed_size)
    return _NUMBER_BYTES


def _find_dictionary(array: Any) -> Any:
    """Returns the dictionary of a nested array's only leaf column, or None if there is no such dictionary."""
    from pyarrow import types

    while array.type.num_fields == 1:
        array = array.field(0) if types.is_struct(array.type) else array.values
    return array.dictionary if types.is_dictionary(array.type) else None
