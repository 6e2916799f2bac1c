"""The stored vocabulary must not reveal the training text."""

import json
from dataclasses import replace

import pytest
import torch

from nerdist.config import load_settings
from nerdist.corpus import Sentence, Span
from nerdist.model import NestedModel, save_model
from nerdist.nesting import Group, LabelLevel
from nerdist.training import TrainingData, create_trainer, train_tagger
from tests.support import TINY_SETTINGS, load_sample_sentences

SECRET = Sentence(["patient", "Zqx", "tested", "positive"], [Span(1, 2, "PER")])
SENTENCES = load_sample_sentences("train")[:100]


def create_spec(sentences, initial_tagger=None, **overrides):
    settings = load_settings(None, TINY_SETTINGS | {"epochs": 1} | overrides)
    groups = (Group((LabelLevel("PER"),)),)
    return TrainingData(sentences, SENTENCES[:10]).create_spec(settings, groups, None, initial_tagger)


def test_part_json_reveals_no_order_or_singletons(tmp_path):
    stored = []
    for name, sentences in (("forward", [SECRET, *SENTENCES]), ("reversed", [*SENTENCES[::-1], SECRET])):
        save_model(NestedModel([train_tagger(create_spec(sentences))]), tmp_path / name)
        content = (tmp_path / name / "parts/0/part.json").read_text()
        assert not any(f'"{word.lower()}"' in content for word in SECRET.tokens)
        stored.append({key: json.loads(content)[key] for key in ("vocabulary", "conventions")})
    assert stored[0] == stored[1]
    assert "the" in stored[0]["vocabulary"]["words"]


@pytest.mark.parametrize("sentence_characters", [False, True])
def test_sorting_keeps_predictions(sentence_characters):
    spec = create_spec(SENTENCES * 2, sentence_characters=sentence_characters, epochs=2, batch_size=4)  # no singletons
    weights = create_trainer(spec).fit()
    stored = spec.create_tagger(weights)
    unsorted = replace(stored, vocabulary=spec.encoded.vocabulary, weights=weights)
    assert stored.vocabulary.words == sorted(unsorted.vocabulary.words) != unsorted.vocabulary.words
    actual = NestedModel([stored]).predict_spans(SENTENCES)
    expected = NestedModel([unsorted]).predict_spans(SENTENCES)
    assert [span for spans in actual for span in spans] == [pytest.approx(span) for spans in expected for span in spans]
    assert any(actual)


def test_initial_rows_reveal_no_order():
    stored = []
    for spec in (create_spec(SENTENCES), create_spec(SENTENCES[::-1])):
        torch.manual_seed(0)
        stored.append(spec.create_tagger(spec.create_network().state_dict()).weights)
    torch.testing.assert_close(*stored)


def test_warm_start_keeps_known_words():
    initial_tagger = train_tagger(create_spec(SENTENCES))
    spec = create_spec([SECRET, SENTENCES[0]], initial_tagger)
    assert spec.encoded.stored_vocabulary.words == initial_tagger.vocabulary.words
