"""Matching a sentence's predicted entities to its gold ones. A matcher returns the gold entities that are matched."""

from collections.abc import Callable, Collection
from heapq import heappop, heappush

SpanKey = tuple[int, int, str]  # start, end and label
Matcher = Callable[[set[SpanKey], set[SpanKey]], Collection[SpanKey]]

_GOLD_SIDE = 0
_PREDICTED_SIDE = 1


def match_exact(gold: set[SpanKey], predicted: set[SpanKey]) -> Collection[SpanKey]:
    return gold & predicted


def match_overlap(gold: set[SpanKey], predicted: set[SpanKey]) -> Collection[SpanKey]:
    """Returns the gold side of a maximum one-to-one matching of overlapping spans with the same label."""
    gold_labels = {label for _, _, label in gold}
    predicted_labels = {label for _, _, label in predicted}
    matched_keys = []
    for label in gold_labels & predicted_labels:
        gold_keys = [key for key in gold if key[2] == label]
        predicted_keys = [key for key in predicted if key[2] == label]
        matched_keys += [gold_key for gold_key, _ in match_overlapping_pairs(gold_keys, predicted_keys)]
    return matched_keys


def match_overlapping_pairs(gold: Collection[SpanKey], predicted: Collection[SpanKey]) -> list[tuple[SpanKey, SpanKey]]:
    """Returns a maximum one-to-one matching of overlapping spans, as (gold, predicted) pairs. Labels are ignored.

    Greedy and optimal: the span that ends first is matched to the overlapping span of the other side that ends first.
    """
    entries = [(key, _GOLD_SIDE) for key in gold] + [(key, _PREDICTED_SIDE) for key in predicted]
    unstarted_entries = sorted(entries, reverse=True)  # a stack, with the smallest start on top
    started_heaps: list[list[tuple[int, SpanKey]]] = [[], []]  # for each side, ordered by end
    closed_entries = set()  # matched, or ended without a match
    pairs = []
    for entry in sorted(entries, key=lambda entry: (entry[0][1], entry)):
        key, side = entry
        _, end, _ = key
        while unstarted_entries and unstarted_entries[-1][0][0] < end:
            started_key, started_side = unstarted_entries.pop()
            heappush(started_heaps[started_side], (started_key[1], started_key))
        if entry in closed_entries:
            continue
        closed_entries.add(entry)
        other_side = 1 - side
        while started_heaps[other_side]:
            _, other_key = heappop(started_heaps[other_side])
            if (other_key, other_side) not in closed_entries:
                closed_entries.add((other_key, other_side))
                pairs.append((key, other_key) if side == _GOLD_SIDE else (other_key, key))
                break
    return pairs


def match_poleval(gold: set[SpanKey], predicted: set[SpanKey]) -> Collection[SpanKey]:
    """Matches by PolEval's overlap, in which adjacent spans count too, and one prediction may match many entities."""
    matched_keys = []
    for gold_key in gold:
        gold_start, gold_end, gold_label = gold_key
        if any(label == gold_label and gold_start <= end and start <= gold_end for start, end, label in predicted):
            matched_keys.append(gold_key)
    return matched_keys
