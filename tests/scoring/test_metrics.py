from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nerdist.corpus import Document, Sentence, Span
from nerdist.errors import NerdistError
from nerdist.scoring import AlignedSentence, Counts, evaluate
from nerdist.scoring.error_analysis import classify_errors
from nerdist.scoring.matching import match_overlap

SPAN_KEYS = st.builds(
    lambda start, length, label: (start, start + length, label),
    st.integers(0, 8),
    st.integers(1, 4),
    st.sampled_from("AB"),
)
SPAN_KEY_SETS = st.sets(SPAN_KEYS, max_size=6)


def create_spans(keys):
    return [Span(*key) for key in keys]


def create_corpus(*key_lists):
    """Returns a one-sentence document for each list of span keys."""
    return [Document([Sentence(list("abcdefghijkl"), create_spans(keys))]) for keys in key_lists]


def compute_max_matching_size(gold, predicted):
    if not gold:
        return 0
    (gold_start, gold_end, gold_label), *remaining_gold = gold
    sizes = [compute_max_matching_size(remaining_gold, predicted)]
    for key in predicted:
        start, end, label = key
        if label == gold_label and start < gold_end and gold_start < end:
            sizes.append(1 + compute_max_matching_size(remaining_gold, predicted - {key}))
    return max(sizes)


@pytest.fixture
def nested_evaluation():
    gold = create_corpus([(0, 6, "A"), (0, 2, "B"), (1, 2, "C")])
    predicted = create_corpus([(0, 2, "B"), (3, 4, "B"), (5, 7, "C")])
    return evaluate(gold, predicted)


@given(SPAN_KEY_SETS, SPAN_KEY_SETS)
def test_overlap_matches_brute_force(gold, predicted):
    assert len(set(match_overlap(gold, predicted))) == compute_max_matching_size(list(gold), predicted)


@given(SPAN_KEY_SETS, SPAN_KEY_SETS)
def test_each_entity_has_one_outcome(gold, predicted):
    outcomes = list(classify_errors(AlignedSentence(Sentence([]), create_spans(gold), create_spans(predicted), 0)))
    assert Counter(outcome.gold for outcome in outcomes if outcome.gold) == Counter(gold)
    assert Counter(outcome.predicted for outcome in outcomes if outcome.predicted) == Counter(predicted)
    assert {outcome.gold for outcome in outcomes if outcome.kind == "correct"} == gold & predicted


@pytest.mark.parametrize(("metric", "expected"), [("exact", 1 / 3), ("overlap", 2 / 3), ("poleval", 0.8 + 0.2 / 3)])
def test_f1_of_each_metric(metric, expected):
    gold = create_corpus([(0, 2, "A"), (4, 5, "A"), (8, 9, "A")])
    predicted = create_corpus([(0, 2, "A"), (4, 6, "A"), (9, 10, "A")])
    assert evaluate(gold, predicted, metric=metric).f1 == pytest.approx(expected)


def test_scores_by_depth(nested_evaluation):
    assert nested_evaluation.depths == {"1": Counts(1, 1, 0), "2": Counts(1, 2, 1), "3": Counts(1, 0, 0)}


def test_scores_by_length(nested_evaluation):
    assert nested_evaluation.lengths == {"1": Counts(1, 1, 0), "2": Counts(1, 2, 1), "5+": Counts(1, 0, 0)}


def test_interval_matches_binomial():
    gold = create_corpus(*[[(0, 1, "A")]] * 400)
    predicted = create_corpus([(0, 1, "A")], [(1, 2, "A")]) * 200
    assert evaluate(gold, predicted).interval == pytest.approx((0.451, 0.549), abs=0.008)


def test_gold_without_entities_is_rejected():
    with pytest.raises(NerdistError, match="no gold entities"):
        evaluate(create_corpus([]), create_corpus([(0, 1, "A")]))
