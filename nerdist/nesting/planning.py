"""Planning the groups of a model: the fewest that lose almost no entities."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from nerdist.config import Settings
from nerdist.corpus.documents import Sentence
from nerdist.errors import NerdistError, suggest_name
from nerdist.nesting.groups import Group, LabelLevel, assign_label_levels
from nerdist.nesting.overlap_graph import MAX_LEVEL, UNGROUPED, GroupAssignment, OverlapGraph

MAX_LABELS = 250
_MIN_RECOVERED_ENTITY_COUNT = 20  # an inner level that recovers fewer entities has too little training data
_LINEAR_SEARCH_LIMIT = 8  # every group count up to this is tried; larger ones are found by doubling and bisection
_RESTART_BUDGET = 400  # the number of local searches, multiplied by the number of members


def plan_groups(sentences: Sequence[Sentence], settings: Settings) -> list[Group]:
    """Returns the groups that `settings.groups` lists or, if it is "auto", the fewest within the loss budget."""
    labels = {span.label for sentence in sentences for span in sentence.entities}
    if len(labels) > MAX_LABELS:
        raise NerdistError(
            f"The data has {len(labels):,} labels, and the limit is {MAX_LABELS}. If the wrong column was read, "
            "select the entity column with --tag-columns."
        )
    if settings.groups != "auto":
        return _parse_groups(settings.groups, labels)
    if not labels:
        return []
    if settings.layered:
        return [_create_layered_group(sentences)]
    graph = OverlapGraph(sentences, settings)
    assignment = _ungroup_rare_levels(graph, _find_smallest_assignment(graph))
    members_by_group = defaultdict[int, list[LabelLevel]](list)
    for member, group_index in zip(graph.members, assignment.tolist()):
        if group_index != UNGROUPED:
            members_by_group[group_index].append(member)
    return [_create_group(members) for members in members_by_group.values()]


def _create_group(members: Iterable[LabelLevel]) -> Group:
    return Group(tuple(sorted(members)))


def _create_layered_group(sentences: Sequence[Sentence]) -> Group:
    """Returns one group with every label level up to MAX_LEVEL."""
    members: set[LabelLevel] = set()
    for sentence in sentences:
        members.update(assign_label_levels(sentence.entities).values())
    return _create_group(member for member in members if member.level <= MAX_LEVEL)


def _parse_groups(member_name_lists: list[list[str]], labels: set[str]) -> list[Group]:
    """Returns the groups of the `groups` setting, validated against the `labels` of the training data."""
    groups = []
    member_counts = Counter[LabelLevel]()
    for member_names in member_name_lists:
        group = _create_group(LabelLevel.from_string(name, labels) for name in member_names)
        groups.append(group)
        member_counts.update(group.members)
    for member, count in member_counts.items():
        if member.label not in labels:
            suggestion = suggest_name(member.label, labels)
            raise NerdistError(f"groups: the training data has no '{member.label}'. {suggestion}")
        if count > 1:
            raise NerdistError(f"groups: '{member}' is listed twice. A label belongs to one group.")
    return groups


def _find_smallest_assignment(graph: OverlapGraph) -> GroupAssignment:
    """Returns an assignment within the budget, with the fewest groups for which the search finds one."""
    failed_group_count = 0
    group_count = 1
    while (best_assignment := _search_assignment(graph, group_count)) is None:
        failed_group_count = group_count
        group_count += 1 if group_count < _LINEAR_SEARCH_LIMIT else group_count
    while group_count - failed_group_count > 1:
        midpoint = (failed_group_count + group_count) // 2
        assignment = _search_assignment(graph, midpoint)
        if assignment is None:
            failed_group_count = midpoint
        else:
            best_assignment = assignment
            group_count = midpoint
    return best_assignment


def _search_assignment(graph: OverlapGraph, group_count: int) -> GroupAssignment | None:
    """Returns the best assignment to `group_count` groups that seeded local searches find, if it fits the budget."""
    assignable_count = int((~graph.is_too_deep).sum())
    if group_count >= assignable_count:
        return graph.singleton_assignment
    attempt_count = 1 if group_count == 1 else max(2, _RESTART_BUDGET // assignable_count)
    rng = np.random.default_rng(0)
    local_minima = []
    for attempt in range(attempt_count):
        initial_group_count = 1 if attempt == 0 else group_count
        initial_groups = rng.integers(initial_group_count, size=len(graph.members))
        assignment = np.where(graph.is_too_deep, UNGROUPED, initial_groups)
        graph.minimize_cost(assignment, group_count, rng)
        local_minima.append(assignment)
    best_assignment = min(local_minima, key=graph.compute_cost)
    return best_assignment if graph.fits_budget(graph.count_lost(best_assignment)) else None


def _ungroup_rare_levels(graph: OverlapGraph, assignment: GroupAssignment) -> GroupAssignment:
    """Returns `assignment` without the inner levels that recover too few entities to train on."""
    lost_counts = graph.count_lost(assignment)
    for index in reversed(range(len(graph.members))):
        if not 1 < graph.members[index].level <= MAX_LEVEL:
            continue
        candidate = assignment.copy()
        candidate[index] = UNGROUPED
        candidate_lost_counts = graph.count_lost(candidate)
        recovered_count = candidate_lost_counts[-1] - lost_counts[-1]
        if graph.fits_budget(candidate_lost_counts) and recovered_count < _MIN_RECOVERED_ENTITY_COUNT:
            assignment = candidate
            lost_counts = candidate_lost_counts
    return assignment
