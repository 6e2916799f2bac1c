"""Input above a limit is rejected in bounded memory, and input below it is streamed."""

import gzip
import json
import tracemalloc
import zlib
from contextlib import contextmanager
from itertools import islice

import pyarrow
import pytest
from pyarrow import parquet

from nerdist.corpus import Tokenizer, read, write
from nerdist.corpus.chunking import ChunkReader, parse_chunk
from nerdist.corpus.formats import limits, reading
from nerdist.corpus.formats.limits import MAX_ENTITY_DEPTH, MAX_JSON_DEPTH, MAX_RECORD_LENGTH
from nerdist.errors import NerdistError

MEGABYTE = 1_000_000


def create_gzip(prefix, unit, megabytes, suffix=b""):
    """Returns concatenated gzip members, which is faster than compressing the whole content."""
    member = gzip.compress(unit * (MEGABYTE // len(unit)))
    return gzip.compress(prefix) + member * megabytes + gzip.compress(suffix)


def iter_chunks(path):
    return ChunkReader(path, None, "utf-8", Tokenizer(), lambda message: None).iter_chunks(100_000)


@contextmanager
def assert_peak_memory_below(megabytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes * MEGABYTE
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "prefix", "unit", "suffix"),
    [
        ("a.jsonl.gz", b'{"text": "', b"a ", b'"}\n'),
        ("a.json.gz", b'[{"text": "', b"a ", b'"}]'),
        ("a.csv.gz", b'text\n"', b"a" * 999 + b"\n", b'"\n'),
        ("a.txt.gz", b"", b"a ", b""),
        ("a.conll.gz", b"a O\n", b"a", b" O\n"),
    ],
    ids=["jsonl", "json", "csv", "text", "columns"],
)
@pytest.mark.parametrize("read_all", [read, lambda path: list(iter_chunks(path))], ids=["read", "predict"])
def test_long_record_is_rejected(create_file, name, prefix, unit, suffix, read_all):
    path = create_file(create_gzip(prefix, unit, 300, suffix), name)
    with assert_peak_memory_below(150), pytest.raises(NerdistError, match=r"\.gz:\d: .*limit of 20,000,000"):
        read_all(path)


@pytest.mark.parametrize("short_row_count", [0, 3])
def test_long_parquet_row_is_rejected(tmp_path, short_row_count):
    texts = ["a"] * short_row_count + ["a" * (MAX_RECORD_LENGTH + 1)]
    parquet.write_table(pyarrow.table({"text": texts}), tmp_path / "a.parquet")
    with pytest.raises(NerdistError, match=f"a.parquet:{short_row_count + 1}: .*limit"):
        list(iter_chunks(tmp_path / "a.parquet"))


def test_record_at_limit_is_read(create_file):
    record = '{"tokens": ["a"]}'.rjust(MAX_RECORD_LENGTH)
    assert len(read(create_file(f"{record}\r\n", "a.jsonl"), labelled=False)) == 1


@pytest.mark.parametrize(
    ("name", "prefix", "unit"),
    [
        ("a.jsonl.gz", b"", b'{"text": "Zora left"}\n'),
        ("a.json.gz", b"[", b'{"text": "Zora left"},'),
        ("a.csv.gz", b"text\n", b"Zora left\n"),
        ("a.conll.gz", b"", b"Zora" * 20 + b" O\n\n"),
    ],
    ids=["jsonl", "json", "csv", "columns"],
)
def test_large_file_is_streamed(create_file, name, prefix, unit):
    path = create_file(create_gzip(prefix, unit, 1500), name)
    with assert_peak_memory_below(100):
        assert len(list(islice(iter_chunks(path), 3))) == 3


@pytest.mark.parametrize(
    ("name", "compress"), [("a.jsonl.gz", gzip.compress), ("a.spacy", zlib.compress), ("a.conll", bytes)]
)
def test_large_file_is_not_loaded(create_file, monkeypatch, name, compress):
    monkeypatch.setattr(limits, "MAX_IN_MEMORY_BYTES", MEGABYTE)
    with pytest.raises(NerdistError, match="above the limit of 1,000,000 bytes"):
        read(create_file(compress(b"a O\n\n" * MEGABYTE), name))


def test_memory_error_names_file(create_file, monkeypatch):
    monkeypatch.setitem(reading._FILE_READERS, "columns", lambda source: bytearray(1 << 60))
    with pytest.raises(NerdistError, match=r"data\.txt: ran out of memory"):
        read(create_file("a O\n"))


def create_nested_record(depth):
    return '{"tokens": ["[{\\"["], "entities": [], "extra": ' + "[" * (depth - 1) + "1" + "]" * (depth - 1) + "}"


@pytest.mark.parametrize("depth", [MAX_JSON_DEPTH + 1, 1_000_000])
@pytest.mark.parametrize("template", ["%s", "[%s]"])
def test_deep_json_is_rejected(create_file, depth, template):
    with pytest.raises(NerdistError, match=f"a.json:1: .*limit of {MAX_JSON_DEPTH} levels"):
        read(create_file(template % create_nested_record(depth), "a.json"))


def test_deep_json_is_rejected_alone(create_file):
    path = create_file("\n".join(map(create_nested_record, [2, 5000, 2])), "a.jsonl")
    documents, rejected = parse_chunk(next(iter_chunks(path)), Tokenizer())
    assert (len(documents), [record.line for record in rejected]) == (2, [2])


def test_json_at_depth_limit_round_trips(create_file, tmp_path):
    documents = read(create_file(create_nested_record(MAX_JSON_DEPTH), "a.jsonl"))
    write(documents, tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet") == documents


def test_entity_depth_limit(create_file):
    def write_record(depth):
        entities = [{"start": 0, "end": end + 1, "label": "X"} for end in range(depth)]
        entities.append({"start": depth, "end": depth + 1, "label": "X"})
        return create_file(json.dumps({"tokens": ["a"] * (depth + 1), "entities": entities}), "a.jsonl")

    assert read(write_record(MAX_ENTITY_DEPTH))
    with pytest.raises(NerdistError, match=f"a.jsonl:1: {MAX_ENTITY_DEPTH + 1} entities cover one token"):
        read(write_record(MAX_ENTITY_DEPTH + 1))
