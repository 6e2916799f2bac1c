"""Second-order groups: which parts take other groups' tags as input, and the resulting order of the parts."""

from collections import Counter
from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from nerdist.corpus.documents import Sentence
from nerdist.errors import NerdistError
from nerdist.nesting.groups import Group, Groups, assign_label_levels, count_open_spans

_MIN_OVERLAP_RATE = 0.05  # overlaps per entity of a group, above which the other group's tags are a useful input


def find_inner_groups(groups: Sequence[Group], sentences: Sequence[Sentence]) -> dict[Group, Groups]:
    """Returns, for each group, the groups whose entities are shorter on average and often overlap its entities."""
    groups_by_member = {member: group for group in groups for member in group.members}
    entity_counts = Counter[Group]()
    token_counts = Counter[Group]()
    overlap_counts = Counter[frozenset[Group]]()
    for sentence in sentences:
        members = assign_label_levels(sentence.entities)
        span_groups = {span: groups_by_member[member] for span, member in members.items() if member in groups_by_member}
        for span, open_counts in count_open_spans(span_groups):
            group = span_groups[span]
            entity_counts[group] += 1
            token_counts[group] += span.end - span.start
            for open_group, count in open_counts.items():
                overlap_counts[frozenset((open_group, group))] += count

    shortest_first = sorted(groups, key=lambda group: token_counts[group] / max(entity_counts[group], 1))
    inner_groups = {}
    for index, outer in enumerate(shortest_first):
        threshold = _MIN_OVERLAP_RATE * entity_counts[outer]
        inner_groups[outer] = tuple(
            inner for inner in shortest_first[:index] if overlap_counts[frozenset((inner, outer))] > threshold
        )
    return inner_groups


def sort_into_stages(input_groups: Mapping[Groups, Groups]) -> list[list[Groups]]:
    """Returns the parts in stages, each in a later stage than the parts that predict its input groups.

    A part is identified by its groups, and `input_groups` maps it to the groups whose tags it reads.
    """
    parts_by_group = {group: part for part in input_groups for group in part}
    sorter = TopologicalSorter[Groups]()
    for part, groups in input_groups.items():
        for group in groups:
            if group not in parts_by_group:
                raise NerdistError(
                    f"{part[0].name} reads the tags of {group.name}, which no part has. Merge that group too."
                )
        sorter.add(part, *(parts_by_group[group] for group in groups))
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = ", ".join(part[0].name for part in error.args[1])
        raise NerdistError(f"reads: the dependencies between groups form a cycle: {cycle}.") from None
    stages = []
    while ready_parts := sorter.get_ready():
        stages.append([part for part in input_groups if part in ready_parts])
        sorter.done(*ready_parts)
    return stages
