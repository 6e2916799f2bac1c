"""The exports of Label Studio, doccano and spaCy."""

import json
from copy import deepcopy

import pytest
import spacy
from spacy.tokens import Doc, DocBin, Span

from nerdist.corpus import get_sentences, read, summarize_warnings, write
from nerdist.errors import NerdistError

TEXT = "Anna met Bob"
ANNA = {"start": 0, "end": 4, "text": "Anna", "labels": ["PER"]}
BOB = {"start": 9, "end": 12, "text": "Bob", "labels": ["PER"]}


def get_entity_texts(sentences):
    texts = []
    for sentence in sentences:
        texts.append([sentence.locate_span(span)[2] for span in sentence.entities])
    return texts


def create_min_record(task_id, annotation_id, updated_at=None, **controls):
    metadata = {"annotator": 1 if annotation_id else "", "annotation_id": annotation_id, "updated_at": updated_at}
    return {"text": TEXT, "id": task_id, **controls, **metadata}


@pytest.fixture
def read_records(create_file):
    def read_sentences(*records, **options):
        content = "".join(json.dumps(record) + "\n" for record in records)
        return get_sentences(read(create_file(content, "export.jsonl"), **options))

    return read_sentences


@pytest.fixture
def read_docs(create_file):
    def read_sentences(*docs, **options):
        return get_sentences(read(create_file(DocBin(docs=docs).to_bytes(), "docs.spacy"), **options))

    return read_sentences


def create_doc(tags, **groups):
    doc = Doc(spacy.vocab.Vocab(), TEXT.split(), ents=tags)
    for key, spans in groups.items():
        doc.spans[key] = [Span(doc, *span) for span in spans]
    return doc


@pytest.mark.parametrize(
    "unannotated",
    [
        create_min_record(2, None),
        {"id": 2, "data": {"text": TEXT}, "annotations": []},
        {"id": 2, "data": {"text": TEXT}, "annotations": [{"was_cancelled": True, "result": []}]},
    ],
)
def test_unannotated_task_is_excluded(read_records, unannotated):
    sentences = read_records(create_min_record(1, 1, label=[ANNA]), unannotated)
    assert get_entity_texts(sentences) == [["Anna"]]
    [warning] = summarize_warnings(sentences)
    assert "no submitted annotation, which are left out: 1," in warning
    assert warning.endswith("export.jsonl:2.")


def test_unannotated_task_is_prediction_input(read_records):
    assert len(read_records(create_min_record(1, None), labelled=False)) == 1


def test_empty_annotation_is_negative_example(read_records):
    sentences = read_records(create_min_record(1, 1, label=[ANNA]), create_min_record(2, 2))
    assert get_entity_texts(sentences) == [["Anna"], []]


@pytest.mark.parametrize("step", [1, -1])
def test_latest_annotation_is_selected(read_records, step):
    records = [
        create_min_record(1, 1, "2021", label=[ANNA]),
        create_min_record(1, 2, "2023", label=[BOB]),
        create_min_record(1, 3, "2022"),
    ]
    sentences = read_records(*records[::step])
    assert get_entity_texts(sentences) == [["Bob"]]
    assert "same task, which are left out: 2," in summarize_warnings(sentences)[0]


def test_equal_ids_across_projects_are_kept(read_records):
    other_project = create_min_record(1, 1, label=[ANNA]) | {"text": "Anna left"}
    assert len(read_records(create_min_record(1, 1, label=[ANNA]), other_project)) == 2


@pytest.mark.parametrize("names", [("label", "people"), ("a", "b"), ("entities", "labels")])
def test_every_labels_control_is_read(read_records, names):
    controls = dict(zip(names, ([ANNA], [BOB])))
    assert get_entity_texts(read_records(create_min_record(1, 1, **controls))) == [["Anna", "Bob"]]


def test_region_without_label_is_rejected(read_records):
    result = [{"value": {"start": 0, "end": 4, "taxonomy": [["PER"]]}}]
    with pytest.raises(NerdistError, match=r":1: an entity must look like.*taxonomy"):
        read_records({"data": {"text": TEXT}, "annotations": [{"result": result}]})


@pytest.mark.parametrize(
    ("text", "start", "end", "expected"),
    [
        ("😀 Anna left", 3, 7, "Anna"),
        ("😀 Anna left", 2, 6, "Anna"),
        ("😀😀 met Anna", 9, 13, "Anna"),
        ("😀 Anna😀 left", 3, 9, "Anna😀"),
        ("😀我在北京工作", 4, 6, "北京"),
        ("So\r\nAnna left", 3, 7, "Anna"),
        ("So\r\nAnna left", 4, 8, "Anna"),
        ("😀😀😀\r\nAnna\r\nleft", 7, 11, "Anna"),
    ],
)
def test_doccano_offset_unit(read_records, text, start, end, expected):
    sentences = read_records(
        {"text": text, "label": [[start, end, "X"]]},
        {"text": text, "entities": [{"start_offset": start, "end_offset": end, "label": "X"}]},
    )
    assert get_entity_texts(sentences) == [[expected], [expected]]
    assert len(summarize_warnings(sentences)) == (text[start:end] != expected)


@pytest.mark.parametrize(("offsets", "expected"), [([2, 6], "UK"), ([3, 7], "US")])
def test_ambiguous_offsets_follow_file(read_records, offsets, expected):
    ambiguous = {"text": "😀😀😀 US UK EU", "label": [[7, 9, "X"]]}
    sentences = read_records(ambiguous, {"text": "😀 Anna left", "label": [[*offsets, "X"]]})
    assert get_entity_texts(sentences) == [[expected], ["Anna"]]


def test_missing_annotation_is_excluded(read_docs):
    sentences = read_docs(create_doc(["B-PER", "O", None]), create_doc(["B-PER", "O", "B-PER"]), create_doc(None))
    assert get_entity_texts(sentences) == [["Anna", "Bob"]]
    [warning] = summarize_warnings(sentences)
    assert "missing entity annotation, which are left out: 2," in warning


def test_missing_annotation_is_prediction_input(read_docs):
    assert len(read_docs(create_doc(None), labelled=False)) == 1


@pytest.mark.parametrize(
    ("tags", "groups", "expected"),
    [
        (None, {"sc": [(0, 1, "PER")], "other": [(1, 2, "X")]}, ["Anna"]),
        (None, {"sc": []}, []),
        (None, {"people": [(0, 1, "PER")], "verbs": [(1, 2, "V")]}, ["Anna", "met"]),
        (["B-PER", "O", "O"], {"nested": [(0, 1, "PER"), (0, 3, "X")]}, ["Anna met Bob", "Anna"]),
        (["O", "O", "O"], {"incorrect_spans": [(1, 2, "ORG")]}, []),
        (["B-PER", "O", "O"], {"coref_clusters_1": [(0, 1, "MENTION"), (2, 3, "MENTION")]}, ["Anna"]),
        (["B-PER", "O", "O"], {"chain": [(0, 1), (2, 3)]}, ["Anna"]),
    ],
)
def test_span_group_selection(read_docs, tags, groups, expected):
    assert get_entity_texts(read_docs(create_doc(tags, **groups))) == [expected]


def test_ambiguous_span_group_is_rejected(read_docs):
    with pytest.raises(NerdistError, match=r":1: the span groups 'wrong' differ from doc\.ents"):
        read_docs(create_doc(["B-PER", "O", "O"], wrong=[(1, 2, "ORG")]))


def iterate_mutations(value, replacement):
    """Yields copies of a JSON value, each with one node replaced."""
    yield replacement
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for child in iterate_mutations(value[key], replacement):
                mutated = deepcopy(value)
                mutated[key] = child
                yield mutated


@pytest.mark.parametrize(
    "record",
    [
        {"doc": "a", "tokens": ["a"], "entities": [{"start": 0, "end": 1, "label": "X", "score": 1, "text": "a"}]},
        {"tokens": ["a"], "ner_tags": ["B-X"]},
        {"text": "😀 a", "label": [[3, 4, "X"]]},
        {"text": "😀 a", "entities": [{"start_offset": 3, "end_offset": 4, "label": "X"}]},
        {"data": {"text": TEXT}, "annotations": [{"updated_at": "2020", "result": [{"value": ANNA}]}]},
        create_min_record(1, 1, "2020", label=[ANNA]),
        {"result": [{"value": ANNA}], "task": {"data": {"body": TEXT}}},
        {"sentence": ["a"], "ner": [{"index": [0], "type": "X"}]},
        {"doc_key": "a", "sentences": [["a"]], "ner": [[[0, 0, "X"]]]},
        {"paragraphs": [{"sentences": [{"tokens": [{"orth": "a", "ner": "U-X"}]}]}]},
        {"text": "😀 a", "label": {"X": {"a": [[2, 2]]}}},
        {"text": "a", "tokens": [{"id": 0}], "spans": [{"start": 0, "end": 1, "label": "X"}], "answer": "accept"},
    ],
)
def test_wrong_type_raises_nerdist_error(tmp_path, monkeypatch, record):
    pipeline = spacy.blank("xx")
    monkeypatch.setattr(spacy, "blank", lambda language: pipeline)  # each read() would otherwise build its own
    path = tmp_path / "export.jsonl"
    placeholder = "PLACEHOLDER"
    deep_value = "[" * 50 + "]" * 50
    values = ["null", "true", "-1", "1.5", "1" + "0" * 400, '""', '"x"', "[]", "[null]", '{"a": {}}', deep_value]
    rejected_count = 0
    for mutated in iterate_mutations(record, placeholder):
        for value in values:
            line = json.dumps(mutated).replace(json.dumps(placeholder), value)
            path.write_text(f"{json.dumps(record)}\n{line}\n{line}\n")
            try:
                write(read(path), tmp_path / "output.jsonl")
            except NerdistError as error:
                assert str(error).startswith((f"{path}:2: ", f"{path}:3: "))
                rejected_count += 1
    assert rejected_count > len(values)
