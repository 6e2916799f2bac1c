import pytest

from nerdist.nesting import Group, LabelLevel, find_group
from nerdist.nesting.groups import format_short_name


def create_group(*labels):
    return Group(tuple(map(LabelLevel, labels)))


MANY_LABELS = [f"L{index}" for index in range(100)]


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ([create_group("LOC", "PER"), create_group("ORG")], "LOC+PER ORG"),
        ([create_group(*MANY_LABELS)], "L0+L1+L2+L3+L4 and 95 more"),
        (list(map(create_group, MANY_LABELS)), "L0 L1 L2 L3 L4 and 95 more"),
        ([create_group("x" * 40)], "x" * 40),
    ],
)
def test_short_name(groups, expected):
    assert format_short_name(groups) == expected


def test_long_name_still_selects_its_group():
    group = create_group(*MANY_LABELS)
    assert find_group("+".join(MANY_LABELS), [create_group("PER"), group], "--group") == group
