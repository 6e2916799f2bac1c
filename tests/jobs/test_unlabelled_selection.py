"""Reading, filtering and ranking unlabelled text."""

import gzip
import json
import random
import textwrap

import numpy as np
import pytest

from nerdist.corpus import Document, ReadOptions, Sentence, get_sentences
from nerdist.corpus.ngrams import CharNgramModel, MooreLewisScorer
from nerdist.errors import NerdistError
from nerdist.jobs.distillation.selection import select_unlabelled
from nerdist.jobs.distillation.unlabelled_text import MAX_DOCUMENT_LENGTH
from tests.support import load_sample_sentences

TRAIN = [Document([Sentence(["The", "council", "of", "Ombria", "met", "on", "Monday", "morning", "."])])]
TOKENS = [["Anna", "visited", "Ombria", "."], ["She", "left", "early", "."], ["Piotr", "stayed", "."]]
FIRST = "Anna visited Ombria. She left early."
SECOND = "Piotr stayed."


def select(tmp_path, content, name="text.txt", train=TRAIN, **options):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return select_unlabelled(path, train, **options)


def get_tokens(selection):
    return [[sentence.tokens for sentence in document.sentences] for document in selection.documents]


def to_jsonl(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def to_columns(sentences):
    return "-DOCSTART- O\n\n" + "".join(" B-X\n".join(tokens) + " O\n\n" for tokens in sentences)


def create_random_lines(count, word_count):
    rng = random.Random(0)
    return [" ".join("".join(rng.choices("kqxzvwjy", k=6)) for _ in range(word_count)) for _ in range(count)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("lines.txt", f"{FIRST}\n{SECOND}\n"),
        ("windows.txt", f"\ufeff{FIRST}\r\n{SECOND}\r\n\r\n"),
        ("paragraphs.txt", f"Anna visited Ombria.\nShe left early.\n\n\n{SECOND}"),
        ("lines.txt.gz", gzip.compress(f"{FIRST}\n{SECOND}".encode(), mtime=0)),
        ("raw.jsonl", to_jsonl({"text": FIRST, "entities": [[0, 4, "PER"]]}, {"text": " "}, {"text": SECOND})),
        ("tokens.jsonl", to_jsonl(*({"doc": doc, "tokens": tokens} for doc, tokens in zip("aab", TOKENS)))),
        ("table.csv", f"id,text\n1,{FIRST}\n2,{SECOND}\n"),
        ("tagged.conll", to_columns(TOKENS[:2]) + to_columns(TOKENS[2:])),
    ],
    ids=lambda value: value[:14] if isinstance(value, str) and "\n" not in value else "",
)
def test_formats_give_same_documents(tmp_path, name, content):
    selection = select(tmp_path, content, name)
    assert get_tokens(selection) == [TOKENS[:2], TOKENS[2:]]
    assert not any(sentence.entities for sentence in get_sentences(selection.documents))
    assert selection.describe() == ["11 unlabelled tokens, from 2 documents."]


def test_directory_and_objects(tmp_path):
    (tmp_path / "a.txt").write_text("Anna visited Ombria.\n\nShe left early.")
    (tmp_path / "b.txt").write_text("")
    (tmp_path / "c.txt").write_text(SECOND)
    for corpus in (tmp_path, [{"text": FIRST}, {"text": SECOND}], [tmp_path / "[ab].txt", tmp_path / "c.txt"]):
        assert get_tokens(select_unlabelled(corpus, TRAIN)) == [TOKENS[:2], TOKENS[2:]]


def test_wrapped_lines_are_joined(tmp_path):
    sentences = [
        f"Witness {number} of the inquiry said that the harbour was closed all winter." for number in range(400)
    ]
    selection = select(tmp_path, textwrap.fill(" ".join(sentences), 70))
    assert [" ".join(sentence.tokens[:-1]) + "." for sentence in get_sentences(selection.documents)] == sentences


@pytest.mark.parametrize("key", ["text", "tokens"])
def test_long_document_is_split(tmp_path, key):
    tokens = " ".join(create_random_lines(1, 5000)).split()
    selection = select(tmp_path, to_jsonl({key: tokens if key == "tokens" else " ".join(tokens)}), "text.jsonl")
    tokens_by_document = [[token for sentence in document for token in sentence] for document in get_tokens(selection)]
    assert [token for document in tokens_by_document for token in document] == tokens
    assert max(len(" ".join(document)) for document in tokens_by_document) <= MAX_DOCUMENT_LENGTH


def test_invalid_record_has_location(tmp_path):
    with pytest.raises(NerdistError, match=r"text.jsonl:2: "):
        select(tmp_path, '{"text": "Anna left."}\n{"body": 3}\n', "text.jsonl")


def test_legacy_encoding(tmp_path):
    options = ReadOptions(encoding="latin-1")
    assert get_tokens(select(tmp_path, "Zoë left early".encode("latin-1"), options=options)) == [
        [["Zoë", "left", "early"]]
    ]
    with pytest.raises(NerdistError, match="unlabelled_encoding=utf-8"):
        select(tmp_path, "Zoë left early", options=options)


@pytest.mark.parametrize(
    "text",
    [
        "The mayor (Anna Kowal) didn't open the north-east gate.",
        "THE MAYOR ( ANNA KOWAL ) DIDN'T OPEN THE NORTH - EAST GATE.",
        "Gate closed The mayor (Anna Kowal) didn't open the north-east gate.",
        "The mayor! Anna Kowal didn't open the north-east gate.",
    ],
)
def test_held_out_sentence_is_omitted(tmp_path, text):
    tokens = ["The", "mayor", "-LRB-", "Anna", "Kowal", "-RRB-", "did", "n't", "open", "the", "north-east", "gate", "."]
    selection = select(
        tmp_path, f"Anna visited Ombria. {text} She left early.", held_out=[Document([Sentence(tokens)])]
    )
    assert get_tokens(selection) == [TOKENS[:2]]
    assert "dev or test sentences" in selection.describe()[1]


def test_trivial_sentence_matches_only_itself(tmp_path):
    held_out = [Document([Sentence(["."]), Sentence(["Ombria"]), Sentence(["1996-08-22"])])]
    selection = select(tmp_path, f"{FIRST}\n1996-08-22\n\n{SECOND}", held_out=held_out)
    assert get_tokens(selection) == [TOKENS[:2], TOKENS[2:]]


def test_training_and_repeated_sentences_are_omitted(tmp_path):
    long_sentence = "The harbour was closed for the whole winter."
    lines = [FIRST, FIRST.upper(), "The council of Ombria met on Monday morning.", f"{long_sentence} {long_sentence}"]
    selection = select(tmp_path, "\n".join(lines))
    assert [len(document.sentences) for document in selection.documents] == [2, 1]
    assert selection.describe()[1] == "Left out of the unlabelled text: 1 training sentences, 3 repeated sentences."


def test_budget_selects_similar_documents(tmp_path):
    sentences = load_sample_sentences("train")
    similar_lines = [
        " ".join(token for row in sentences[start : start + 4] for token in row.tokens) for start in range(200, 600, 4)
    ]
    tiny_lines = sorted({" ".join(sentence.tokens[:2]) for sentence in sentences})
    lines = [*create_random_lines(100, 50), *tiny_lines, *similar_lines]
    selection = select(tmp_path, "\n".join(lines), train=[Document(sentences[:200])], max_token_count=2000)
    assert 1950 < selection.token_count <= 2000
    for document in selection.documents[:-1]:
        tokens = [token for sentence in document.sentences for token in sentence.tokens]
        assert len(tokens) > 2 and tokens[0].strip("kqxzvwjy")


def test_budget_counts_tokens_not_words(tmp_path):
    selection = select(tmp_path, f"{FIRST}\n{SECOND}", max_token_count=10)
    assert selection.is_ranked and 0 < selection.token_count <= 10


def test_cached_scores_match_models():
    lines = [line + "\n" for line in create_random_lines(300, 5)]
    in_domain_text = "".join(lines[:50])
    general_text = "".join(lines[50:100])
    text = "".join(lines)
    differences = CharNgramModel(in_domain_text, 5).compute_losses(text) - CharNgramModel(
        general_text, 5
    ).compute_losses(text)
    scorer = MooreLewisScorer(in_domain_text, general_text)
    for _ in range(2):
        np.testing.assert_allclose(scorer.score_lines(lines), differences.reshape(len(lines), -1).mean(axis=1))
