"""Groups of labels, each of which one CRF can tag."""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from typing import NamedTuple, Self

from nerdist.corpus.documents import Sentence, Span
from nerdist.errors import NerdistError, suggest_name
from nerdist.nesting.layers import split_into_layers

_MAX_FULL_NAME_LENGTH = 32  # characters; a part with a longer name is displayed by its first members
_MAX_NAME_PREFIX_LENGTH = 16


class LabelLevel(NamedTuple):
    """A label at one nesting level. Level 1 is its outermost entities, and level 2 those inside one of level 1."""

    label: str
    level: int = 1

    def __str__(self) -> str:
        return self.label if self.level == 1 else f"{self.label}@{self.level}"

    @classmethod
    def from_string(cls, name: str, labels: Iterable[str]) -> Self:
        """Parses a name such as "ORG@2". A name that is itself one of `labels` is that label at level 1."""
        match = re.fullmatch(r"(.+)@([1-9][0-9]?)", name)
        if match and name not in labels:
            return cls(match[1], int(match[2]))
        return cls(name)


@dataclass(frozen=True)
class Group:
    """The label levels that one tag sequence covers."""

    members: tuple[LabelLevel, ...]

    @property
    def member_names(self) -> list[str]:
        """The members as the `groups` setting lists them."""
        return [str(member) for member in self.members]

    @property
    def name(self) -> str:
        return "+".join(self.member_names)

    @property
    def labels(self) -> list[str]:
        return sorted({member.label for member in self.members})

    def select_spans(self, spans: Sequence[Span]) -> list[Span]:
        """Returns those of one sentence's `spans` that belong to this group."""
        if not spans:
            return []
        return [span for span, member in assign_label_levels(spans).items() if member in self.members]

    def select_flat_spans(self, spans: Sequence[Span]) -> list[Span]:
        """Returns those of one sentence's `spans` that this group's tag sequence can express."""
        return flatten_spans(self.select_spans(spans))


Groups = tuple[Group, ...]  # the groups of one part


def format_short_name(groups: Sequence[Group]) -> str:
    """Returns a part's name for display: its full name, or else one such as "ANIM+BIO+CEL and 26 more".

    No two parts of a model have the same short name. It is not accepted as input.
    """
    full_name = " ".join(group.name for group in groups)
    if len(full_name) <= _MAX_FULL_NAME_LENGTH:
        return full_name
    first_name, *other_names = [name for group in groups for name in group.member_names]
    prefix_length = len(first_name)
    omitted_count = len(other_names)
    for name in other_names:
        if prefix_length + 1 + len(name) > _MAX_NAME_PREFIX_LENGTH:
            break
        prefix_length += 1 + len(name)
        omitted_count -= 1
    return f"{full_name[:prefix_length]} and {omitted_count} more" if omitted_count else full_name


def get_sort_key(span: Span) -> tuple[int, int, str]:
    """Returns the key of reading order: left to right, and a span before those inside it."""
    return span.start, -span.end, span.label


def get_precedence_key(span: Span) -> tuple[int, int, str]:
    """Returns the key by which the first of two overlapping spans in a group is kept: the longer, then the earlier."""
    return span.start - span.end, span.start, span.label


def flatten_spans(spans: Iterable[Span]) -> list[Span]:
    """Returns `spans` in order of precedence, without those that overlap one that was kept."""
    flat_spans: list[Span] = []
    covered_indices: set[int] = set()
    for span in sorted(spans, key=get_precedence_key):
        # No kept span is shorter, so one that overlaps this span covers its first or its last token.
        if span.start not in covered_indices and span.end - 1 not in covered_indices:
            covered_indices.update(range(span.start, span.end))
            flat_spans.append(span)
    return flat_spans


def assign_label_levels(spans: Sequence[Span]) -> dict[Span, LabelLevel]:
    """Returns the label and nesting level of each of one sentence's `spans`, in the order given."""
    levels = dict.fromkeys(spans, 1)
    if len(spans) > 1:
        # For each label and level, the negated largest end of the spans so far: an ascending list.
        negated_ends_by_label = defaultdict[str, list[int]](list)
        for span in sorted(levels, key=get_sort_key):
            negated_ends = negated_ends_by_label[span.label]
            depth = bisect_right(negated_ends, -span.end)
            negated_ends[depth : depth + 1] = [-span.end]
            levels[span] = depth + 1
    return {span: LabelLevel(span.label, level) for span, level in levels.items()}


def count_open_spans[Key: Hashable](span_keys: Mapping[Span, Key]) -> Iterator[tuple[Span, Counter[Key]]]:
    """Yields each span in reading order, with the number of earlier spans of each key that overlap it.

    The counter is updated in place between spans.
    """
    open_spans: list[tuple[int, Span]] = []  # a heap, ordered by end
    open_counts = Counter[Key]()
    for span in sorted(span_keys, key=get_sort_key):
        while open_spans and open_spans[0][0] <= span.start:
            _, closed_span = heappop(open_spans)
            key = span_keys[closed_span]
            open_counts[key] -= 1
            if not open_counts[key]:
                del open_counts[key]
        yield span, open_counts
        heappush(open_spans, (span.end, span))
        open_counts[span_keys[span]] += 1


def find_group(name: str, groups: Sequence[Group], option_name: str) -> Group:
    """Returns the group that has `name`, or a member of that name. An error message starts with `option_name`."""
    groups_by_name: dict[str, Group] = {}
    for group in groups:
        groups_by_name |= dict.fromkeys([group.name, *group.member_names], group)
    if name not in groups_by_name:
        suggestion = suggest_name(name, groups_by_name)
        raise NerdistError(f"{option_name}: the model has no group or label '{name}'. {suggestion}")
    return groups_by_name[name]


def count_uncovered_entities(
    groups: Sequence[Group], sentences: Iterable[Sentence], *, layered: bool = False
) -> Counter[str]:
    """Returns the number of entities of each label that `groups` cannot express."""
    uncovered_entities = iter_uncovered_entities(groups, sentences, layered=layered)
    return Counter(span.label for _, span in uncovered_entities)


def iter_uncovered_entities(
    groups: Sequence[Group], sentences: Iterable[Sentence], *, layered: bool = False
) -> Iterator[tuple[Sentence, Span]]:
    """Yields each entity that `groups` cannot express, with its sentence."""
    group_indices = {member: index for index, group in enumerate(groups) for member in group.members}
    for sentence in sentences:
        spans_by_group = defaultdict[int, list[Span]](list)
        for span, member in assign_label_levels(sentence.entities).items():
            if member in group_indices:
                spans_by_group[group_indices[member]].append(span)
        covered_spans: set[Span] = set()
        for spans in spans_by_group.values():
            layers = split_into_layers(spans, {}) if layered else [flatten_spans(spans)]
            covered_spans.update(*layers)
        yield from ((sentence, span) for span in sentence.entities if span not in covered_spans)
