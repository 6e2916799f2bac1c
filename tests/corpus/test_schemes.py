import pytest
from hypothesis import given
from hypothesis import strategies as st

from nerdist.corpus import Span
from nerdist.corpus.schemes import TAG_SCHEMES, BioCodec, encode_spans

SPANS = [Span(0, 1, "A"), Span(1, 4, "A"), Span(5, 7, "B")]
CODEC = BioCodec(["A", "B"], outside_id=1)


@pytest.mark.parametrize(
    ("scheme", "expected"),
    [
        ("iob2", "B-A B-A I-A I-A O B-B I-B"),
        ("iob1", "I-A B-A I-A I-A O I-B I-B"),
        ("bioes", "S-A B-A I-A E-A O B-B E-B"),
        ("bilou", "U-A B-A I-A L-A O B-B L-B"),
        ("io", "I-A I-A I-A I-A O I-B I-B"),
    ],
)
def test_scheme_prefixes(scheme, expected):
    assert encode_spans(SPANS, 7, TAG_SCHEMES[scheme]) == expected.split()


def test_bio_ids():
    assert CODEC.encode_spans(SPANS, 7) == [2, 2, 3, 3, 1, 4, 5]


def test_invalid_inside_tag_starts_entity():
    assert CODEC.decode_ids([3, 5, 5, 1, 5], score=1.0) == [
        Span(0, 1, "A", 1.0),
        Span(1, 3, "B", 1.0),
        Span(4, 5, "B", 1.0),
    ]


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(1, 4), st.sampled_from("AB")), max_size=5))
def test_bio_round_trip(entities):
    spans = []
    end = 0
    for gap, length, label in entities:
        start = end + gap
        end = start + length
        spans.append(Span(start, end, label))
    assert CODEC.decode_ids(CODEC.encode_spans(spans, end)) == spans
