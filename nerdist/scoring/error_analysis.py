"""Classifying each gold and predicted entity as correct, or by its kind of error."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from nerdist.scoring.alignment import AlignedSentence
from nerdist.scoring.matching import SpanKey, match_overlapping_pairs
from nerdist.scoring.metrics import get_span_keys

# Each kind of outcome for two overlapping spans, in order of priority, with the fields that must be equal in both.
_PAIRED_KINDS: dict[str, Callable[[int, int, str], Hashable]] = {
    "correct": lambda start, end, label: (start, end, label),
    "wrong label": lambda start, end, label: (start, end),
    "wrong boundary": lambda start, end, label: label,
    "wrong label and boundary": lambda start, end, label: None,
}


class Outcome(NamedTuple):
    """A matched pair of entities, or an unmatched entity with None on the other side."""

    kind: str
    gold: SpanKey | None
    predicted: SpanKey | None


def classify_errors(aligned: AlignedSentence) -> Iterator[Outcome]:
    """Yields the outcomes of a sentence. Each entity is in exactly one, of the first kind that applies to it."""
    unmatched_gold = get_span_keys(aligned.gold)
    unmatched_predicted = get_span_keys(aligned.predicted)
    for kind, get_equal_fields in _PAIRED_KINDS.items():
        gold_buckets = _group_keys(unmatched_gold, get_equal_fields)
        predicted_buckets = _group_keys(unmatched_predicted, get_equal_fields)
        for fields, gold_keys in gold_buckets.items():
            for gold_key, predicted_key in match_overlapping_pairs(gold_keys, predicted_buckets[fields]):
                unmatched_gold.remove(gold_key)
                unmatched_predicted.remove(predicted_key)
                yield Outcome(kind, gold_key, predicted_key)
    for key in unmatched_gold:
        yield Outcome("missed", key, None)
    for key in unmatched_predicted:
        yield Outcome("spurious", None, key)


def _group_keys(
    keys: set[SpanKey], get_fields: Callable[[int, int, str], Hashable]
) -> defaultdict[Hashable, list[SpanKey]]:
    buckets = defaultdict[Hashable, list[SpanKey]](list)
    for key in keys:
        buckets[get_fields(*key)].append(key)
    return buckets
