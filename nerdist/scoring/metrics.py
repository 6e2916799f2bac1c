"""Entity counts, and the precision, recall and F1 computed from them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from nerdist.corpus import Span
from nerdist.scoring.matching import Matcher, SpanKey, match_exact


@dataclass(frozen=True)
class Counts:
    """The numbers of gold, predicted and correct entities. A score that is undefined is 0."""

    gold: int
    predicted: int
    correct: int

    @property
    def precision(self) -> float:
        return self.correct / self.predicted if self.correct else 0.0

    @property
    def recall(self) -> float:
        return self.correct / self.gold if self.correct else 0.0

    @property
    def f1(self) -> float:
        return 2 * self.correct / (self.gold + self.predicted) if self.correct else 0.0

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("precision", "recall", "f1", "gold", "predicted", "correct")}


@dataclass(frozen=True)
class Scores(Counts):
    """The micro-averaged counts over all labels, and the counts of each label."""

    labels: dict[str, Counts]

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"labels": {label: counts.to_dict() for label, counts in self.labels.items()}}


def get_span_keys(spans: Iterable[Span]) -> set[SpanKey]:
    """Returns the distinct `spans` without their scores."""
    return {(start, end, label) for start, end, label, _ in spans}


def compute_scores(
    gold: Iterable[Iterable[Span]], predicted: Iterable[Iterable[Span]], matcher: Matcher = match_exact
) -> Scores:
    """Scores the spans of parallel sentences. A span that a sentence lists twice counts once."""
    gold_counts = Counter[str]()
    predicted_counts = Counter[str]()
    correct_counts = Counter[str]()
    for gold_spans, predicted_spans in zip(gold, predicted, strict=True):
        gold_keys = get_span_keys(gold_spans)
        predicted_keys = get_span_keys(predicted_spans)
        for _, _, label in gold_keys:
            gold_counts[label] += 1
        for _, _, label in predicted_keys:
            predicted_counts[label] += 1
        for _, _, label in matcher(gold_keys, predicted_keys):
            correct_counts[label] += 1
    counts_by_label = {
        label: Counts(gold_counts[label], predicted_counts[label], correct_counts[label])
        for label in sorted(gold_counts | predicted_counts)
    }
    return Scores(gold_counts.total(), predicted_counts.total(), correct_counts.total(), counts_by_label)
