"""The selection of a threshold on dev."""

import numpy as np
import pytest

from nerdist.corpus import Span
from nerdist.scoring.threshold_selection import select_min_score


def simulate_dev(sentence_count, calibrate, seed=0):
    """Returns the arguments for one span in each sentence, which is correct with probability `calibrate(score)`."""
    rng = np.random.default_rng(seed)
    spans = [Span(0, 1, "A", score) for score in rng.beta(0.5, 0.5, sentence_count).tolist()]
    gold = [[span] if rng.random() < calibrate(span.score) else [] for span in spans]
    return gold, [[span] if span.score >= 0.4 else [] for span in spans], [[span] for span in spans]


def test_underconfident_model_gets_a_low_threshold():
    assert select_min_score(*simulate_dev(1000, lambda score: score**0.25)) <= 0.15


def test_overconfident_model_gets_a_high_threshold():
    assert select_min_score(*simulate_dev(1000, lambda score: score**6)) >= 0.6


@pytest.mark.parametrize("sentence_count", [1, 30, 150, 1000])
def test_calibrated_model_keeps_the_default(sentence_count):
    selections = [select_min_score(*simulate_dev(sentence_count, lambda score: score, seed)) for seed in range(20)]
    assert selections.count(None) >= 19


def test_dev_without_entities_keeps_the_default():
    assert select_min_score([[], []], [[Span(0, 1, "A", 0.5)], []], [[Span(0, 1, "A", 0.5)], []]) is None


def test_few_sentences_keep_the_default():
    spans = [[Span(0, 1, "A", 0.2)]] * 5
    assert select_min_score(spans, [[]] * 5, spans) is None
