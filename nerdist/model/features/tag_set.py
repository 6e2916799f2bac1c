"""BIOES tags as integers: O, then B and S of each label, then I and E of each label.

In this order, the tags that may follow any one tag are contiguous, so a CRF can skip the others.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from nerdist.corpus.documents import Span
from nerdist.model.features.indexed_corpus import Array, compute_offsets

SpansBySentence = list[list[Span]]


class ViterbiPath(NamedTuple):
    """The best tag of each token, with the log probabilities from which any span's marginal follows."""

    tags: Array
    log_marginals: Array  # log P(tag)
    log_conditionals: Array  # log P(tag | previous tag); undefined at a sentence's first token


class SpanArrays(NamedTuple):
    """Scored spans, in the token indices of concatenated sentences."""

    first_tokens: Array
    last_tokens: Array  # inclusive
    label_ids: Array
    scores: Array


class SpanPooling(NamedTuple):
    """How a layered tagger builds its next layer, in which each entity is one position."""

    token_indices: Array  # all positions of the sentences that have an entity
    segment_sizes: Array  # [next layer's positions]: how many of `token_indices` each one pools
    lengths: Array  # [sentences]: the lengths in the next layer, 0 for a sentence without an entity


class TagSet:
    """The BIOES tags of a list of labels. It converts between spans and tags for many sentences at once."""

    def __init__(self, labels: Sequence[str]) -> None:
        self.labels = list(labels)
        # Each tag's index in `labels`, or -1 for O.
        self.label_ids = np.append(-1, np.tile(np.arange(len(labels)).repeat(2), 2))
        tags = np.arange(len(self.label_ids))
        self._is_start = (tags > 0) & (tags <= 2 * len(labels))  # B or S
        self.is_end = (tags > 0) & (tags % 2 == 0)  # S or E
        self.start_tags = np.flatnonzero(self._is_start)

    def __len__(self) -> int:
        return len(self.label_ids)

    def get_allowed_transitions(self) -> Array:
        """Returns a [tags + 1, tags + 1] mask. The last index is the sentence boundary, which behaves like O."""
        open_labels = np.append(np.where(self.is_end, -1, self.label_ids), -1)
        continued_labels = np.append(np.where(self._is_start, -1, self.label_ids), -1)
        return open_labels[:, None] == continued_labels

    def get_continuation_tags(self, tags: Array) -> Array:
        """Returns [len(tags), 2]: the I and the E of each tag's label."""
        inside_tags = 1 + 2 * (len(self.labels) + self.label_ids[tags])
        return np.stack([inside_tags, inside_tags + 1], 1)

    def encode_spans(self, sentences: Iterable[Iterable[Span]], lengths: Array) -> Array:
        """Returns the tags of all tokens, given each sentence's spans, which must not overlap."""
        tags = np.zeros(lengths.sum(), np.int16)
        begin_tags = {label: 1 + 2 * index for index, label in enumerate(self.labels)}
        inside_offset = 2 * len(self.labels)
        for offset, spans in zip(compute_offsets(lengths).tolist(), sentences):
            for span in spans:
                start = offset + span.start
                end = offset + span.end
                tags[start] = begin_tags[span.label]
                tags[start + 1 : end] = begin_tags[span.label] + inside_offset
                tags[end - 1] += 1  # B becomes S, and I becomes E
        return tags

    def decode_spans(self, path: ViterbiPath, lengths: Array, *, min_score: float = 0) -> SpansBySentence:
        """Returns each sentence's spans. A score is the CRF's probability of exactly that span with that label."""
        is_start = self._is_start[path.tags]
        first_tokens = np.flatnonzero(is_start)
        last_tokens = np.flatnonzero(self.is_end[path.tags])
        cumulative = np.where(is_start | (path.tags == 0), 0, path.log_conditionals).cumsum(dtype=np.float64)
        log_scores = path.log_marginals[first_tokens] + cumulative[last_tokens] - cumulative[first_tokens]
        scores = np.exp(np.minimum(log_scores, 0))
        spans = SpanArrays(first_tokens, last_tokens, self.label_ids[path.tags[first_tokens]], scores)
        return self.split_by_sentence(spans, lengths, min_score=min_score)

    def split_by_sentence(self, spans: SpanArrays, lengths: Array, *, min_score: float = 0) -> SpansBySentence:
        """Returns each sentence's `spans` that have a score of at least `min_score`."""
        sentence_ids = np.searchsorted(lengths.cumsum(), spans.first_tokens, "right")
        offsets = compute_offsets(lengths)[sentence_ids]
        starts = spans.first_tokens - offsets
        ends = spans.last_tokens + 1 - offsets
        columns = (sentence_ids, starts, ends, spans.label_ids, spans.scores)
        sentences: SpansBySentence = [[] for _ in range(len(lengths))]
        for sentence_id, start, end, label_id, score in zip(*(column.tolist() for column in columns)):
            if score >= min_score:
                sentences[sentence_id].append(Span(start, end, self.labels[label_id], score))
        return sentences

    def compute_pooling(self, tags: Array, lengths: Array) -> SpanPooling:
        """Returns the pooling that merges each entity in `tags` into one position."""
        sentence_ids = np.repeat(np.arange(len(lengths)), lengths)
        entity_token_counts = np.bincount(sentence_ids, tags > 0, len(lengths))
        token_indices = np.flatnonzero(entity_token_counts[sentence_ids])
        pooled_tags = tags[token_indices]
        segment_starts = np.flatnonzero((pooled_tags == 0) | self._is_start[pooled_tags])
        return SpanPooling(
            token_indices=token_indices,
            segment_sizes=np.diff(segment_starts, append=len(token_indices)),
            lengths=np.bincount(sentence_ids[token_indices[segment_starts]], minlength=len(lengths)),
        )
