"""Thresholds on span marginals: the search against brute force, and `min_score` on whole models."""

import itertools
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from nerdist.errors import NerdistError
from nerdist.kernels import INVALID_TRANSITION_SCORE, Kernels, Ragged, select_kernels
from nerdist.model import NestedModel
from nerdist.model.features.span_marginals import TagPosteriors, find_probable_spans
from nerdist.model.features.tag_set import TagSet, ViterbiPath
from nerdist.training import train_tagger
from tests.support import create_tiny_specs, load_sample_sentences

SENTENCES = load_sample_sentences("test")
TOKENS = [sentence.tokens for sentence in SENTENCES]


def draw_scores(tag_set, token_count, seed):
    torch.manual_seed(seed)
    is_invalid = torch.from_numpy(~tag_set.get_allowed_transitions())
    transitions = torch.randn(is_invalid.shape).masked_fill(is_invalid, INVALID_TRANSITION_SCORE)
    return torch.randn(token_count, len(tag_set)), transitions


def search_spans(kernels, tag_set, emissions, transitions, lengths, min_score):
    output = kernels.crf_posteriors(emissions, transitions, Ragged.from_lengths(lengths))
    posteriors = TagPosteriors(*(tensor.numpy() for tensor in output))
    spans = find_probable_spans(tag_set, posteriors, transitions.numpy(), min_score)
    return tag_set.split_by_sentence(spans, np.array(lengths))


def enumerate_span_probabilities(tag_set, emissions, transitions):
    """Sums the probabilities of all valid paths that contain each span."""
    length = len(emissions)
    is_allowed = tag_set.get_allowed_transitions()
    weights = Counter()
    total_weight = 0
    for tags in itertools.product(range(len(tag_set)), repeat=length):
        transition_indices = (-1, *tags), (*tags, -1)
        if is_allowed[transition_indices].all():
            weight = np.exp(emissions[np.arange(length), list(tags)].sum() + transitions[transition_indices].sum())
            total_weight += weight
            path = ViterbiPath(np.array(tags, int), np.zeros(length), np.zeros(length))
            for span in tag_set.decode_spans(path, np.array([length]))[0]:
                weights[span.start, span.end, span.label] += weight
    return {key: weight / total_weight for key, weight in weights.items()}


@pytest.mark.parametrize("create_kernels", [Kernels, lambda: select_kernels("cpu")], ids=["reference", "cpu"])
@settings(max_examples=15)
@given(
    lengths=st.lists(st.integers(0, 4), min_size=1, max_size=3).filter(any),
    labels=st.sampled_from(["A", "AB"]),
    min_score=st.sampled_from([0.001, 0.03, 0.2, 0.6]),
    seed=st.integers(0, 1000),
)
def test_search_matches_brute_force(create_kernels, lengths, labels, min_score, seed):
    tag_set = TagSet(labels)
    emissions, transitions = draw_scores(tag_set, sum(lengths), seed)
    spans_by_sentence = search_spans(create_kernels(), tag_set, emissions, transitions, lengths, min_score)
    for spans, sentence_emissions in zip(spans_by_sentence, emissions.split(lengths), strict=True):
        probabilities = enumerate_span_probabilities(tag_set, sentence_emissions.numpy(), transitions.numpy())
        expected = {key: probability for key, probability in probabilities.items() if probability >= min_score}
        actual = {(span.start, span.end, span.label): span.score for span in spans}
        assert actual == pytest.approx(expected, abs=1e-4)
        assert len(spans) == len(expected)


def test_span_count_is_linear_in_length():
    tag_set = TagSet("A")
    emissions, transitions = draw_scores(tag_set, 20_000, seed=0)
    (spans,) = search_spans(select_kernels("cpu"), tag_set, emissions, transitions, [20_000], min_score=0.1)
    assert 0 < max(Counter(span.end for span in spans).values()) <= 10


@pytest.fixture(scope="module", params=["default", "layered"])
def weak_model(request):
    """A model that is trained briefly, and so is uncertain about many entities."""
    specs = create_tiny_specs(request.param, size=200, epochs=4)
    return NestedModel([train_tagger(spec) for spec in specs])


def predict_scores(model, **options):
    scores = {}
    for index, prediction in enumerate(model.predict(TOKENS, **options)):
        scores |= {(index, entity.start, entity.end, entity.label): entity.score for entity in prediction.entities}
    return scores


def test_low_min_score_raises_recall(weak_model):
    gold = {
        (index, span.start, span.end, span.label)
        for index, sentence in enumerate(SENTENCES)
        for span in sentence.entities
    }
    scores = predict_scores(weak_model, min_score=0.05)
    assert len(gold & scores.keys()) > len(gold & predict_scores(weak_model).keys()) > 0
    assert min(scores.values()) >= 0.05


def test_higher_min_score_gives_subset(weak_model):
    scores = predict_scores(weak_model, min_score=0.05)
    assert predict_scores(weak_model, min_score=0.6).keys() <= scores.keys()


def test_low_min_score_obeys_merger(weak_model):
    ranges = [key[:3] for key in predict_scores(weak_model, min_score=0.01)]
    assert len(ranges) == len(set(ranges))


@pytest.mark.parametrize("min_score", [-0.1, 1e-9, 1.5, float("nan"), "0.5", None])
def test_invalid_min_score_is_rejected(weak_model, min_score):
    with pytest.raises(NerdistError, match="min_score must be"):
        weak_model.predict(TOKENS, min_score=min_score)
