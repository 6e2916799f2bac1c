from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from nerdist.corpus import Span
from nerdist.nesting.layers import split_into_layers

SPANS = st.builds(
    lambda start, length, label: Span(start, start + length, label),
    st.integers(0, 6),
    st.integers(1, 4),
    st.sampled_from("AB"),
)
SPAN_LISTS = st.lists(SPANS, max_size=8, unique=True)


def compute_depths(spans):
    layers = split_into_layers(spans, {"A": 2, "B": 1})
    return {span: depth for depth, layer in enumerate(layers) for span in layer}


def is_crossing(first, second):
    return first.start < second.start < first.end < second.end or second.start < first.start < second.end < first.end


@given(SPAN_LISTS)
def test_outer_spans_have_higher_layers(spans):
    depths = compute_depths(spans)
    for inner, outer in combinations(sorted(depths, key=depths.get), 2):
        if inner.start < outer.end and outer.start < inner.end:
            assert depths[inner] < depths[outer]
            assert outer.start <= inner.start < inner.end <= outer.end
            if (inner.start, inner.end) == (outer.start, outer.end):
                assert inner.label == "B"  # the label with the smaller mean length


@given(SPAN_LISTS)
def test_only_crossing_spans_are_omitted(spans):
    depths = compute_depths(spans)
    for span in set(spans) - depths.keys():
        assert any(is_crossing(span, kept_span) for kept_span in depths)
