import random
from collections import Counter
from itertools import combinations, product
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nerdist.config import load_settings
from nerdist.corpus import Document, Sentence, Span, get_sentences, read
from nerdist.corpus.documents import sort_unique_spans
from nerdist.errors import NerdistError
from nerdist.nesting import Group, SpanMerger, count_uncovered_entities, plan_groups, planning, summarize_corpora
from nerdist.nesting.groups import assign_label_levels, count_open_spans
from nerdist.nesting.overlap_graph import OverlapGraph

SPANS = st.builds(
    lambda start, length, label: Span(start, start + length, label),
    st.integers(0, 5),
    st.integers(1, 4),
    st.sampled_from("abc"),
)
SORTED_SPAN_LISTS = st.lists(SPANS, max_size=12).map(sort_unique_spans)
SENTENCES = st.lists(SPANS, min_size=1, max_size=3).map(lambda spans: Sentence(["w"] * 9, sort_unique_spans(spans)))
CORPORA = st.lists(SENTENCES, min_size=1, max_size=4)


def repeat_sentence(count, *spans):
    return [Sentence(["w"] * 9, [Span(*span) for span in spans])] * count


def generate_overlaps(label_count, sentence_count):
    """Returns sentences with six random spans each, most of which overlap."""
    rng = random.Random(0)

    def generate_span():
        start = rng.randrange(12)
        return Span(start, start + rng.randint(1, 6), f"L{rng.randrange(label_count)}")

    sentences = []
    for _ in range(sentence_count):
        spans = sort_unique_spans(generate_span() for _ in range(6))
        sentences.append(Sentence(["w"] * 18, spans))
    return sentences


def compute_coverage(groups, sentences):
    entity_count = sum(len(sentence.entities) for sentence in sentences)
    return 1 - count_uncovered_entities(groups, sentences).total() / max(entity_count, 1)


def plan_group_names(sentences, **overrides):
    return sorted(group.name for group in plan_groups(sentences, load_settings(None, overrides)))


def iter_groupings(members, group_count):
    """Yields every assignment of `members` to `group_count` groups."""
    for assignment in product(range(group_count), repeat=len(members)):
        member_lists = [[] for _ in range(group_count)]
        for member, group_index in zip(members, assignment):
            member_lists[group_index].append(member)
        yield [Group(tuple(member_list)) for member_list in member_lists]


@pytest.fixture(scope="module")
def lossless_settings():
    return load_settings(None, {"max_lost": 0})


@pytest.fixture
def mixed_sentences():
    return repeat_sentence(1, (0, 3, "ORG"), (1, 2, "ORG"), (4, 5, "PER"), (6, 7, "a@2"))


def test_flat_corpus_is_one_group():
    assert plan_group_names(repeat_sentence(5, (0, 1, "PER"), (1, 3, "ORG"))) == ["ORG+PER"]


def test_adjacent_inner_labels_stay_together():
    sentences = repeat_sentence(50, (0, 2, "person"), (0, 1, "first"), (1, 2, "last"))
    sentences += repeat_sentence(50, (0, 2, "person"), (0, 1, "first"), (2, 3, "title"))
    assert plan_group_names(sentences) in (["first+last", "person+title"], ["first+last+title", "person"])


def test_label_joins_its_neighbor():
    sentences = repeat_sentence(50, (0, 2, "a"), (0, 1, "b"))
    sentences += repeat_sentence(50, (0, 1, "a"), (1, 2, "c"))
    sentences += repeat_sentence(50, (0, 1, "b"), (1, 2, "d"))
    assert plan_group_names(sentences) == ["a+c", "b+d"]


@pytest.mark.parametrize(("nested_count", "expected"), [(1, ["ORG"]), (30, ["ORG", "ORG@2"])])
def test_inner_level_needs_enough_entities(nested_count, expected):
    sentences = repeat_sentence(1000, (0, 3, "ORG")) + repeat_sentence(nested_count, (0, 3, "ORG"), (1, 2, "ORG"))
    assert plan_group_names(sentences) == expected


@pytest.mark.parametrize(("overrides", "expected"), [({}, ["ORG", "RARE"]), ({"max_lost_per_label": 1}, ["ORG+RARE"])])
def test_label_budget_protects_rare_label(overrides, expected):
    sentences = repeat_sentence(5000, (0, 3, "ORG")) + repeat_sentence(3, (0, 3, "ORG"), (1, 2, "RARE"))
    assert plan_group_names(sentences, **overrides) == expected


def test_listed_groups_are_used(mixed_sentences):
    groups = plan_groups(mixed_sentences, load_settings(None, {"groups": [["ORG"], ["ORG@2", "a@2"]]}))
    assert compute_coverage(groups, mixed_sentences) == 0.75


def test_unknown_listed_label_is_rejected(mixed_sentences):
    with pytest.raises(NerdistError, match="Did you mean 'PER'"):
        plan_group_names(mixed_sentences, groups=[["PERS"]])


def test_duplicate_listed_label_is_rejected(mixed_sentences):
    with pytest.raises(NerdistError, match="listed twice"):
        plan_group_names(mixed_sentences, groups=[["PER"], ["PER", "ORG"]])


def test_too_many_labels_are_rejected():
    sentences = [Sentence(["w"], [Span(0, 1, f"L{index}")]) for index in range(251)]
    with pytest.raises(NerdistError, match="limit is 250"):
        plan_group_names(sentences)


@given(CORPORA)
def test_lossless_plan_is_optimal(lossless_settings, sentences):
    groups = plan_groups(sentences, lossless_settings)
    members = sorted({member for sentence in sentences for member in assign_label_levels(sentence.entities).values()})
    max_coverage = compute_coverage([Group((member,)) for member in members], sentences)
    assert compute_coverage(groups, sentences) == max_coverage
    if max_coverage == 1:
        for smaller_grouping in iter_groupings(members, len(groups) - 1):
            assert compute_coverage(smaller_grouping, sentences) < 1
    for group, sentence in product(groups, sentences):
        for first, second in combinations(group.select_flat_spans(sentence.entities), 2):
            assert first.end <= second.start or second.end <= first.start


@pytest.mark.integration
@pytest.mark.parametrize("corpus_name", ["nkjp", "genia"])
def test_automatic_groups_cover_real_corpora(corpora_directory, corpus_name):
    sentences = get_sentences(read(corpora_directory / corpus_name / "train.jsonl"))
    groups = plan_groups(sentences, load_settings())
    assert len(groups) <= 4
    assert compute_coverage(groups, sentences) >= 0.99


@given(SORTED_SPAN_LISTS)
def test_levels_match_brute_force(spans):
    expected = {}
    for span in spans:
        outer_spans = [other for other in expected if other.label == span.label and other.end >= span.end]
        expected[span] = 1 + max((expected[other] for other in outer_spans), default=0)
    assert {span: member.level for span, member in assign_label_levels(spans).items()} == expected


@given(SORTED_SPAN_LISTS)
def test_open_spans_match_brute_force(spans):
    expected = []
    for index, span in enumerate(spans):
        expected.append(Counter(other.label for other in spans[:index] if other.end > span.start))
    actual = [dict(counts) for _, counts in count_open_spans({span: span.label for span in spans})]
    assert actual == expected


@pytest.mark.parametrize("group_count", [2, 5])
def test_search_ends_at_local_minimum(group_count):
    graph = OverlapGraph(generate_overlaps(6, 60), load_settings(None, {"max_lost": 0.3, "max_lost_per_label": 0.4}))
    assignment = np.zeros(len(graph.members), int)
    graph.minimize_cost(assignment, group_count, np.random.default_rng(0))
    for member_index, group_index in product(range(len(assignment)), range(group_count)):
        neighbor = assignment.copy()
        neighbor[member_index] = group_index
        assert graph.compute_cost(neighbor) > graph.compute_cost(assignment) - 1e-3


def test_many_labels_need_few_searches(monkeypatch):
    search_assignment = Mock(wraps=planning._search_assignment)
    monkeypatch.setattr(planning, "_search_assignment", search_assignment)
    spans = [Span(0, 1 + index, f"L{index}") for index in reversed(range(40))]
    assert len(plan_groups([Sentence(["w"] * 40, spans)], load_settings())) == 40
    assert search_assignment.call_count <= 16


def test_250_overlapping_labels():
    sentences = generate_overlaps(250, 400)
    groups = plan_groups(sentences, load_settings())
    assert len(groups) <= 12
    assert compute_coverage(groups, sentences) >= 0.99


def test_deep_nesting():
    """At this depth, visiting each pair of spans would take 200 million steps."""
    depth = 20_000
    sentence = Sentence(["w"] * 2 * depth, [Span(index, 2 * depth - index, "A") for index in range(depth)])
    summary = summarize_corpora({"train": [Document([sentence])]}, load_settings())
    assert summary["overlaps"] == {"A": {"A": depth * (depth - 1) // 2}}
    assert len(summary["groups"]) == 8
    assert summary["lost"] == {"A": depth - 8}
    assert SpanMerger.from_sentences([sentence]) == SpanMerger()
