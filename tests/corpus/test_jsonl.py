"""Records in JSONL: offsets, validation and round trips."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest

from nerdist.corpus import Document, Span, Tokenizer, get_sentences, read, write
from nerdist.errors import NerdistError


def to_jsonl(*records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def create_entity(start, end, label="X", **fields):
    return {"start": start, "end": end, "label": label, **fields}


def test_record_round_trip(create_file, tmp_path):
    records = [
        {"doc": 1, "tokens": ["a", "b\u2028c"], "id": [7], "entities": [create_entity(0, 2), create_entity(1, 2)]},
        {"doc": 1, "tokens": [], "entities": []},
        {"tokens": ["d"], "text": "D", "entities": [create_entity(0, 1, score=0.5, text="d")]},
        {"doc": 1, "text": " Zora  Vell left.", "entities": [create_entity(1, 11, score=1.0, text="Zora  Vell")]},
        {"text": "", "entities": []},
    ]
    documents = read(create_file(to_jsonl(*records)))
    assert [(document.id, len(document.sentences)) for document in documents] == [
        ("1", 2),
        (None, 1),
        ("1", 1),
        (None, 1),
    ]
    write(documents, tmp_path / "out.jsonl")
    assert list(map(json.loads, (tmp_path / "out.jsonl").read_bytes().splitlines())) == records


def test_entities_are_sorted_and_deduplicated(create_file):
    record = {
        "tokens": ["a", "b"],
        "entities": [create_entity(1, 2), create_entity(0, 1), create_entity(0, 2), create_entity(0, 1, "X ")],
    }
    [sentence] = get_sentences(read(create_file(to_jsonl(record))))
    assert sentence.entities == [Span(0, 2, "X"), Span(0, 1, "X"), Span(1, 2, "X")]


def test_entity_text_may_be_detokenized(create_file):
    record = {"tokens": ["il", "-", "2"], "entities": [create_entity(0, 3, text="IL-2")]}
    [sentence] = get_sentences(read(create_file(to_jsonl(record))))
    assert sentence.entities == [Span(0, 3, "X")]


def test_labelled_text_splits_at_entity_boundaries(create_file):
    path = create_file(to_jsonl({"text": "The Ombrian coast.", "entities": [create_entity(3, 10)]}))
    [labelled] = get_sentences(read(path))
    [unlabelled] = get_sentences(read(path, labelled=False))
    assert (labelled.tokens, labelled.entities) == (["The", "Ombria", "n", "coast", "."], [Span(1, 2, "X")])
    assert (unlabelled.tokens, unlabelled.entities) == (["The", "Ombrian", "coast", "."], [])


def test_raw_text_predictions_count_characters(tmp_path):
    sentence = replace(Tokenizer()("😀 See\n Ombria!"), entities=[Span(2, 3, "LOC", 0.25)])
    write([Document([sentence])], tmp_path / "out.jsonl")
    assert json.loads((tmp_path / "out.jsonl").read_bytes()) == {
        "text": sentence.text,
        "entities": [create_entity(7, 13, "LOC", score=0.25, text="Ombria")],
    }


def test_long_token_is_preserved():
    assert Tokenizer()("a " + "!" * 1_100_000 + " be.").tokens == ["a", "!" * 1_100_000, "be", "."]


def test_language_selects_tokenizer_rules():
    assert Tokenizer("en")("don't").tokens == ["do", "n't"]


def test_unknown_language_is_rejected():
    with pytest.raises(NerdistError, match="language 'zz'"):
        Tokenizer("zz")("a")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"tokens": ["a"', "not valid JSON"),
        ('[{"tokens": ["a"]}]', "expected a record"),
        ('{"tokens": ["\\ud83d"]}', "half of a character"),
        (to_jsonl({"words": ["a"]}), 'needs "tokens"'),
        (to_jsonl({"tokens": "a b"}), "list of strings"),
        (to_jsonl({"tokens": ["a", 1]}), "list of strings"),
        (to_jsonl({"tokens": ["a"], "entities": {}}), "must be a list"),
        (to_jsonl({"tokens": ["a"], "entities": [[0, 1]]}), "must look like"),
        (to_jsonl({"tokens": ["a"], "entities": [create_entity(False, True)]}), "must look like"),
        (to_jsonl({"tokens": ["a"], "entities": [create_entity(0, 1, "")]}), "must look like"),
        (to_jsonl({"tokens": ["a"], "entities": [create_entity(0, 2)]}), "outside the record's 1 tokens"),
        (to_jsonl({"tokens": ["a"], "entities": [create_entity(0, 0)]}), "exclusive"),
        (to_jsonl({"tokens": ["a"], "entities": [create_entity(0, 1, score="high")]}), "must be a number"),
        (to_jsonl({"tokens": ["a"], "entities": [create_entity(0, 1, score=10**400)]}), "must be a number"),
        (
            to_jsonl({"tokens": ["a", "b"], "entities": [create_entity(0, 1, text="a b")]}),
            "tokens 0 to 1 are 'a', not 'a b'",
        ),
        (to_jsonl({"text": "a b", "entities": [create_entity(1, 2)]}), "not an entity"),
        (to_jsonl({"text": "abc", "entities": [create_entity(0, 2, text="abc")]}), "are 'ab', not 'abc'"),
    ],
)
def test_record_error_names_line(create_file, line, message):
    with pytest.raises(NerdistError, match=f"data.jsonl:3: .*{message}"):
        read(create_file(to_jsonl({"tokens": ["a"], "entities": []}) + "\n" + line, "data.jsonl"))


def test_only_labelled_input_needs_entities(create_file):
    path = create_file(to_jsonl({"tokens": ["a"], "pos": ["X"]}))
    assert get_sentences(read(path, labelled=False))[0].extra == {"pos": ["X"]}
    with pytest.raises(NerdistError, match='no record has "entities"'):
        read(path)


def test_import_skips_spacy_and_torch():
    code = "import sys, nerdist.corpus, nerdist.scoring; print({'spacy', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
