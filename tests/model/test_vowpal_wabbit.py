"""The search-based baseline: its features, its stored form, and its input checks."""

import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nerdist.config import load_settings
from nerdist.corpus import Sentence, Span
from nerdist.errors import NerdistError
from nerdist.jobs.planning.pretrained_resources import PretrainedResourceLoader
from nerdist.model import NestedModel, load_model, save_model
from nerdist.model.evaluation import score_model
from nerdist.model.shared_weights import bytes_to_tensor
from nerdist.model.vowpal_wabbit.features import get_word_shape
from nerdist.model.vowpal_wabbit.part import create_action_codec
from nerdist.nesting import Group, LabelLevel
from nerdist.nesting.groups import flatten_spans
from nerdist.training import TrainingData, create_trainer

# Tokens that contain Vowpal Wabbit's syntax, or cannot be encoded, followed by one entity.
RESERVED_TOKENS = ["a|b", "x:1e9", "two words", "line\nbreak", "", "'tag", "\ud800", "\0", "#", "Zora"]


def train_vowpal_wabbit(sentences, **overrides):
    settings = load_settings("search", {"epochs": 1} | overrides)
    resources = PretrainedResourceLoader()(settings)
    groups = (Group((LabelLevel("X"),)),)
    spec = TrainingData(sentences, sentences).create_vowpal_wabbit_spec(settings, groups, resources)
    return spec.create_tagger(create_trainer(spec).fit())


def create_word(index):
    """Returns a distinct word whose spelling does not reveal whether `index` is even."""
    return "".join("abcdefghij"[int(digit)] for digit in f"{index * 7919 % 10007:05}")


def create_sentence(index, *, is_entity, **extra):
    return Sentence([create_word(index)], [Span(0, 1, "X")] if is_entity else [], extra=extra)


@pytest.fixture(scope="module")
def lemma_sentences():
    """Sentences whose labels follow only from their lemmas. The first 40 are not trained on."""
    return [create_sentence(index, is_entity=index % 2 == 1, lemmas=[f"a |{index % 2}"]) for index in range(400)]


@pytest.fixture(scope="module")
def lemma_model(lemma_sentences):
    return NestedModel([train_vowpal_wabbit(lemma_sentences[40:])])


@pytest.fixture(scope="module")
def reserved_token_tagger():
    return train_vowpal_wabbit([Sentence(RESERVED_TOKENS, [Span(9, 10, "X")])] * 20)


def test_word_shapes_match_paper():
    assert [get_word_shape(word) for word in ("Ombria", "12:30", "I")] == ["Aa+", "9+#9+", "A"]


@given(st.lists(st.tuples(st.integers(0, 8), st.integers(1, 3), st.sampled_from("AB"))))
def test_actions_round_trip(span_fields):
    spans = sorted(flatten_spans(Span(start, start + length, label, 1.0) for start, length, label in span_fields))
    codec = create_action_codec(Group((LabelLevel("A"), LabelLevel("B"))))
    actions = codec.encode_spans(spans, 12)
    assert min(actions) == 1
    assert codec.decode_ids(actions, score=1.0) == spans


def test_stored_word_list_tags_unseen_words(tmp_path):
    list_path = tmp_path / "list.txt"
    list_path.write_text("\r\n".join(create_word(index).upper() for index in range(0, 400, 2)), "utf-8-sig")
    sentences = [create_sentence(index, is_entity=index % 2 == 0) for index in range(400)]
    save_model(NestedModel([train_vowpal_wabbit(sentences[40:], word_lists=list_path)]), tmp_path / "model")
    list_path.unlink()
    assert score_model(load_model(tmp_path / "model"), sentences[:40]).f1 > 0.95


def test_lemmas_are_features(lemma_model, lemma_sentences):
    sentences = lemma_sentences[:40]
    sentences_without_lemmas = [replace(sentence, extra={}) for sentence in sentences]
    assert score_model(lemma_model, sentences).f1 > 0.95
    assert score_model(lemma_model, sentences_without_lemmas).f1 < 0.95


def test_raw_text_in_batch_keeps_lemmas(lemma_model, lemma_sentences):
    sentences = lemma_sentences[:40]
    actual = lemma_model.predict_spans([lemma_model.tokenizer("Raw text."), *sentences])
    assert actual[1:] == lemma_model.predict_spans(sentences)


def test_reserved_characters_are_escaped(reserved_token_tagger):
    first, empty, last = NestedModel([reserved_token_tagger]).predict([RESERVED_TOKENS, [], RESERVED_TOKENS])
    assert [entity[:2] for entity in first.entities] == [(9, 10)]
    assert not empty.entities
    assert [entity[:2] for entity in last.entities] == [(9, 10)]


def test_unexpected_header_option_is_rejected(reserved_token_tagger):
    content = reserved_token_tagger.weights["model"].numpy().tobytes()
    weights = {"model": bytes_to_tensor(content.replace(b"--csoaa", b"--audit"))}
    with pytest.raises(NerdistError, match="damaged"):
        NestedModel([replace(reserved_token_tagger, weights=weights)]).predict([RESERVED_TOKENS])


def test_missing_extra_is_reported(monkeypatch):
    monkeypatch.setitem(sys.modules, "vowpalwabbit", None)
    with pytest.raises(NerdistError, match=r"pip install 'nerdist\[search\]'"):
        PretrainedResourceLoader()(load_settings("search"))
