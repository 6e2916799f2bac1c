"""Selects a tagger's threshold on dev, for `min_score: auto`.

A threshold that merely has the best dev F1 is often worse on other data. It is therefore selected only if its gain
over the default decoding is more than twice the standard error of that gain.
"""

from collections.abc import Sequence

import numpy as np

from nerdist.corpus import Span
from nerdist.scoring.metrics import get_span_keys

CANDIDATE_MIN_SCORES = (0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7)
_MIN_Z_SCORE = 2
_MIN_SENTENCE_COUNT = 30  # with entities; the standard error of fewer is unreliable, and that of one is zero

type _Spans = Sequence[Sequence[Span]]  # by sentence


def select_min_score(gold: _Spans, default_predictions: _Spans, candidates: _Spans) -> float | None:
    """Returns the best threshold on the scores of `candidates`, or None if it does not clearly beat the default."""
    if sum(map(bool, gold)) < _MIN_SENTENCE_COUNT:
        return None
    default_f1, default_influences = _compute_f1(gold, default_predictions, (0,))
    f1_scores, influences = _compute_f1(gold, candidates, CANDIDATE_MIN_SCORES)
    # The mean with both neighbors prefers the middle of a plateau to a spike.
    smoothed_scores = np.convolve(np.pad(f1_scores, 1, mode="edge"), np.ones(3), mode="valid")
    best_index = int(smoothed_scores.argmax())
    gain = f1_scores[best_index] - default_f1[0]
    standard_error = np.linalg.norm(influences[:, best_index] - default_influences[:, 0])
    return CANDIDATE_MIN_SCORES[best_index] if gain > _MIN_Z_SCORE * standard_error else None


def _compute_f1(gold: _Spans, predictions: _Spans, min_scores: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the F1 at each threshold, and each sentence's linearized effect on it, [sentences, thresholds]."""
    thresholds = np.array(min_scores)
    correct_counts = np.zeros((len(gold), len(thresholds)))
    span_counts = np.zeros_like(correct_counts)  # gold and predicted
    for index, (gold_spans, predicted_spans) in enumerate(zip(gold, predictions, strict=True)):
        gold_keys = get_span_keys(gold_spans)
        span_counts[index] = len(gold_keys)
        for span in predicted_spans:
            is_kept = (span.score or 0) >= thresholds
            span_counts[index] += is_kept
            if span[:3] in gold_keys:
                correct_counts[index] += is_kept
    total_counts = span_counts.sum(0).clip(min=1)
    f1_scores = 2 * correct_counts.sum(0) / total_counts
    return f1_scores, (2 * correct_counts - f1_scores * span_counts) / total_counts
