"""The conflicts between labels in a corpus, and the cost of an assignment of labels to groups."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nerdist.config import Settings
from nerdist.corpus.documents import Sentence, Span
from nerdist.nesting.groups import LabelLevel, assign_label_levels, get_precedence_key

MAX_LEVEL = 8
UNGROUPED = -1
# Costs, in units of the affinity of one pair of adjacent entities.
_LOST_ENTITY_COST = 10
_OVER_BUDGET_COST = 1e7  # of each lost entity beyond the budget
_COST_DECIMALS = 6  # a smaller improvement is rounding error

Array = NDArray[Any]
GroupAssignment = Array  # each member's group index, or UNGROUPED


class _MemberEdges(NamedTuple):
    """The parts of the graph whose cost depends on one member's group."""

    classes: Array  # the member's entity classes
    conflict_rows: Array  # for each conflict of those classes, the index of its class in `classes`
    conflict_targets: Array  # for each such conflict, the member that would displace the entities
    displaced_classes: Array  # the classes of other members that this member would displace
    neighbors: Array  # the other members with entities next to this member's
    affinities: Array  # of each of `neighbors`


class OverlapGraph:
    """The conflicts and affinities between the label levels of a corpus, called members.

    An entity class is the entities that have the same member, and that the same members would displace. A conflict is
    an edge from a class to such a member. The affinity of two members grows with the number of their entities that
    follow each other, and with their proximity.
    """

    def __init__(self, sentences: Sequence[Sentence], settings: Settings) -> None:
        sentence_members = [_assign_capped_levels(sentence.entities) for sentence in sentences if sentence.entities]
        entity_counts = Counter(chain.from_iterable(members.values() for members in sentence_members))
        self.members = sorted(entity_counts, key=lambda member: (-entity_counts[member], member))
        self.is_too_deep = np.array([member.level > MAX_LEVEL for member in self.members])
        _, self._member_labels = np.unique([member.label for member in self.members], return_inverse=True)
        member_indices = {member: index for index, member in enumerate(self.members)}

        class_sizes = Counter[tuple[int, int]]()  # by member index and conflict mask
        affinities = defaultdict[tuple[int, int], float](float)
        for members in sentence_members:
            span_members = {span: member_indices[member] for span, member in members.items()}
            class_sizes.update(_iter_entity_classes(span_members))
            for left, right in pairwise(sorted(span_members)):
                if left.end <= right.start:
                    affinities[span_members[left], span_members[right]] += 1 / (1 + right.start - left.end)

        self._class_members = np.array([member for member, _ in class_sizes])
        self._class_sizes = np.array(list(class_sizes.values()))
        self._class_labels = self._member_labels[self._class_members]
        targets_by_class = [list(_iter_set_bits(mask)) for _, mask in class_sizes]
        self._conflict_classes = np.repeat(np.arange(len(class_sizes)), list(map(len, targets_by_class)))
        self._conflict_targets = np.array(list(chain.from_iterable(targets_by_class)), int)
        self._left_members, self._right_members = np.array(list(affinities), int).reshape(-1, 2).T
        self._affinities = np.array(list(affinities.values()))
        self._edges = list(self._iter_member_edges())

        self.singleton_assignment = np.where(self.is_too_deep, UNGROUPED, np.arange(len(self.members)))
        label_totals = np.bincount(self._class_labels, self._class_sizes)
        max_lost_counts = np.append(settings.max_lost_per_label * label_totals, settings.max_lost * label_totals.sum())
        # No assignment loses fewer entities than a group for each member.
        self._budget = np.maximum(max_lost_counts, self.count_lost(self.singleton_assignment))

    def _iter_member_edges(self) -> Iterator[_MemberEdges]:
        member_count = len(self.members)
        conflict_sources = self._class_members[self._conflict_classes]
        # Each affinity edge, in both directions.
        edge_sources = np.append(self._left_members, self._right_members)
        edge_targets = np.append(self._right_members, self._left_members)
        edge_affinities = np.tile(self._affinities, 2)
        classes_by_member = _partition_indices(self._class_members, member_count)
        conflicts_by_source = _partition_indices(conflict_sources, member_count)
        conflicts_by_target = _partition_indices(self._conflict_targets, member_count)
        edges_by_source = _partition_indices(edge_sources, member_count)
        for member, classes in enumerate(classes_by_member):
            outgoing_conflicts = conflicts_by_source[member]
            incoming_conflicts = conflicts_by_target[member]
            incoming_conflicts = incoming_conflicts[conflict_sources[incoming_conflicts] != member]
            edges = edges_by_source[member]
            edges = edges[edge_targets[edges] != member]
            yield _MemberEdges(
                classes=classes,
                conflict_rows=classes.searchsorted(self._conflict_classes[outgoing_conflicts]),
                conflict_targets=self._conflict_targets[outgoing_conflicts],
                displaced_classes=self._conflict_classes[incoming_conflicts],
                neighbors=edge_targets[edges],
                affinities=edge_affinities[edges],
            )

    def _count_conflicts(self, assignment: GroupAssignment) -> Array:
        """Returns, for each class, the number of its conflict targets in its group, plus one if it is ungrouped."""
        class_groups = assignment[self._class_members]
        is_active = class_groups[self._conflict_classes] == assignment[self._conflict_targets]
        active_counts = np.bincount(self._conflict_classes[is_active], minlength=len(class_groups))
        return active_counts + (class_groups == UNGROUPED)

    def count_lost(self, assignment: GroupAssignment) -> Array:
        """Returns the number of lost entities of each label, followed by their total."""
        is_lost = self._count_conflicts(assignment) > 0
        label_counts = np.bincount(self._class_labels, self._class_sizes * is_lost)
        return np.append(label_counts, label_counts.sum())

    def fits_budget(self, lost_counts: Array) -> bool:
        return bool((lost_counts <= self._budget).all())

    def _compute_excess(self, lost_counts: Array) -> Array:
        return np.maximum(lost_counts - self._budget, 0)

    def compute_cost(self, assignment: GroupAssignment) -> float:
        """Returns the cost of the lost entities, minus the affinity within groups."""
        lost_counts = self.count_lost(assignment)
        excess_count = self._compute_excess(lost_counts).sum()
        is_within_group = assignment[self._left_members] == assignment[self._right_members]
        affinity = self._affinities[is_within_group].sum()
        return _OVER_BUDGET_COST * excess_count + _LOST_ENTITY_COST * lost_counts[-1] - affinity

    def minimize_cost(self, assignment: GroupAssignment, group_count: int, rng: np.random.Generator) -> None:
        """Reassigns one member at a time to its lowest-cost group, in place, until a local minimum is reached."""
        conflict_counts = self._count_conflicts(assignment)
        lost_counts = self.count_lost(assignment)
        assignable_members = np.flatnonzero(~self.is_too_deep)
        has_changed = True
        while has_changed:
            has_changed = False
            for member in rng.permutation(assignable_members):
                has_changed |= self._reassign_member(member, assignment, group_count, conflict_counts, lost_counts)

    def _reassign_member(
        self, member: int, assignment: GroupAssignment, group_count: int, conflict_counts: Array, lost_counts: Array
    ) -> bool:
        """Assigns `member` to its lowest-cost group, and returns whether that differs from its current one.

        Updates `conflict_counts` and `lost_counts`. Reads only the member's edges, and evaluates all groups at once.
        """
        edges = self._edges[member]
        current_group = assignment[member]
        member_conflicts = _count_conflicts_by_group(member, edges, assignment, group_count)
        displaced_groups = assignment[self._class_members[edges.displaced_classes]]
        # The classes of other members that are lost if, and only if, `member` is in their group.
        is_dependent = conflict_counts[edges.displaced_classes] == (displaced_groups == current_group)
        dependent_classes = edges.displaced_classes[is_dependent]

        # [groups, labels + 1]: the entities that `member` would cause to be lost in each group.
        added_counts = np.zeros((group_count, len(lost_counts)))
        dependent_cells = (displaced_groups[is_dependent], self._class_labels[dependent_classes])
        np.add.at(added_counts, dependent_cells, self._class_sizes[dependent_classes])
        added_counts[:, self._member_labels[member]] += self._class_sizes[edges.classes] @ (member_conflicts > 0)
        added_counts[:, -1] = added_counts.sum(1)
        candidate_lost_counts = lost_counts - added_counts[current_group] + added_counts

        neighbor_groups = assignment[edges.neighbors] % (group_count + 1)  # UNGROUPED becomes `group_count`
        affinities = np.bincount(neighbor_groups, edges.affinities, group_count + 1)[:group_count]
        added_excess = self._compute_excess(candidate_lost_counts) - self._compute_excess(lost_counts)
        excess_counts = added_excess.sum(1).round(_COST_DECIMALS)
        costs = _OVER_BUDGET_COST * excess_counts + _LOST_ENTITY_COST * added_counts[:, -1] - affinities
        best_group = costs.argmin()
        if costs[best_group] > costs[current_group] - 10**-_COST_DECIMALS:
            return False

        assignment[member] = best_group
        lost_counts[:] = candidate_lost_counts[best_group]
        conflict_counts[edges.classes] = member_conflicts[:, best_group]
        conflict_changes = (displaced_groups == best_group).astype(int) - (displaced_groups == current_group)
        conflict_counts[edges.displaced_classes] += conflict_changes
        return True


def _count_conflicts_by_group(member: int, edges: _MemberEdges, assignment: GroupAssignment, group_count: int) -> Array:
    """Returns [member's classes, groups]: the active conflicts of each class if `member` were in each group."""
    # Two extra columns count the conflicts with `member` itself, and those with ungrouped members.
    column_count = group_count + 2
    target_groups = assignment[edges.conflict_targets] % column_count
    columns = np.where(edges.conflict_targets == member, group_count, target_groups)
    cell_indices = edges.conflict_rows * column_count + columns
    counts = np.bincount(cell_indices, minlength=len(edges.classes) * column_count).reshape(-1, column_count)
    return counts[:, :group_count] + counts[:, group_count, None]


def _assign_capped_levels(spans: Sequence[Span]) -> dict[Span, LabelLevel]:
    """Returns each span's label level. All levels above MAX_LEVEL count as one, as none of them gets a group."""
    members = assign_label_levels(spans)
    return {span: LabelLevel(label, min(level, MAX_LEVEL + 1)) for span, (label, level) in members.items()}


def _iter_entity_classes(span_members: Mapping[Span, int]) -> Iterator[tuple[int, int]]:
    """Yields each span's member index, and a bit mask of the members with an overlapping span of higher precedence.

    Such a span is no shorter, so it covers this span's first or last token. A segment tree holds each token's mask.
    """
    leaf_offset = max(span.end for span in span_members)
    segment_tree = defaultdict[int, int](int)
    for span in sorted(span_members, key=get_precedence_key):
        member = span_members[span]
        left = leaf_offset + span.start
        right = leaf_offset + span.end
        conflict_mask = 0
        for node in (left, right - 1):
            while node:
                conflict_mask |= segment_tree.get(node, 0)
                node >>= 1
        yield member, conflict_mask
        while left < right:
            if left & 1:
                segment_tree[left] |= 1 << member
            if right & 1:
                segment_tree[right - 1] |= 1 << member
            left = (left + 1) >> 1
            right >>= 1


def _iter_set_bits(mask: int) -> Iterator[int]:
    while mask:
        index = mask.bit_length() - 1
        yield index
        mask ^= 1 << index


def _partition_indices(keys: Array, key_count: int) -> list[Array]:
    """Returns, for each key, the ascending indices at which it occurs in `keys`."""
    partition_ends = np.bincount(keys, minlength=key_count).cumsum()
    return np.split(np.argsort(keys, kind="stable"), partition_ends[:-1])
