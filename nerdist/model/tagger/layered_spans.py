"""Collects the spans that a layered tagger predicts, in token offsets. It must not import torch."""

import numpy as np

from nerdist.corpus.documents import Span
from nerdist.model.features.indexed_corpus import Array, compute_offsets, expand_ranges
from nerdist.model.features.tag_set import SpanPooling, SpansBySentence, TagSet, ViterbiPath
from nerdist.nesting.groups import get_sort_key

type _SpanKey = tuple[int, int, str]


class LayeredSpanCollector:
    """The spans of a batch of sentences, over all layers that were decoded so far."""

    def __init__(self, tag_set: TagSet, lengths: Array) -> None:
        self._tag_set = tag_set
        self._lengths = lengths  # in the current layer
        self._spans: list[dict[_SpanKey, Span]] = [{} for _ in lengths]
        self._path_keys: list[set[_SpanKey]] = [set() for _ in lengths]
        # For each position of the current layer, the first and the last token of its sentence that it covers.
        self._first_tokens = expand_ranges(np.zeros_like(lengths), lengths)
        self._last_tokens = self._first_tokens

    def add_layer(self, path: ViterbiPath, probable_spans: SpansBySentence | None = None) -> SpanPooling:
        """Adds the spans of the current layer, and returns the pooling that gives the next one.

        The added spans are `probable_spans` if given, and otherwise those of `path`. A repeated span keeps its first
        score. The next layer always follows `path`, and has only the sentences in which `path` has a new span.
        """
        path_spans = self._tag_set.decode_spans(path, self._lengths)
        has_new_spans = np.zeros(len(self._spans), bool)
        for sentence_index, offset in enumerate(compute_offsets(self._lengths).tolist()):
            spans = self._convert_to_tokens(path_spans[sentence_index], offset)
            has_new_spans[sentence_index] = not self._path_keys[sentence_index].issuperset(spans)
            self._path_keys[sentence_index].update(spans)
            if probable_spans is not None:
                spans = self._convert_to_tokens(probable_spans[sentence_index], offset)
            self._spans[sentence_index] = spans | self._spans[sentence_index]

        tags = path.tags * np.repeat(has_new_spans, self._lengths)
        pooling = self._tag_set.compute_pooling(tags, self._lengths)
        segment_starts = compute_offsets(pooling.segment_sizes)
        self._first_tokens = self._first_tokens[pooling.token_indices[segment_starts]]
        self._last_tokens = self._last_tokens[pooling.token_indices[segment_starts + pooling.segment_sizes - 1]]
        self._lengths = pooling.lengths
        return pooling

    def _convert_to_tokens(self, layer_spans: list[Span], offset: int) -> dict[_SpanKey, Span]:
        """Converts to token offsets the spans of the sentence that starts at position `offset` of the current layer."""
        spans = {}
        for span in layer_spans:
            start = int(self._first_tokens[offset + span.start])
            end = int(self._last_tokens[offset + span.end - 1]) + 1
            spans[start, end, span.label] = Span(start, end, span.label, span.score)
        return spans

    def get_spans(self, min_score: float) -> SpansBySentence:
        """Returns each sentence's spans with a score of at least `min_score`, in reading order."""
        sentences = []
        for known_spans in self._spans:
            spans = [span for span in known_spans.values() if (span.score or 0) >= min_score]
            sentences.append(sorted(spans, key=get_sort_key))
        return sentences
