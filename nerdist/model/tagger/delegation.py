"""Combines the spans of a retrained tagger with those of an earlier version. It must not import torch."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from nerdist.corpus.documents import Span
from nerdist.model.features.tag_set import SpansBySentence
from nerdist.nesting.conflicts import remove_conflicts, remove_overlaps
from nerdist.nesting.groups import Groups, LabelLevel, get_sort_key
from nerdist.nesting.merging import SpanMerger


@dataclass(frozen=True)
class Delegation:
    """The `members` of a tagger's `groups` that a delegate predicts. Its spans take precedence over the tagger's."""

    groups: Groups
    members: frozenset[LabelLevel]
    merger: SpanMerger
    is_layered: bool = False

    def replace_spans(
        self, predictions: Sequence[SpansBySentence], delegated_predictions: Sequence[SpansBySentence], min_score: float
    ) -> list[SpansBySentence]:
        """Returns each group's `predictions`, with the spans of `members` taken from `delegated_predictions`."""
        result = list(predictions)
        for index, group in enumerate(self.groups):
            labels = {member.label for member in self.members.intersection(group.members)}
            if labels:
                result[index] = [
                    self._replace_labels(spans, delegated_spans, labels, min_score)
                    for spans, delegated_spans in zip(predictions[index], delegated_predictions[index])
                ]
        return result

    def _replace_labels(
        self, spans: list[Span], delegated_spans: list[Span], labels: Collection[str], min_score: float
    ) -> list[Span]:
        """Returns one sentence's `spans`, with those of `labels` taken from `delegated_spans`."""
        added_spans = [span for span in delegated_spans if span.label in labels]
        other_spans = [span for span in spans if span.label not in labels]
        if not added_spans:
            return other_spans
        # A span that only a low `min_score` admits must not displace others, or lowering it would lower recall.
        fixed_spans = [span for span in added_spans if not min_score or (span.score or 0) > 0.5]
        if self.is_layered:
            other_spans = remove_conflicts(other_spans, fixed_spans, self.merger)
        else:
            other_spans = remove_overlaps(other_spans, fixed_spans)
        return sorted(added_spans + other_spans, key=get_sort_key)
