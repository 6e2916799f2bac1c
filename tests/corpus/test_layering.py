from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from nerdist.corpus import Span
from nerdist.corpus.documents import sort_unique_spans
from nerdist.corpus.layering import assign_layers

SPANS = st.builds(lambda start, length: Span(start, start + length, "X"), st.integers(0, 9), st.integers(1, 5))
SPAN_LISTS = st.lists(SPANS, max_size=12, unique=True)


def has_overlap(first, second):
    return first.start < second.end and second.start < first.end


def get_layer_indices(layers):
    return {span: index for index, layer in enumerate(layers) for span in layer}


@given(SPAN_LISTS)
def test_stacking_matches_brute_force(spans):
    expected = {}
    for span in spans:
        overlapped_indices = [index for other, index in expected.items() if has_overlap(span, other)]
        expected[span] = max(overlapped_indices, default=-1) + 1
    assert get_layer_indices(assign_layers(spans)) == expected


@given(SPAN_LISTS)
def test_first_fit_partitions_without_overlaps(spans):
    layers = assign_layers(spans, first_fit=True)
    assert sorted(span for layer in layers for span in layer) == sorted(spans)
    for layer in layers:
        assert not any(has_overlap(*pair) for pair in combinations(layer, 2))


@given(SPAN_LISTS)
def test_first_fit_uses_fewest_layers(spans):
    coverage_counts = [sum(span.start <= index < span.end for span in spans) for index in range(15)]
    assert len(assign_layers(sort_unique_spans(spans), first_fit=True)) == max(coverage_counts)


def test_crossing_span_is_dropped():
    inner = Span(0, 2, "X")
    crossing = Span(1, 3, "X")
    outer = Span(0, 4, "X")
    assert assign_layers([inner, crossing, outer], drop_crossing=True) == [[inner], [outer]]


def test_layer_count_is_limited():
    spans = [Span(0, end, "X") for end in (1, 2, 3)]
    assert assign_layers(spans, max_layer_count=2) == [[spans[0]], [spans[1]]]
