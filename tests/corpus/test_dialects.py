"""Other tools' JSON records, and PubTator."""

import csv
import io
import json

import pytest

from nerdist.corpus import Tokenizer, get_sentences, read, summarize_warnings
from nerdist.corpus.formats import input_file, jsonl, records
from nerdist.errors import NerdistError

TEXT = "Zora Vell left Ombria ."
TOKENS = TEXT.split()
TAGS = ["B-PER", "I-PER", "O", "B-LOC", "O"]
TRIPLES = [[0, 9, "PER"], [15, 21, "LOC"]]
INCLUSIVE_TRIPLES = [[0, 1, "PER"], [3, 3, "LOC"]]
EXPECTED = [("Zora Vell", "PER"), ("Ombria", "LOC")]
REGIONS = [{"start": start, "end": end, "text": TEXT[start:end], "labels": [label]} for start, end, label in TRIPLES]
RESULT = [{"value": region} for region in REGIONS]
SPANS = [{"start": start, "end": end, "label": label} for start, end, label in TRIPLES]
PAIR = [TEXT, {"entities": TRIPLES}]


def create_objects(label_key):
    return [{"start": start, "end": last + 1, label_key: label} for start, last, label in INCLUSIVE_TRIPLES]


RECORDS_BY_DIALECT = {
    "piqn": {"tokens": TOKENS, "entities": create_objects("type"), "relations": {}, "ltokens": ["So"], "org_id": "a"},
    "cnn_ner": {"tokens": TOKENS, "sentence": TEXT, "entity_mentions": create_objects("entity_type")},
    "w2ner": {"sentence": TOKENS, "ner": [{"index": [0, 1], "type": "PER"}, {"index": [3], "type": "LOC"}]},
    "gliner": {"tokenized_text": TOKENS, "ner": INCLUSIVE_TRIPLES},
    "gliner_with_text": {"text": TEXT, "tokenized_text": TOKENS, "ner": INCLUSIVE_TRIPLES},
    "dygie": {"doc_key": "a", "sentences": [TOKENS[:3], TOKENS[3:]], "ner": [[[0, 1, "PER"]], [[3, 3, "LOC"]]]},
    "tags": {"tokens": TOKENS, "tags": TAGS},
    "tags_beside_parts_of_speech": {"tokens": TOKENS, "tags": ["NNP", "NNP", "VBD", "NNP", "."], "labels": TAGS},
    "tags_beside_chunks": {"tokens": TOKENS, "tags": ["B-NP", "I-NP", "B-VP", "B-NP", "O"], "ner": TAGS},
    "inclusive_triples": {"tokens": TOKENS, "ner": INCLUSIVE_TRIPLES},
    "spacy_doc": {"text": TEXT, "ents": SPANS, "tokens": [{"id": 0, "start": 0, "end": 4}]},
    "spacy_pair": PAIR,
    "spacy_paragraphs": {
        "paragraphs": [{"sentences": [{"tokens": [{"orth": token, "ner": tag} for token, tag in zip(TOKENS, TAGS)]}]}]
    },
    "prodigy": {"text": TEXT, "tokens": [{"text": token} for token in TOKENS], "spans": SPANS, "answer": "accept"},
    "doccano_data": {"data": TEXT, "label": TRIPLES},
    "cluener": {"text": TEXT, "label": {"PER": {"Zora Vell": [[0, 8]]}, "LOC": {"Ombria": [[15, 20]]}}},
    "label_studio_completions": {"data": {"body": TEXT}, "completions": [{"result": RESULT}]},
    "label_studio_storage": {"result": RESULT, "task": {"data": {"text": TEXT}}},
}
SERIALIZERS = {
    "line": json.dumps,
    "list": lambda record: json.dumps([record]),
    "indented": lambda record: json.dumps(record, indent=1),
    "indented_list": lambda record: json.dumps([record], indent=1),
}


def get_entities(sentences):
    return [(sentence.locate_span(span)[2], span.label) for sentence in sentences for span in sentence.entities]


def to_jsonl(*values):
    return "".join(json.dumps(value) + "\n" for value in values)


@pytest.fixture(autouse=True)
def shared_spacy_tokenizer(monkeypatch, spacy_tokenizer):
    monkeypatch.setattr(Tokenizer, "_create_spacy_tokenizer", lambda self: spacy_tokenizer)


@pytest.fixture(scope="module")
def spacy_tokenizer():
    return Tokenizer()._create_spacy_tokenizer()


@pytest.fixture
def read_text(create_file):
    return lambda content, name="data.json", **options: get_sentences(read(create_file(content, name), **options))


@pytest.mark.parametrize("dialect", RECORDS_BY_DIALECT)
@pytest.mark.parametrize("serializer", SERIALIZERS)
def test_dialect_is_read(read_text, dialect, serializer):
    sentences = read_text(SERIALIZERS[serializer](RECORDS_BY_DIALECT[dialect]), "data.txt")
    assert get_entities(sentences) == EXPECTED
    assert summarize_warnings(sentences) == []


@pytest.mark.parametrize("dialect", RECORDS_BY_DIALECT)
def test_dialect_is_prediction_input(dialect):
    sentences = records.parse_unlabelled(json.dumps(RECORDS_BY_DIALECT[dialect]), Tokenizer(), "data.json", 1)
    assert [token for sentence in sentences for token in sentence.tokens] == TOKENS
    assert get_entities(sentences) == []


@pytest.mark.parametrize(("dialect", "key"), [("cnn_ner", "doc_id"), ("dygie", "doc_key")])
def test_document_key_groups_sentences(create_file, dialect, key):
    content = to_jsonl(*(RECORDS_BY_DIALECT[dialect] | {key: name} for name in "aab"))
    assert [document.id for document in read(create_file(content, "data.jsonl"))] == ["a", "b"]


@pytest.mark.parametrize("keys", [("classes", "annotations"), ("annotations", "classes")])
def test_ner_annotator_skipped_text_is_counted(read_text, keys):
    export = {"classes": ["PER", "LOC"], "annotations": [None, PAIR, ["", {"entities": []}]]}
    sentences = read_text(json.dumps({key: export[key] for key in keys}))
    assert get_entities(sentences) == EXPECTED
    assert "no submitted annotation, which are left out: 1," in summarize_warnings(sentences)[0]


@pytest.mark.parametrize("separator", ["\n", ",\n", ""])
def test_indented_records_span_blocks(read_text, monkeypatch, separator):
    monkeypatch.setattr(input_file, "_BLOCK_SIZE", 7)
    text = json.dumps(RECORDS_BY_DIALECT["gliner"], indent=1)
    line_count = (text + separator).count("\n")
    sentences = read_text(separator.join([text] * 3))
    assert [sentence.line for sentence in sentences] == [1, 1 + line_count, 1 + 2 * line_count]


def test_indented_record_may_exceed_head(read_text):
    tokens = ["a"] * jsonl.HEAD_LENGTH
    [sentence] = read_text('{"entities": [],\n"tokens": ' + json.dumps(tokens, indent=1) + "}")
    assert sentence.tokens == tokens


@pytest.mark.parametrize("fields", [{"answer": "reject"}, {"answer": "ignore"}, {"_view_id": "ner"}])
def test_unaccepted_prodigy_task_is_counted(read_text, fields):
    accepted = RECORDS_BY_DIALECT["prodigy"]
    sentences = read_text(to_jsonl(accepted, accepted | fields))
    assert len(sentences) == 1
    assert summarize_warnings(sentences)[0].endswith("data.json:2.")


def test_last_prodigy_answer_is_selected(read_text):
    first = RECORDS_BY_DIALECT["prodigy"] | {"_input_hash": 7}
    sentences = read_text(to_jsonl(first, first | {"spans": SPANS[:1]}))
    assert get_entities(sentences) == EXPECTED[:1]


@pytest.mark.parametrize("is_minimal", [False, True])
def test_label_studio_text_is_the_quoted_field(read_text, is_minimal):
    data = {"title": "News", "body": TEXT}
    tasks = [{"data": data, "annotations": [{"result": result}]} for result in (RESULT, [])]
    sentences = read_text(json.dumps([data | {"label": REGIONS}, data] if is_minimal else tasks))
    assert [sentence.text for sentence in sentences] == [TEXT, TEXT]
    assert get_entities(sentences) == EXPECTED


def write_stored_annotation(create_file, name, task_id, **fields):
    """Writes one annotation, as Label Studio does in cloud storage."""
    annotation = {"result": RESULT, "task": {"id": task_id, "data": {"body": TEXT, "source": "news"}}} | fields
    return create_file(json.dumps(annotation), name)


@pytest.mark.parametrize(
    ("task_id", "fields", "reason"),
    [(7, {"updated_at": "2023"}, "Earlier annotations"), (8, {"was_cancelled": True}, "no submitted annotation")],
)
def test_stored_annotation_is_left_out(create_file, task_id, fields, reason):
    write_stored_annotation(create_file, "1", 7, updated_at="2024")
    path = write_stored_annotation(create_file, "2", task_id, result=RESULT[:1], **fields)
    sentences = get_sentences(read(path.parent))
    assert get_entities(sentences) == EXPECTED
    [warning] = summarize_warnings(sentences)
    assert reason in warning
    assert warning.endswith(f"{path}:1.")


def test_directory_without_annotations_is_rejected(create_file):
    path = write_stored_annotation(create_file, "1", 7, was_cancelled=True)
    with pytest.raises(NerdistError, match="no task has an annotation"):
        read(path.parent)


def test_text_column_names_task_field(create_file):
    path = write_stored_annotation(create_file, "1", 7, result=[])
    with pytest.raises(NerdistError, match="--text-column"):
        read(path)
    assert [sentence.text for sentence in get_sentences(read(path, text_column="body"))] == [TEXT]


def create_label_studio_table(text_column, delimiter, regions_cell):
    table = io.StringIO()
    header = ["annotation_id", "annotator", "id", "label", text_column]
    rows = [[1, 1, 1, regions_cell, TEXT], [2, 1, 2, "", "No entity"], ["", "", 3, "", "No annotation"]]
    csv.writer(table, delimiter=delimiter).writerows([header, *rows])
    return table.getvalue()


@pytest.mark.parametrize("text_column", ["text", "body"])
@pytest.mark.parametrize(("name", "delimiter"), [("data.csv", ","), ("data.tsv", "\t")])
def test_label_studio_table_is_read(read_text, text_column, name, delimiter):
    sentences = read_text(create_label_studio_table(text_column, delimiter, json.dumps(REGIONS)), name)
    assert [sentence.text for sentence in sentences] == [TEXT, "No entity"]
    assert get_entities(sentences) == EXPECTED


def test_truncated_region_cell_is_rejected(read_text):
    with pytest.raises(NerdistError, match=r":2: the cell 'label' is not a JSON list"):
        read_text(create_label_studio_table("text", ",", json.dumps(REGIONS)[:-5]), "data.csv")


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"text": "😀 Zora left", "entities": [[3, 7, "X"]]}, "Zora"),
        ({"text": "😀我在北京工作", "entities": [[3, 5, "X"]]}, "北京"),
        ({"text": "😀我在北京工作", "spans": [{"start": 4, "end": 6, "label": "X", "text": "北京"}]}, "北京"),
    ],
)
def test_offset_unit_defaults_to_code_points(read_text, record, expected):
    assert get_entities(read_text(to_jsonl(record))) == [(expected, "X")]


@pytest.mark.parametrize("outside_tag", ["O", "OUT", "0"])
def test_tag_scheme_follows_file(read_text, outside_tag):
    tags = [outside_tag if tag == "O" else tag for tag in TAGS]
    sentences = read_text(to_jsonl({"tokens": TOKENS, "tags": tags}, {"tokens": ["So"], "tags": [outside_tag]}))
    assert get_entities(sentences) == EXPECTED
    assert summarize_warnings(sentences) == []


def test_discontinuous_indices_are_counted(read_text):
    sentences = read_text(to_jsonl({"sentence": TOKENS, "ner": [{"index": [0, 3], "type": "X"}]}))
    assert get_entities(sentences) == []
    assert summarize_warnings(sentences)[0].startswith("Discontinuous entities")


@pytest.mark.parametrize(
    ("record", "count", "convention"),
    [
        ({"tokens": TOKENS, "entities": [[0, 1, "PER"], [0, 2, "X"], [3, 3, "LOC"]]}, 2, "inclusive"),
        ({"text": TEXT, "entities": [[0, 8, "PER"], [15, 20, "LOC"]]}, 1, "inclusive"),
        ({"tokenized_text": TOKENS[:4], "ner": [[0, 2, "PER"], [0, 1, "X"], [3, 4, "LOC"]]}, 1, "exclusive"),
        ({"tokenized_text": TOKENS, "ner": [[0, 2, "PER"], [3, 4, "LOC"]]}, 30, "exclusive"),
    ],
)
def test_contradicted_end_convention_is_rejected(read_text, record, count, convention):
    with pytest.raises(NerdistError, match=f":1: .*end offsets look {convention}"):
        read_text(to_jsonl(*[record] * count))


@pytest.mark.parametrize("key", ["tokens", "tokenized_text"])
def test_stray_empty_entity_does_not_confirm_inclusive_end(read_text, key):
    content = to_jsonl(*[{key: TOKENS, "ner": [[0, 2, "PER"]]}] * 200, {key: TOKENS, "ner": [[3, 3, "LOC"]]})
    with pytest.raises(NerdistError, match="end offsets look exclusive"):
        read_text(content)


def test_unconfirmed_inclusive_end_is_reported(read_text):
    sentences = read_text(to_jsonl({"tokenized_text": TOKENS, "ner": [[0, 1, "PER"]]}))
    assert "read as inclusive" in summarize_warnings(sentences)[0]


@pytest.mark.parametrize(
    ("value", "seen"),
    [
        ({"tokens": TOKENS, "ner": [[0, 2, "PER"], [3, 4, "LOC"]]}, "'tokens', 'ner'"),
        ({"documents": [{"text": TEXT}]}, "'documents'"),
        ([TEXT, TEXT], "Zora"),
        ([[["Zora", "B-PER"]]], "B-PER"),
        (7, "7"),
    ],
)
@pytest.mark.parametrize("indent", [None, 1])
def test_unknown_layout_is_described(read_text, value, seen, indent):
    with pytest.raises(NerdistError, match=rf"data.json:\d: .*{seen}") as exception_info:
        read_text(json.dumps(value, indent=indent))
    assert "not valid JSON" not in str(exception_info.value)


@pytest.mark.parametrize("export", [[PAIR], {"annotations": [PAIR]}])
def test_concatenated_exports_are_rejected(read_text, export):
    with pytest.raises(NerdistError, match="end of the file after the list of records"):
        read_text(to_jsonl(export, export))


PUBTATOR_LINES = [
    "7|t|Zora Vell left.",
    '7|a|She saw "Old" Ombria.',
    "7\t0\t9\tZora Vell\tPER\tD1",
    "7\t25\t36\tOld  Ombria\tLOC\tD2|D3\tOld|Ombria",
    "7\tCID\tD1\tD2",
    "",
    "8|t|Ombria",
    "8|a|",
    "8\t0\t6\tOmbria\tLOC",
    "8\t0\t60\tOmbria\tLOC",
]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_pubtator_is_read(create_file, line_end):
    documents = read(create_file(line_end.join(PUBTATOR_LINES)))
    sentences = get_sentences(documents)
    assert [document.id for document in documents] == ["7", "8"]
    assert get_entities(sentences) == [("Zora Vell", "PER"), ('Old" Ombria', "LOC"), ("Ombria", "LOC")]
    assert "data.txt:10: the 'LOC' entity from 0 to 60" in summarize_warnings(sentences)[-1]


def test_pubtator_is_prediction_input(read_text):
    sentences = read_text("\n".join(PUBTATOR_LINES), "data.txt", labelled=False)
    assert [sentence.tokens[0] for sentence in sentences] == ["Zora", "Ombria"]
    assert get_entities(sentences) == []


@pytest.mark.parametrize(("padding", "start"), [("  ", 10), ("", 11), (" ", 11)])
def test_pubtator_title_may_gain_or_lose_spaces(read_text, padding, start):
    content = f"7|t|Zora Vell{padding}\n7|a|Ombria\n7\t0\t9\tZora Vell\tPER\n7\t{start}\t{start + 6}\tOmbria\tLOC\n"
    sentences = read_text(content, "data.txt")
    assert get_entities(sentences) == EXPECTED
    assert read_text(content, "data.txt", labelled=False)[0].text == sentences[0].text
