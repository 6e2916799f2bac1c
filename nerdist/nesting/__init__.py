"""Splitting nested entities into flat groups, and merging the groups' predictions."""

from nerdist.nesting.groups import Group, Groups, LabelLevel, count_uncovered_entities, find_group
from nerdist.nesting.merging import SpanMerger
from nerdist.nesting.planning import plan_groups
from nerdist.nesting.summary import summarize_corpora

__all__ = [
    "Group",
    "Groups",
    "LabelLevel",
    "SpanMerger",
    "count_uncovered_entities",
    "find_group",
    "plan_groups",
    "summarize_corpora",
]
