"""Merging the spans of several groups into one nested prediction. This module must not import torch."""

import math
from bisect import bisect_left, bisect_right, insort
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, combinations
from typing import Any, Self

from nerdist.corpus.documents import Sentence, Span
from nerdist.nesting.groups import get_sort_key

# Groups also predict an overlap whenever they confuse two labels. If a smaller fraction of a label's gold entities has
# the overlap, those errors outnumber the correct predictions.
_MIN_OVERLAP_RATE = 0.05
_MIN_OVERLAP_COUNT = 3
_Z_SCORE = 3  # of the rate's lower confidence bound: high, as every pair of labels is tested

_LabelPair = tuple[str, ...]  # two labels, sorted


@dataclass(frozen=True)
class SpanMerger:
    """Takes the union of the groups' spans. Of two conflicting spans, the one with the higher score is kept."""

    shared: frozenset[_LabelPair] = frozenset()  # the pairs of labels that may cover the same tokens
    crossing: bool = False  # whether spans may overlap without nesting

    @classmethod
    def from_sentences(cls, sentences: Iterable[Sentence]) -> Self:
        """Returns a merger that allows the kinds of overlap for which `sentences` have enough evidence."""
        entity_counts = Counter[str]()
        crossing_counts = Counter[str]()
        pair_counts = Counter[_LabelPair]()
        for sentence in sentences:
            entity_counts.update(span.label for span in sentence.entities)
            if len(sentence.entities) > 1:
                pair_counts.update(_find_label_pairs(sentence.entities))
                crossing_counts.update(span.label for span in _find_crossing_spans(sentence.entities))
        allowed_pairs = set()
        for pair, pair_count in pair_counts.items():
            rarer_label_count = min(entity_counts[label] for label in pair)
            if _has_evidence(pair_count, rarer_label_count):
                allowed_pairs.add(pair)
        allows_crossing = any(_has_evidence(count, entity_counts[label]) for label, count in crossing_counts.items())
        return cls(frozenset(allowed_pairs), allows_crossing)

    def __or__(self, other: SpanMerger) -> SpanMerger:
        return SpanMerger(self.shared | other.shared, self.crossing or other.crossing)

    def merge_spans(self, spans_by_group: Sequence[list[Span]]) -> list[Span]:
        """Returns one sentence's entities in reading order, given each group's scored spans."""
        non_empty_lists = [spans for spans in spans_by_group if spans]
        if len(non_empty_lists) == 1:
            return non_empty_lists[0]
        return self.resolve_conflicts(non_empty_lists)

    def resolve_conflicts(self, spans_by_group: Sequence[list[Span]]) -> list[Span]:
        """Like `merge_spans`, for groups whose spans may also conflict with each other."""
        merged_spans: list[Span] = []
        spans_by_token: dict[int, list[Span]] = {}
        for span in sorted(chain.from_iterable(spans_by_group), key=_get_score_key):
            # A span that conflicts with this one covers its first or its last token.
            overlapping_spans = (*spans_by_token.get(span.start, ()), *spans_by_token.get(span.end - 1, ()))
            if not any(self._has_conflict(span, other) for other in overlapping_spans):
                merged_spans.append(span)
                for token_index in range(span.start, span.end):
                    spans_by_token.setdefault(token_index, []).append(span)
        return sorted(merged_spans, key=get_sort_key)

    def _has_conflict(self, span: Span, overlapping_span: Span) -> bool:
        first, second = sorted((span, overlapping_span), key=get_sort_key)
        if first.start == second.start and first.end == second.end:
            return (first.label, second.label) not in self.shared
        return second.end > first.end and not self.crossing

    def to_dict(self) -> dict[str, Any]:
        return {"shared": sorted(self.shared), "crossing": self.crossing}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        return cls(frozenset(map(tuple, stored["shared"])), stored["crossing"])


def _get_score_key(span: Span) -> tuple[float, Span]:
    """Returns a key that sorts by descending score, with ties in a deterministic order."""
    return -(span.score or 0), span


def _has_evidence(overlap_count: int, entity_count: int) -> bool:
    """Returns whether the lower Wilson bound of `overlap_count / entity_count` reaches the minimum rate."""
    deviation = math.sqrt(overlap_count * (1 - overlap_count / entity_count) + _Z_SCORE**2 / 4)
    lower_bound = (overlap_count + _Z_SCORE**2 / 2 - _Z_SCORE * deviation) / (entity_count + _Z_SCORE**2)
    return overlap_count >= _MIN_OVERLAP_COUNT and lower_bound >= _MIN_OVERLAP_RATE


def _find_label_pairs(spans: Sequence[Span]) -> list[_LabelPair]:
    """Returns the labels of each two spans on the same tokens."""
    labels_by_range = defaultdict[tuple[int, int], set[str]](set)
    for span in spans:
        labels_by_range[span.start, span.end].add(span.label)
    pairs: list[_LabelPair] = []
    for labels in labels_by_range.values():
        pairs += combinations(sorted(labels), 2)
    return pairs


def _find_crossing_spans(spans: Sequence[Span]) -> set[Span]:
    """Returns the spans that overlap another one without nesting."""
    crossing_spans: set[Span] = set()
    # A sweep finds the right span of each crossing pair, so a mirrored sweep finds the left one.
    forward_ranges = [(span.start, span.end, span) for span in spans]
    mirrored_ranges = [(-span.end, -span.start, span) for span in spans]
    for ranges in (forward_ranges, mirrored_ranges):
        earlier_ends: list[int] = []
        for start, end, span in sorted(ranges, key=lambda item: (item[0], -item[1])):
            if bisect_right(earlier_ends, start) < bisect_left(earlier_ends, end):
                crossing_spans.add(span)
            insort(earlier_ends, end)
    return crossing_spans
