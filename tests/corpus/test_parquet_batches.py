"""Parquet batches are large for ordinary files, and small where rows may decode to many bytes."""

from io import BytesIO

import pyarrow
import pytest
from pyarrow import parquet

from nerdist.corpus.formats import limits
from nerdist.corpus.formats.parquet_batches import MAX_BATCH_ROW_COUNT, MIN_BATCH_ROW_COUNT, BatchReader

ROW_COUNT = 2 * MAX_BATCH_ROW_COUNT
MAX_RECORD_LENGTH = 1_000_000
LONG_TEXT = "a" * 10_000
TEXTS = [f"Sentence {index} about the Bank of Ombria" for index in range(ROW_COUNT)]


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(limits, "MAX_RECORD_LENGTH", MAX_RECORD_LENGTH)
    monkeypatch.setattr(limits, "MAX_IN_MEMORY_BYTES", 50 * MAX_RECORD_LENGTH)


def read_batches(values, **write_options):
    """Writes a column, checks that it reads back unchanged, and returns its batches."""
    table = pyarrow.table({"column": values})
    stream = BytesIO()
    parquet.write_table(table, stream, **write_options)
    batches = list(BatchReader(stream).iter_batches())
    assert pyarrow.Table.from_batches(batches).to_pylist() == table.to_pylist()
    return batches


@pytest.mark.parametrize(
    "values",
    [
        TEXTS,
        pyarrow.array(TEXTS, pyarrow.large_string()),
        [text.split() for text in TEXTS],
        [[{"start": 0, "label": text}] for text in TEXTS],
    ],
    ids=["text", "large_string", "tokens", "entities"],
)
@pytest.mark.parametrize("use_dictionary", [True, False])
def test_ordinary_rows_get_large_batches(values, use_dictionary):
    batches = read_batches(values, use_dictionary=use_dictionary)
    assert [batch.num_rows for batch in batches] == [MAX_BATCH_ROW_COUNT] * 2


@pytest.mark.parametrize(
    ("values", "write_options"),
    [
        ([LONG_TEXT] * ROW_COUNT, {}),
        ([LONG_TEXT] * ROW_COUNT, {"use_dictionary": False}),
        ([LONG_TEXT] * ROW_COUNT, {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}),
        (TEXTS + [LONG_TEXT] * ROW_COUNT, {}),
        (TEXTS + [LONG_TEXT] * ROW_COUNT, {"row_group_size": ROW_COUNT}),
        ([None] * 100 + [LONG_TEXT] * ROW_COUNT, {}),
        ([["a" * 1000] * 10] * ROW_COUNT, {}),
        (pyarrow.array([LONG_TEXT] * ROW_COUNT, pyarrow.binary(len(LONG_TEXT))), {}),
    ],
    ids=["dictionary", "plain", "delta", "late", "second_group", "leading_nulls", "list", "fixed_length"],
)
def test_long_rows_get_small_batches(values, write_options):
    batches = read_batches(values, **write_options)
    assert max(batch.nbytes for batch in batches) <= 1.01 * MAX_RECORD_LENGTH


def test_uneven_lists_get_minimum_batches(monkeypatch):
    monkeypatch.setattr(limits, "MAX_IN_MEMORY_BYTES", MAX_RECORD_LENGTH)
    batches = read_batches([[LONG_TEXT] * 10] * 20 + [[]] * 100)
    assert max(batch.num_rows for batch in batches) == MIN_BATCH_ROW_COUNT


@pytest.mark.parametrize(
    "values",
    [
        pyarrow.array(TEXTS).dictionary_encode(),
        pyarrow.array(TEXTS, pyarrow.string_view()),
        pyarrow.array([f'"{text}"' for text in TEXTS], pyarrow.json_()),
        pyarrow.array([[(text, text)] for text in TEXTS], pyarrow.map_(pyarrow.string(), pyarrow.string())),
        pyarrow.array([[text] for text in TEXTS], pyarrow.list_(pyarrow.string(), 1)),
    ],
    ids=["categorical", "string_view", "json", "map", "fixed_size_list"],
)
def test_unusual_string_type_is_read(values):
    assert sum(batch.num_rows for batch in read_batches(values)) == ROW_COUNT
