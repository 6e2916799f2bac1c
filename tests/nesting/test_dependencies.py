import pytest

from nerdist.corpus import get_sentences, read
from nerdist.errors import NerdistError
from nerdist.nesting import Group, LabelLevel
from nerdist.nesting.dependencies import find_inner_groups, sort_into_stages


def create_group(*labels):
    return Group(tuple(map(LabelLevel, labels)))


A = create_group("A")
B = create_group("B")
C = create_group("C")


def test_outer_group_reads_inner_group(sample_directory):
    inner = create_group("LOC", "PER")
    outer = create_group("ORG")
    sentences = get_sentences(read(sample_directory / "train.jsonl"))
    assert find_inner_groups([outer, inner], sentences) == {inner: (), outer: (inner,)}


def test_stages_follow_dependencies():
    assert sort_into_stages({(A,): (B, C), (B,): (C,), (C,): ()}) == [[(C,)], [(B,)], [(A,)]]


def test_cycle_is_rejected():
    with pytest.raises(NerdistError, match="form a cycle"):
        sort_into_stages({(A,): (B,), (B,): (A,)})


def test_missing_input_group_is_rejected():
    with pytest.raises(NerdistError, match="A reads the tags of B, which no part has"):
        sort_into_stages({(A,): (B,)})
