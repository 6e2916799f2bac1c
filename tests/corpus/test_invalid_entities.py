"""An invalid entity is omitted and counted, unless most entities of its file or corpus are invalid."""

import json

import pytest

from nerdist.corpus import get_sentences, read, summarize_warnings
from nerdist.errors import NerdistError

TEXT = "Zora left Ombria"
TOKENS = TEXT.split()
VALID_RECORD = {"tokens": TOKENS, "entities": [{"start": 0, "end": 1, "label": "PER"}]}
VALID_LINE = "T1\tPER 0 4\tZora\n"


def to_jsonl(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def count_entities(sentences):
    return sum(len(sentence.entities) for sentence in sentences)


@pytest.mark.parametrize(
    "fields",
    [
        {"entities": [{"start": 0, "end": 9, "label": "X"}]},
        {"entities": [{"start": 1, "end": 1, "label": "X"}]},
        {"entities": [{"start": 0, "end": 1, "label": ""}]},
        {"entities": [{"start": 0, "end": 1, "label": "X", "text": "Ombria"}]},
        {"entities": [None]},
        {"ner_tags": ["O", "B-", "O"]},
    ],
)
def test_invalid_entity_is_counted(create_file, fields):
    path = create_file(to_jsonl(VALID_RECORD, {"tokens": TOKENS} | fields, VALID_RECORD), "data.jsonl")
    sentences = get_sentences(read(path))
    assert [len(sentence.entities) for sentence in sentences] == [1, 0, 1]
    [warning] = summarize_warnings(sentences)
    assert warning.startswith(f"Invalid entities, which are left out: 1, first at {path}:2: ")


def test_null_token_is_counted(create_file):
    record = {"tokens": ["Zora", None, "left", "Ombria"], "ner_tags": ["B-PER", "O", "O", "B-LOC"]}
    [sentence] = get_sentences(read(create_file(to_jsonl(record), "data.jsonl")))
    assert sentence.tokens == TOKENS
    assert [sentence.locate_span(span)[2] for span in sentence.entities] == ["Zora", "Ombria"]
    assert "blank token, which are left out: 1," in summarize_warnings([sentence])[0]


@pytest.mark.parametrize(
    ("line", "description", "entity_count"),
    [
        ("T2\tLOC 10 60\tOmbria", "Invalid", 1),
        ("T2\tLOC 9 14\tOmbria", "Invalid", 1),
        ("T2 LOC 10 16 Ombria", "Invalid", 1),
        ("T2\tLOC 10 16\tNorth Ombria", "read by their offsets", 2),
        ("T2\tLOC 0 4;10 16\tZora Ombria", "Discontinuous", 1),
        ("T2\tLOC 10 13\tOmb", "inside a token", 2),
    ],
)
def test_brat_warning_names_line(create_file, line, description, entity_count):
    create_file(TEXT, "a.txt")
    path = create_file(f"{VALID_LINE}\n{line}\n", "a.ann")
    sentences = get_sentences(read(path))
    [warning] = summarize_warnings(sentences)
    assert description in warning
    assert f"first at {path}:3" in warning
    assert count_entities(sentences) == entity_count


@pytest.fixture
def brat_directory(create_file, tmp_path):
    for number in range(10):
        create_file(TEXT, f"{number}.txt")
        create_file(VALID_LINE, f"{number}.ann")
    return tmp_path


def test_only_entity_of_file_may_be_invalid(create_file, brat_directory):
    create_file("T1\tPER 5 9\tZora\n", "3.ann")
    assert count_entities(get_sentences(read(brat_directory))) == 9


def test_mostly_invalid_file_is_rejected(create_file, brat_directory):
    create_file(VALID_LINE + "T1\tPER 5 9\tZora\n" * 5, "3.ann")
    with pytest.raises(NerdistError, match=r"3\.ann:2: characters 5 to 9 .* 5 of 6 entities are invalid"):
        read(brat_directory)


def test_mostly_invalid_corpus_is_rejected(create_file, brat_directory):
    for number in range(6):
        create_file("T1\tPER 5 9\tZora\n", f"{number}.ann")
    with pytest.raises(NerdistError, match=r"0\.ann:1: .* 6 of 10 entities are invalid"):
        read(brat_directory)


@pytest.mark.parametrize("name", ["README", "README.md", "readme.txt", "LICENSE"])
def test_readme_beside_brat_is_skipped(create_file, brat_directory, name):
    create_file("This corpus has ten documents.", name)
    assert len(read(brat_directory)) == 10


def test_annotated_readme_is_read(create_file, brat_directory):
    create_file(TEXT, "README.txt")
    create_file(VALID_LINE, "README.ann")
    assert len(read(brat_directory)) == 11
