"""Filtering the spans of a sentence against spans that take precedence."""

import math
from collections.abc import Sequence

from nerdist.corpus.documents import Span
from nerdist.nesting.merging import SpanMerger


def remove_overlaps(spans: Sequence[Span], fixed_spans: Sequence[Span]) -> list[Span]:
    """Returns the `spans` that overlap none of `fixed_spans`."""
    covered_indices: set[int] = set()
    for span in fixed_spans:
        covered_indices.update(range(span.start, span.end))
    return [span for span in spans if covered_indices.isdisjoint(range(span.start, span.end))]


def remove_conflicts(spans: Sequence[Span], fixed_spans: Sequence[Span], merger: SpanMerger) -> list[Span]:
    """Returns the `spans` that `merger` allows together with all of `fixed_spans`."""
    prioritized_spans = [span._replace(score=math.inf) for span in fixed_spans]
    merged_spans = merger.merge_spans([prioritized_spans, list(spans)])
    return [span for span in merged_spans if span.score != math.inf]
