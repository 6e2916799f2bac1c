"""Finds every span whose marginal probability under a CRF reaches a threshold, on the best path or not.

The probability of a span's prefix can only fall as the span grows, so prefixes below the threshold are discarded. The
prefixes that end at one token are mutually exclusive, so at most 1 / threshold of them remain. The time is therefore
linear in the number of tokens.
"""

import math
from typing import NamedTuple

import numpy as np

from nerdist.model.features.indexed_corpus import Array
from nerdist.model.features.tag_set import SpanArrays, TagSet


class TagPosteriors(NamedTuple):
    """The result of forward-backward. Both arrays are [tokens, tags]."""

    log_marginals: Array  # log P(tag)
    log_beta: Array  # the log score of the tag and all paths after it, up to a constant for each token


def find_probable_spans(tag_set: TagSet, posteriors: TagPosteriors, transitions: Array, min_score: float) -> SpanArrays:
    """Returns the spans with a probability of at least `min_score`, which must be positive, in reading order."""
    min_log_score = math.log(min_score)
    first_tokens, start_indices = np.nonzero(posteriors.log_marginals[:, tag_set.start_tags] >= min_log_score)
    last_tokens = first_tokens
    tags = tag_set.start_tags[start_indices]
    log_scores = posteriors.log_marginals[first_tokens, tags].astype(np.float64)

    complete_spans = []
    while True:
        is_open = ~tag_set.is_end[tags]
        spans = (first_tokens, last_tokens, tag_set.label_ids[tags], np.exp(np.minimum(log_scores, 0)))
        complete_spans.append([column[~is_open] for column in spans])
        if not is_open.any():
            break

        # Only the I and the E of its label can follow an open tag, so their conditional probabilities sum to 1.
        next_tokens = last_tokens[is_open] + 1
        next_tags = tag_set.get_continuation_tags(tags[is_open])
        next_scores = transitions[tags[is_open, None], next_tags] + posteriors.log_beta[next_tokens[:, None], next_tags]
        log_conditionals = next_scores - np.logaddexp.reduce(next_scores, 1, keepdims=True)
        extended_log_scores = log_scores[is_open, None] + log_conditionals
        prefix_indices, tag_indices = np.nonzero(extended_log_scores >= min_log_score)
        first_tokens = first_tokens[is_open][prefix_indices]
        last_tokens = next_tokens[prefix_indices]
        tags = next_tags[prefix_indices, tag_indices]
        log_scores = extended_log_scores[prefix_indices, tag_indices]

    unordered = SpanArrays(*map(np.concatenate, zip(*complete_spans)))
    order = np.lexsort((unordered.label_ids, -unordered.last_tokens, unordered.first_tokens))
    return SpanArrays(*(column[order] for column in unordered))


def remove_overlaps(spans: SpanArrays) -> SpanArrays:
    """Takes `spans` in order of descending score, and drops each that overlaps one that was kept."""
    is_kept = np.zeros(len(spans.scores), bool)
    covered_tokens: set[int] = set()
    order = np.argsort(-spans.scores, kind="stable")
    for index, first, last in zip(
        order.tolist(), spans.first_tokens[order].tolist(), spans.last_tokens[order].tolist()
    ):
        if covered_tokens.isdisjoint(range(first, last + 1)):
            covered_tokens.update(range(first, last + 1))
            is_kept[index] = True
    return SpanArrays(*(column[is_kept] for column in spans))
