"""Exact-match scores by nesting depth and by length, and the confidence interval of an F1."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from nerdist.scoring.alignment import AlignedSentence
from nerdist.scoring.matching import SpanKey
from nerdist.scoring.metrics import Counts, get_span_keys

_MAX_LENGTH_BUCKET = 5  # longer entities are counted in this bucket
_RESAMPLE_COUNT = 1000

_BucketFunction = Callable[[AlignedSentence, set[SpanKey]], Iterable[tuple[SpanKey, int]]]


def count_by_depth(sentences: Sequence[AlignedSentence]) -> dict[str, Counts]:
    """Returns the counts by depth. The depth of any span is 1 plus the number of longer gold ranges around it."""
    return {str(depth): counts for depth, counts in _count_by_bucket(sentences, _iter_depths).items()}


def count_by_length(sentences: Sequence[AlignedSentence]) -> dict[str, Counts]:
    """Returns the counts by length in tokens or, for raw text, in words between white space."""
    counts_by_name = {}
    for length, counts in _count_by_bucket(sentences, _iter_lengths).items():
        name = f"{length}+" if length == _MAX_LENGTH_BUCKET else str(length)
        counts_by_name[name] = counts
    return counts_by_name


def _iter_depths(aligned: AlignedSentence, keys: set[SpanKey]) -> Iterator[tuple[SpanKey, int]]:
    gold_ranges = {(span.start, span.end) for span in aligned.gold}
    open_ranges: set[tuple[int, int]] = set()
    for key in sorted(keys, key=lambda key: (key[0], -key[1])):
        start, end, _ = key
        key_range = (start, end)
        open_ranges = {outer for outer in open_ranges if outer[1] > start}
        enclosing_count = sum(outer[1] >= end and outer != key_range for outer in open_ranges)
        yield key, 1 + enclosing_count
        if key_range in gold_ranges:
            open_ranges.add(key_range)


def _iter_lengths(aligned: AlignedSentence, keys: set[SpanKey]) -> Iterator[tuple[SpanKey, int]]:
    text = aligned.sentence.text
    for key in keys:
        start, end, _ = key
        length = end - start if text is None else len(text[start:end].split())
        yield key, min(length, _MAX_LENGTH_BUCKET)


def _count_by_bucket(sentences: Sequence[AlignedSentence], iter_buckets: _BucketFunction) -> dict[int, Counts]:
    """Returns the counts of each bucket in ascending order. `iter_buckets` yields each span key with its bucket."""
    gold_counts = Counter[int]()
    predicted_counts = Counter[int]()
    correct_counts = Counter[int]()
    for aligned in sentences:
        gold = get_span_keys(aligned.gold)
        predicted = get_span_keys(aligned.predicted)
        for key, bucket in iter_buckets(aligned, gold | predicted):
            gold_counts[bucket] += key in gold
            predicted_counts[bucket] += key in predicted
            correct_counts[bucket] += key in gold and key in predicted
    return {
        bucket: Counts(gold_counts[bucket], predicted_counts[bucket], correct_counts[bucket])
        for bucket in sorted(gold_counts | predicted_counts)
    }


def bootstrap_f1_interval(unit_counts: Iterable[Sequence[int]], weights: Sequence[float] = (1,)) -> tuple[float, float]:
    """Returns the 95% bootstrap interval of a weighted sum of F1 scores.

    `unit_counts` has a row for each resampling unit: its number of gold plus predicted entities, followed by its number
    of correct ones for each F1 score.
    """
    import numpy as np

    # Sampling how often each distinct row occurs takes the same time for any corpus size.
    row_frequencies = Counter(map(tuple, unit_counts))
    unit_count = row_frequencies.total()
    row_probabilities = np.array(list(row_frequencies.values())) / unit_count
    sampled_frequencies = np.random.default_rng(0).multinomial(unit_count, row_probabilities, _RESAMPLE_COUNT)
    totals = sampled_frequencies @ np.array(list(row_frequencies))  # [resamples, 1 + F1 scores]
    scores = 2 * totals[:, 1:] @ np.array(weights) / np.maximum(totals[:, 0], 1)
    lower_bound, upper_bound = np.percentile(scores, [2.5, 97.5])
    return float(lower_bound), float(upper_bound)
