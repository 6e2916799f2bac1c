"""Round trips through every format, directory inputs, and the formats that have no test file of their own."""

import gzip
import json
from dataclasses import replace

import pyarrow
import pytest
from pyarrow import parquet

from nerdist.corpus import Document, Sentence, Span, Tokenizer, convert, get_sentences, read, summarize_warnings, write
from nerdist.errors import NerdistError

TEXT = "Zora Vell left Ombria."
TOKENS = ["Zora", "Vell", "left", "Ombria"]
EXPECTED_ENTITIES = [("Zora Vell", "PER"), ("Ombria", "LOC")]

OVERLAPPING_SPANS = [Span(0, 3, "ORG"), Span(0, 3, "FIRM"), Span(2, 4, "ODD"), Span(2, 3, "LOC")]
TOKENIZED_DOCUMENTS = [
    Document([Sentence(["Bank", "of", "Ombria", "=1+1", '"', "é😀"], OVERLAPPING_SPANS), Sentence(["No"])], "a"),
    Document([Sentence(["Vell"], [Span(0, 1, "PER")])], "b"),
]
RAW_TEXT = '=😀 Bank of\r\nOmbria,  "Vell"\te\u0301. It fell. '
OUTPUT_NAMES = [
    "out.jsonl",
    "out.json",
    "out.jsonl.gz",
    "out.csv",
    "out.tsv",
    "out.parquet",
    "out.spacy",
    "out.conll",
    "brat",
]


def get_entities(documents):
    """Returns the (text, label) pair of each entity."""
    entities = []
    for sentence in get_sentences(documents):
        entities += [(sentence.locate_span(span)[2], span.label) for span in sentence.entities]
    return entities


def get_entities_by_document(documents):
    """Returns each document's sorted entities, without white space in their texts."""
    entities_by_document = []
    for document in documents:
        entities = [("".join(text.split()), label) for text, label in get_entities([document])]
        entities_by_document.append(sorted(entities))
    return entities_by_document


def get_tokens(documents):
    return [sentence.tokens for sentence in get_sentences(documents)]


def write_and_read(documents, path):
    write(documents, path, format="brat" if str(path).endswith("brat") else None)
    return read(path)


@pytest.mark.parametrize("name", OUTPUT_NAMES)
def test_tokenized_round_trip(tmp_path, name):
    actual = write_and_read(TOKENIZED_DOCUMENTS, tmp_path / name)
    assert get_entities_by_document(actual) == get_entities_by_document(TOKENIZED_DOCUMENTS)
    if name != "brat":  # brat stores no tokens
        assert get_tokens(actual) == get_tokens(TOKENIZED_DOCUMENTS)


@pytest.mark.parametrize("name", OUTPUT_NAMES)
def test_raw_text_round_trip(tmp_path, name):
    passage = Tokenizer()(RAW_TEXT, [Span(3, 18, "ORG"), Span(12, 18, "LOC"), Span(22, 25, "PART")])
    expected = [Document([passage], "a")]
    actual = write_and_read(expected, tmp_path / name)
    assert get_entities_by_document(actual) == get_entities_by_document(expected)
    if name != "out.conll":  # a column file stores no text
        [actual_passage] = actual[0].sentences
        assert actual_passage.text == RAW_TEXT
        assert actual_passage.get_output_spans() == passage.get_output_spans()


def test_docbin_keeps_offsets_beside_markup(tmp_path):
    passage = Tokenizer()("<b>Zora</b> <i>left</i> Ombria[1]", [Span(3, 7, "PER"), Span(24, 30, "LOC")])
    assert get_entities(write_and_read([Document([passage])], tmp_path / "out.spacy")) == [
        ("Zora", "PER"),
        ("Ombria", "LOC"),
    ]


@pytest.mark.parametrize("name", OUTPUT_NAMES)
def test_url_round_trip(tmp_path, name):
    url = f"memory://{tmp_path.name}/{name}"
    expected = get_entities_by_document(TOKENIZED_DOCUMENTS)
    assert get_entities_by_document(write_and_read(TOKENIZED_DOCUMENTS, url)) == expected
    assert get_entities_by_document(read(f"memory://{tmp_path.name}/*")) == expected


@pytest.mark.parametrize("name", OUTPUT_NAMES)
def test_input_url_is_not_overwritten(tmp_path, name):
    url = f"memory://{tmp_path.name}/{name}"
    write_and_read(TOKENIZED_DOCUMENTS, url)
    with pytest.raises(NerdistError, match="would overwrite"):
        convert(url, url)


def test_error_redacts_url_credentials():
    with pytest.raises(NerdistError, match="Cannot read") as exception_info:
        read("unknown://user:secret@host/a.jsonl?key=secret")
    assert "secret" not in str(exception_info.value)


def create_region(start, end, label):
    return {"start": start, "end": end, "text": TEXT[start:end], "labels": [label]}


TRIPLES = [[0, 9, "PER"], [15, 21, "LOC"]]
REGIONS = [create_region(*triple) for triple in TRIPLES]
LABEL_RESULTS = [{"type": "labels", "value": region} for region in REGIONS]
ANNOTATIONS = [
    {"result": [{"type": "labels", "value": create_region(0, 4, "OLD")}], "updated_at": "2020"},
    {"result": [*LABEL_RESULTS, {"type": "choices"}], "updated_at": "2021"},
    {"result": [], "was_cancelled": True, "updated_at": "2022"},
]
OFFSET_ENTITIES = [{"start_offset": start, "end_offset": end, "label": label} for start, end, label in TRIPLES]
RECORDS_BY_DIALECT = {
    "hugging_face": {"tokens": TOKENS, "ner_tags": ["B-PER", "I-PER", "O", "B-LOC"]},
    "doccano": {"text": TEXT, "label": TRIPLES},
    "doccano_relations": {"text": TEXT, "entities": OFFSET_ENTITIES},
    "label_studio": {"data": {"text": TEXT}, "annotations": ANNOTATIONS},
    "label_studio_min": {"text": TEXT, "label": REGIONS},
}


def serialize_windows_list(record):
    return "\ufeff" + json.dumps([record], indent=1).replace("\n", "\r\n")


@pytest.mark.parametrize("dialect", RECORDS_BY_DIALECT)
@pytest.mark.parametrize("serialize", [json.dumps, serialize_windows_list])
def test_dialect_is_read(create_file, dialect, serialize):
    path = create_file(serialize(RECORDS_BY_DIALECT[dialect]), "export.json")
    assert get_entities(read(path)) == EXPECTED_ENTITIES
    assert get_tokens(read(path, labelled=False))[0][:4] == TOKENS


def test_parquet_metadata_names_numbered_tags(tmp_path):
    features = {"ner_tags": {"feature": {"names": ["O", "B-PER", "I-PER", "B-LOC"]}}}
    table = pyarrow.table({"tokens": [TOKENS], "ner_tags": [[1, 2, 0, 3]]})
    table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    parquet.write_table(table, tmp_path / "train.parquet")
    assert get_entities(read(tmp_path / "train.parquet")) == EXPECTED_ENTITIES


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'id,text\n7,"Zora, left"\n'),
        ("a.csv", "\ufeffid;Text\r\n7;Zora, left\r\n\r\n"),
        ("a.csv", '"id","text",\n"7","Zora, left",'),
        ("a.tsv", "id\ttext\n7\tZora, left\n"),
        ("a.csv", 'id,text\n  \n7,"Zora, left"\n,\n'),
        ("a.csv.gz", gzip.compress(b'id,text\n7,"Zora, left"\n', mtime=0)),
    ],
)
def test_text_table_is_read(create_file, name, content):
    [passage] = get_sentences(read(create_file(content, name), labelled=False))
    assert passage.extra == {"id": "7", "text": "Zora, left"}


@pytest.mark.parametrize(
    ("content", "entity_text"),
    [("text\tO\nNew Vell\tB-PER\n", "New Vell"), ("text\tlabel\nVell\tB-PER\nleft\tO\n", "Vell")],
)
def test_tsv_with_tags_is_column_file(create_file, content, entity_text):
    assert get_entities(read(create_file(content, "a.tsv"))) == [(entity_text, "PER")]


def test_tsv_without_tags_is_text_table(create_file):
    [passage] = get_sentences(read(create_file("text\tlabel\nVell left\tnews\n", "a.tsv"), labelled=False))
    assert passage.text == "Vell left"


@pytest.mark.parametrize("text", ["=1+1", "@x", "-x", "'=x", "+A1"])
def test_csv_formula_is_escaped(tmp_path, text):
    path = tmp_path / "out.csv"
    passage = replace(Tokenizer()(text), extra={text: -1})
    write([Document([passage])], path)
    assert path.read_text() == f"text,'{text},entities\n'{text},-1,[]\n"
    assert read(path)[0].sentences[0].text == text


@pytest.fixture(params=["\n", "\r\n"], ids=["lf", "crlf"])
def brat_directory(request, create_file, tmp_path):
    line_end = request.param
    lines = ["T1\tPER 0 4;5 9\tZora Vell", "A1\tSure T1", "T2\tLOC 15 21\tOmbria", "T3\tX 0 4;10 14\tZora left", ""]
    create_file(f"Zora{line_end}Vell left Ombria.", "a.txt")
    create_file(line_end.join(lines), "a.ann")
    create_file("[entities]", "annotation.conf")
    return tmp_path


@pytest.mark.parametrize("name", [".", "a.txt", "*.ann"])
def test_brat_joins_fragments_across_lines(brat_directory, name):
    assert get_entities_by_document(read(brat_directory / name)) == [[("Ombria", "LOC"), ("ZoraVell", "PER")]]


@pytest.mark.parametrize("name", [".", "a.txt", "*.ann"])
def test_brat_warns_of_discontinuous_entity(brat_directory, name):
    warnings = summarize_warnings(get_sentences(read(brat_directory / name)))
    assert "Discontinuous entities, which are left out: 1" in warnings[0]


def test_brat_rejects_nonempty_output_directory(brat_directory):
    with pytest.raises(NerdistError, match="already exists"):
        write(TOKENIZED_DOCUMENTS, brat_directory, format="brat")


def test_brat_text_is_not_overwritten(brat_directory):
    with pytest.raises(NerdistError, match="would overwrite"):
        convert(brat_directory / "a.ann", brat_directory / "a.txt")


@pytest.fixture
def text_directory(create_file, tmp_path):
    (tmp_path / "in").mkdir()
    for name, content in {"b.txt": "Vell left. So?", "in/c.txt": "", "a.txt": "Zora came home"}.items():
        create_file(content, name)
    return tmp_path


@pytest.mark.parametrize(("pattern", "expected"), [(".", ["a.txt", "b.txt", "c.txt"]), ("*.txt", ["a.txt", "b.txt"])])
def test_files_are_read_in_order(text_directory, pattern, expected):
    assert [document.id for document in read(text_directory / pattern, labelled=False)] == expected


def test_glob_match_is_not_overwritten(text_directory):
    with pytest.raises(NerdistError, match="would overwrite"):
        convert(text_directory / "*.txt", text_directory / "b.txt")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '[\n{"text": "a", "entities": []},\n{"text": 1}]', ':3: a record needs "tokens"'),
        ("a.json", '[\n{"text": "a", "entities": []}\n', ":2: not valid JSON"),
        ("a.json", "[]", ": holds no records"),
        ("a.json", '[{"data": {"text": "a"}, "annotations": []}]', ":1: no task has an annotation"),
        ("a.jsonl", '{"tokens": ["a"], "ner_tags": [1]}', ":1: .*to_parquet"),
        ("a.jsonl", '{"tokens": ["a"], "ner_tags": []}', ":1: .*a tag for each"),
        ("a.jsonl", b'{"text": "a", "entities": []}\n{"text": "\xe9"}', ":2: .*--encoding"),
        ("a.jsonl.gz", gzip.compress(b'{"text": "a"}', mtime=0)[:-9], " is damaged"),
        ("a.tsv", "Report\nid\ttext\n1\ta b\n2\tc d\n", ":1: expected .*text"),
        ("a.csv", "id,body\n1,a\n", ":1: expected .*text"),
        ("a.csv", 'text,entities\n"a\nb",[]\nc,d,[]\n', ":4: expected 2 cells"),
        ("a.csv", 'text,entities\n"a,[]\n', ":2: unexpected end"),
        ("a.csv", "text,entities\na,PER\n", ":2: .*JSON"),
        ("a.parquet", "text", ": this is not a whole Parquet"),
        ("a.spacy", "text", ": this is not a spaCy DocBin"),
        ("a.ann", "T1\tPER 0 3\tZora\n", ":1: characters 0 to 3 are 'Zor'"),
        ("a.ann", "\nT1 PER 0 4 Zora\n", ":2: expected an entity"),
        ("ann_morphosyntax.xml", "<a>\n<b></a>", ":2: not valid XML"),
    ],
)
def test_error_names_location(create_file, name, content, message):
    create_file(TEXT, "a.txt")
    with pytest.raises(NerdistError, match=name + message):
        read(create_file(content, name))
