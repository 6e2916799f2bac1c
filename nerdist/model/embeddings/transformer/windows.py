"""Splits a corpus into subwords, and those into the overlapping windows that a transformer reads."""

from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from nerdist.model.features.indexed_corpus import Array, IndexedCorpus, compute_offsets, expand_ranges
from nerdist.model.features.vocabulary import truncate_word

_MAX_MARGIN = 32  # the subwords at each end of a window that serve only as context


class Window(NamedTuple):
    """Subword indices. The input is `start:end`, and the states of `output_start:output_end` are kept."""

    start: int
    output_start: int
    output_end: int
    end: int

    @property
    def length(self) -> int:
        return self.end - self.start

    @property
    def output_slice(self) -> slice:
        """The kept states, relative to `start`."""
        return slice(self.output_start - self.start, self.output_end - self.start)


class SubwordCorpus:
    """The subword ids of a corpus.

    A window has at most `max_subword_count` subwords, from one document if `use_context` and otherwise from one
    sentence. A word for which the tokenizer returns no subword becomes `unk_id`.
    """

    def __init__(
        self, corpus: IndexedCorpus, tokenizer: Any, *, unk_id: int, max_subword_count: int, use_context: bool
    ) -> None:
        # With the leading space, a byte-level tokenizer gives a word the subwords that it has inside a sentence.
        words = [f" {truncate_word(word)}" for word in corpus.words]
        words = [word.encode(errors="replace").decode() for word in words]  # the tokenizer rejects unpaired surrogates
        encodings = tokenizer.encode_batch(words, add_special_tokens=False)
        ids_by_word = [encoding.ids or [unk_id] for encoding in encodings]
        word_lengths = np.fromiter(map(len, ids_by_word), np.int64, len(ids_by_word))
        concatenated_ids = np.fromiter(chain.from_iterable(ids_by_word), np.int64)
        self.subword_counts = word_lengths[corpus.tokens]  # [tokens]
        self.ids = concatenated_ids[expand_ranges(compute_offsets(word_lengths)[corpus.tokens], self.subword_counts)]
        self.max_subword_count = max_subword_count

        self._margin = min(_MAX_MARGIN, max_subword_count // 4)
        self._document_ids = corpus.document_ids if use_context else np.arange(len(corpus.lengths))
        # Each array of offsets has the first subword index of each item, followed by the subword count.
        token_offsets = np.append(0, self.subword_counts.cumsum())
        self._sentence_offsets = token_offsets[np.append(0, corpus.lengths.cumsum())]
        document_boundaries = np.flatnonzero(np.diff(self._document_ids, prepend=-1, append=-1))
        self._document_offsets = self._sentence_offsets[document_boundaries]

    def compute_windows(self, sentence_indices: Array) -> list[Window]:
        """Returns windows whose outputs are the sentences' subwords, in order. Consecutive sentences share windows."""
        document_ids = self._document_ids[sentence_indices]
        is_passage_end = (np.diff(sentence_indices) != 1) | (np.diff(document_ids) != 0)
        passage_boundaries = [0, *(np.flatnonzero(is_passage_end) + 1).tolist(), len(sentence_indices)]
        windows: list[Window] = []
        for first_index, end_index in pairwise(passage_boundaries):
            passage_start = int(self._sentence_offsets[sentence_indices[first_index]])
            passage_end = int(self._sentence_offsets[sentence_indices[end_index - 1] + 1])
            windows += self._split_passage(passage_start, passage_end, document_ids[first_index])
        return windows

    def _split_passage(self, passage_start: int, passage_end: int, document_id: int) -> Iterator[Window]:
        """Yields windows of about equal length, each of which overlaps the next by two margins."""
        margin = self._margin
        document_start, document_end = self._document_offsets[document_id : document_id + 2].tolist()
        start = max(document_start, passage_start - margin)
        end = min(document_end, passage_end + margin)
        inner_length = end - start - 2 * margin
        window_count = max(1, -(-inner_length // (self.max_subword_count - 2 * margin)))
        split_indices = [start + margin + inner_length * index // window_count for index in range(1, window_count)]
        for output_start, output_end in pairwise([passage_start, *split_indices, passage_end]):
            if output_start < output_end:
                yield Window(max(start, output_start - margin), output_start, output_end, min(end, output_end + margin))
