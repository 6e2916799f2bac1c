import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nerdist.corpus import Sentence, Span, get_sentences, read
from nerdist.corpus.documents import sort_unique_spans
from nerdist.nesting import SpanMerger

DISJOINT = [Span(0, 1, "a"), Span(2, 3, "b")]
SAME_RANGE = [Span(0, 2, "a"), Span(0, 2, "b")]
CROSSING = [Span(0, 2, "a"), Span(1, 3, "b")]

OUTER_SPAN = Span(0, 3, "ORG", 0.6)
INNER_SPAN = Span(2, 3, "LOC", 0.7)
SAME_RANGE_SPAN = Span(2, 3, "PER", 0.65)
CROSSING_SPAN = Span(1, 4, "PER", 0.55)
DUPLICATE_SPAN = Span(0, 3, "ORG", 0.5)
SPANS_BY_GROUP = [[OUTER_SPAN], [INNER_SPAN], [SAME_RANGE_SPAN], [CROSSING_SPAN], [DUPLICATE_SPAN]]

SCORED_SPANS = st.builds(
    lambda start, length, label, score: Span(start, start + length, label, score),
    st.integers(0, 6),
    st.integers(1, 4),
    st.sampled_from("ab"),
    st.floats(0.5, 1),
)


def learn_merger(disjoint_count, overlap_count, overlapping_spans):
    sentences = [Sentence([], DISJOINT)] * disjoint_count + [Sentence([], overlapping_spans)] * overlap_count
    return SpanMerger.from_sentences(sentences)


def is_nested_or_disjoint(first, second):
    first_tokens = set(range(first.start, first.end))
    second_tokens = set(range(second.start, second.end))
    return first_tokens < second_tokens or first_tokens > second_tokens or first_tokens.isdisjoint(second_tokens)


def test_higher_score_wins_conflict():
    assert SpanMerger().merge_spans(SPANS_BY_GROUP) == [OUTER_SPAN, INNER_SPAN]


def test_allowed_overlaps_are_kept():
    merger = SpanMerger(frozenset({("LOC", "PER")}), crossing=True)
    assert merger.merge_spans(SPANS_BY_GROUP) == [OUTER_SPAN, CROSSING_SPAN, INNER_SPAN, SAME_RANGE_SPAN]


@given(st.lists(SCORED_SPANS, max_size=8, unique_by=lambda span: span.score))
def test_merging_matches_brute_force(spans):
    expected = []
    for span in sorted(spans, key=lambda span: -span.score):
        if all(is_nested_or_disjoint(span, other) for other in expected):
            expected.append(span)
    assert SpanMerger().merge_spans([[span] for span in spans]) == sort_unique_spans(expected)


@pytest.mark.parametrize("overlapping_spans", [SAME_RANGE, CROSSING])
@pytest.mark.parametrize(("disjoint_count", "overlap_count"), [(295, 5), (45, 5), (0, 2), (10_000, 200)])
def test_rare_overlap_is_rejected(overlapping_spans, disjoint_count, overlap_count):
    assert learn_merger(disjoint_count, overlap_count, overlapping_spans) == SpanMerger()


@pytest.mark.parametrize(
    ("overlapping_spans", "expected"),
    [(SAME_RANGE, SpanMerger(frozenset({("a", "b")}))), (CROSSING, SpanMerger(crossing=True))],
)
@pytest.mark.parametrize(("disjoint_count", "overlap_count"), [(300, 50), (0, 3), (10_000, 700)])
def test_frequent_overlap_is_allowed(disjoint_count, overlap_count, overlapping_spans, expected):
    assert learn_merger(disjoint_count, overlap_count, overlapping_spans) == expected


@pytest.mark.parametrize("rare_span", [Span(0, 2, "rare"), Span(2, 4, "rare")])
def test_rare_label_that_always_crosses(rare_span):
    assert learn_merger(10_000, 10, [Span(1, 3, "a"), rare_span]).crossing


def test_merging_does_not_import_torch():
    script = "import sys, nerdist.nesting.merging; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


@pytest.mark.integration
def test_nkjp_double_labels(corpora_directory):
    sentences = get_sentences(read(corpora_directory / "nkjp" / "train.jsonl"))
    expected_pairs = frozenset(("persName", f"persName_{name}") for name in ("forename", "surname", "addName"))
    assert SpanMerger.from_sentences(sentences) == SpanMerger(expected_pairs)
