"""The vocabulary, the word dropout, and the sharing of encoded corpora."""

import numpy as np
import pytest

from nerdist.config import load_settings
from nerdist.corpus import Sentence, Span
from nerdist.nesting import Group, LabelLevel
from nerdist.training import TrainingData
from nerdist.training.data.batching import BatchLoader
from tests.support import TINY_SETTINGS, create_random_vectors, load_sample_sentences


def create_groups(label):
    return (Group((LabelLevel(label),)),)


def create_word_count_spec(vectors, **overrides):
    """Returns a spec whose sentence has one word once, one six times, and one 100 times in two spellings."""
    sentence = Sentence(["once", *["some"] * 6, *["often", "Often"] * 50], [Span(0, 1, "LOC")])
    settings = load_settings(None, TINY_SETTINGS | overrides)
    return TrainingData([sentence], [sentence]).create_spec(settings, create_groups("LOC"), vectors)


@pytest.mark.parametrize(
    ("has_vectors", "overrides", "expected_words"),
    [
        (True, {"tune_min_count": 100}, ["often"]),
        (True, {"tune_min_count": 6}, ["some", "often"]),
        (True, {"tune_vectors": False}, []),
        (False, {"tune_min_count": 100}, ["once", "some", "often"]),
    ],
)
def test_only_frequent_vectors_are_tuned(has_vectors, overrides, expected_words):
    vectors = create_random_vectors(["once", "often"]) if has_vectors else None
    assert create_word_count_spec(vectors, **overrides).encoded.vocabulary.words == expected_words


def test_rare_words_have_higher_dropout():
    vectors = create_random_vectors(["once", "some", "often"])
    loader = BatchLoader(create_word_count_spec(vectors, rare_dropout=0.4, word_dropout=0.05))
    rng = np.random.default_rng(0)
    unk_masks = []
    for _ in range(1000):
        (batch,) = loader.iter_shuffled(rng)
        unk_masks.append(batch.words.pretrained_indices[batch.sentences.tokens] == 0)
    masks_by_word = np.split(np.stack(unk_masks), [1, 7], axis=1)
    assert [mask.mean() for mask in masks_by_word] == pytest.approx([0.4, 0.2, 0.05], rel=0.1)


def test_specs_share_one_encoded_corpus():
    data = TrainingData(load_sample_sentences("train")[:50], load_sample_sentences("dev")[:5])
    vectors = create_random_vectors(["the"])
    specs = [
        data.create_spec(load_settings(None, {"lr": lr}), create_groups(label), vectors)
        for lr, label in [(0.1, "PER"), (0.2, "PER"), (0.1, "LOC")]
    ]
    assert all(spec.encoded is specs[0].encoded for spec in specs)
