"""How predict reads its input: format inference, document IDs, URLs and streaming."""

import gzip
import json
import tempfile

import pyarrow
import pytest
from pyarrow import parquet

from nerdist.corpus import Tokenizer, get_sentences, read
from nerdist.corpus.chunking import ChunkReader, parse_chunk
from nerdist.corpus.formats import input_file, streaming
from nerdist.errors import NerdistError
from tests.http_server import http_server  # noqa: F401

TOKENIZER = Tokenizer()


def create_reader(path, format=None):
    return ChunkReader(path, format, "utf-8", TOKENIZER, lambda message: None)


def read_documents(path, format=None):
    documents = []
    for chunk in create_reader(path, format).iter_chunks(1000):
        parsed, rejected = parse_chunk(chunk, TOKENIZER)
        assert not rejected
        documents += parsed
    return documents


def read_texts(path, format=None):
    return [sentence.text for sentence in get_sentences(read_documents(path, format))]


@pytest.mark.parametrize(
    "text",
    [
        "Alice:\tZadoudo was born in Brapoford.\nBob:\tShe left the Bank of Ombria.\n",
        "Alice:\tHello.\n\nBob:\tGoodbye.\n",
        "Zadoudo was born in Brapoford.\tHe works at the Bank of Ombria.\n",
        "John Smith O\nMaria Garcia B\n",
        "John Smith O\nMaria Garcia B\nZora Vell O\nAnna Lind O\n",
        "ZADOUDO DRITHAMAN VISITS BRAPOFORD\nBANK OF OMBRIA FAILS\n",
        '{"level":"info"} Obama logged in from Paris\n',
        '[{"level":"info"}] Obama logged in from Paris\n',
        "# Meeting in Brapoford\n# Zadoudo Drithaman spoke\nThanks\n",
        "1 Zora left Ombria\n2 Vell left Brapoford\n",
        "Take vitamin B-12\nBuy vitamin B-6\n",
        "Send an E-mail\n",
        "张三在北京工作。\n李四去了上海。\n",
        "Zora\n" * 20_000 + "Vell left Ombria in May.\n",
        "",
    ],
    ids=lambda text: text[:20],
)
@pytest.mark.parametrize("name", ["input.txt", "input"])
def test_prose_is_raw_text(create_file, name, text):
    assert read_texts(create_file(text, name)) == [text]


@pytest.mark.parametrize(
    ("name", "content", "format"),
    [
        ("a.txt", "Zora\nleft\n\nOmbria\n", None),
        ("a.txt", "# id = 1\nZora\nleft\n\nOmbria\n", None),
        ("a.txt", "Zora NNP B-PER\nleft VBD O\n\nOmbria NNP B-LOC\n", None),
        ("a.txt", "Zora PER\nleft O\n\nOmbria LOC\n", None),
        ("a.txt", "Zora\tO\nleft\tO\n\nOmbria\tO\n", None),
        ("a.conll", "Zora NNP\nleft VBD\n\nOmbria NNP\n", None),
        ("a.tsv", "Zora\tNNP\nleft\tVBD\n\nOmbria\tNNP\n", None),
        ("a.txt", "Zora NNP\nleft VBD\n\nOmbria NNP\n", "columns"),
    ],
)
def test_column_evidence(create_file, name, content, format):
    sentences = get_sentences(read_documents(create_file(content, name), format))
    assert [sentence.tokens for sentence in sentences] == [["Zora", "left"], ["Ombria"]]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("id\ttext\tsource\n1\tOmbria\tweb\n2\tBrapoford\tweb\n", ["Ombria", "Brapoford"]),
        (
            'id\ttext\n1\t"Zora came.\n2\tShe left.\n3\t6 feet 2"\n4\tSo\n',
            ['"Zora came.', "She left.", '6 feet 2"', "So"],
        ),
        ('id\ttext\n1\t"Hi," she said.\n2\t"Bye', ['"Hi," she said.', '"Bye']),
        ('id\ttext\n1\t"Zora ""V""\nleft."\n2\t"So"\n', ['Zora "V"\nleft.', "So"]),
    ],
)
def test_tsv_records(create_file, content, expected):
    assert read_texts(create_file(content, "a.tsv")) == expected


def test_tsv_quote_spanning_rows_is_rejected(create_file):
    with pytest.raises(NerdistError, match=r"a\.tsv:2: a quote opens"):
        read_texts(create_file('id\ttext\n1\t"Zora came.\n\n2\t6 feet 2"\n', "a.tsv"))


@pytest.mark.parametrize(
    ("files", "name"),
    [
        ({"report.txt": "Zora left Ombria."}, "report.txt"),
        ({"report.txt": "Zora\nleft\n"}, "report.txt"),
        ({"report.conll": "-DOCSTART- O\n\nZora B-PER\n"}, "report.conll#1"),
        ({"report.txt": "Zora left", "report.ann": ""}, "report"),
    ],
)
def test_equal_file_names_get_unique_ids(tmp_path, create_file, files, name):
    for directory in ("feb", "jan"):
        (tmp_path / directory).mkdir()
        for file_name, content in files.items():
            create_file(content, f"{directory}/{file_name}")
    for documents in (read_documents(tmp_path), read(tmp_path, labelled=False)):
        assert [document.id for document in documents] == [f"feb/{name}", f"jan/{name}"]


def test_undecodable_file_name_is_escaped(tmp_path, create_file):
    create_file("Zora left Ombria.", "caf\udce9.txt")
    assert [document.id for document in read_documents(tmp_path)] == ["caf\\udce9.txt"]


def test_documents_end_with_their_file(tmp_path, create_file):
    for name in ("a.jsonl", "b.jsonl"):
        create_file('{"doc": 1, "tokens": ["Zora"]}\n' * 2, name)
    assert [len(document.sentences) for document in read_documents(tmp_path)] == [2, 2]


@pytest.mark.parametrize("suffix", [".jsonl", ".jsonl.gz", ".parquet"])
def test_http_without_range_requests(http_server, tmp_path, monkeypatch, suffix):  # noqa: F811
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    records = [{"tokens": [str(index) + "x" * 100_000]} for index in range(120)]
    content = "\n".join(map(json.dumps, records)).encode()
    if suffix == ".parquet":
        sink = pyarrow.BufferOutputStream()
        parquet.write_table(pyarrow.Table.from_pylist(records), sink, compression="none")
        content = sink.getvalue().to_pybytes()
    url = http_server.publish(f"/a{suffix}", gzip.compress(content, 0) if suffix.endswith(".gz") else content)
    assert [{"tokens": sentence.tokens} for sentence in get_sentences(read_documents(url))] == records
    assert not list(tmp_path.iterdir())


def test_truncated_download_is_rejected(http_server):  # noqa: F811
    http_server.missing_byte_count = 100
    with pytest.raises(NerdistError, match=r"Cannot read .*not completed"):
        read_documents(http_server.publish("/a.jsonl", b'{"tokens": ["a"]}\n'))


def test_compressed_size_is_measured(create_file):
    path = create_file(gzip.compress(b'{"text": "a"}\n' * 1_000_000), "a.jsonl.gz")
    assert create_reader(path).estimate_size(10**8) == 14_000_000
    assert create_reader(path).estimate_size(10**6) > 10**6


@pytest.mark.parametrize("block_size", [7, 64, 1000])
def test_json_list_across_blocks(create_file, monkeypatch, block_size):
    monkeypatch.setattr(input_file, "_BLOCK_SIZE", block_size)
    records = [{"tokens": ["é😀" * index], "id": [index * 1.5e10, True, None]} for index in range(40)]
    sentences = get_sentences(read_documents(create_file(json.dumps(records, indent=1) + "\n" * 99, "a.json")))
    assert [{"tokens": sentence.tokens} | sentence.extra for sentence in sentences] == records
    assert [sentence.line for sentence in sentences] == list(range(2, 402, 10))


@pytest.fixture
def small_segments(monkeypatch):
    monkeypatch.setattr(streaming, "SEGMENT_LENGTH", 1500)
    monkeypatch.setattr(input_file, "_BLOCK_SIZE", 500)


@pytest.mark.parametrize("document_length", [None, 1, 7, 400])
def test_column_segments_equal_whole_file(create_file, small_segments, document_length):
    markers = ["-DOCSTART- O\n\n" if document_length and index % document_length == 0 else "" for index in range(900)]
    path = create_file("".join(f"{marker}Zora{index} B-PER\nleft O\n\n" for index, marker in enumerate(markers)))
    actual = read_documents(path)
    expected = read(path, labelled=False)
    assert actual == expected
    expected_lines = [sentence.line for sentence in get_sentences(expected)]
    assert [sentence.line for sentence in get_sentences(actual)] == expected_lines


def test_column_segment_error_has_file_line(create_file, small_segments):
    path = create_file("Zora NNP B-PER\nleft VBD O\n\n" * 900 + "New York NNP B-LOC\n")
    chunks = create_reader(path).iter_chunks(1000)
    assert next(chunks)
    with pytest.raises(NerdistError, match=r"data\.txt:2701: expected 3 columns"):
        list(chunks)
