"""Tokenized sentences as arrays of word indices, and helpers for concatenated sequences."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise
from typing import Any, Self, cast
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from nerdist.corpus.documents import MAX_SENTENCE_TOKENS, Sentence
from nerdist.errors import NerdistError

Array = NDArray[Any]

CHUNK_WORD_COUNT = 16_384
CHUNK_TOKEN_COUNT = 131_072
_MAX_DOCUMENT_TOKEN_COUNT = 8192  # a longer document is split into several


def compute_offsets(lengths: Array) -> Array:
    """Returns the start index of each sequence in the concatenation of sequences with these `lengths`."""
    return lengths.cumsum() - lengths


def expand_ranges(starts: Array, lengths: Array) -> Array:
    """Returns the concatenation of `range(start, start + length)` over all ranges."""
    return np.repeat(starts - compute_offsets(lengths), lengths) + np.arange(lengths.sum())


def split_evenly(sizes: Array, count: int) -> list[slice]:
    """Splits items with these `sizes` into at most `count` slices of about the same total size."""
    slice_ids = compute_offsets(sizes) * count // (sizes.sum() + 1)
    slice_starts = np.flatnonzero(np.diff(slice_ids, prepend=-1)).tolist()
    return [slice(start, stop) for start, stop in pairwise([*slice_starts, len(sizes)])]


def split_by_budget(sizes: Array, budget: int) -> list[slice]:
    """Splits items with these `sizes` into slices whose total size is about `budget`."""
    return split_evenly(sizes, -(-int(sizes.sum()) // budget))


@dataclass(frozen=True)
class IndexedCorpus:
    """Sentences as indices into a list of unique words, so that work which depends only on the word is done once."""

    words: list[str]
    tokens: Array  # [tokens]: each token's index in `words`
    lengths: Array  # [sentences]: each sentence's token count
    document_ids: Array  # [sentences]: each sentence's document, numbered from 0
    sentences: Sequence[Sentence] = field(default=(), repr=False)  # the original sentences
    offset: int = 0  # for a chunk, the index of its first token in the full corpus
    _feature_cache: dict[tuple[type, Hashable], object] = field(
        default_factory=dict, init=False, compare=False, repr=False
    )

    @classmethod
    def from_sentences(cls, sentences: Sequence[Sentence], document_ids: Sequence[int] | None = None) -> Self:
        """Indexes `sentences`. Without `document_ids`, each sentence is a separate document."""
        lengths = np.array([len(sentence.tokens) for sentence in sentences], np.int64)
        if lengths.max(initial=0) > MAX_SENTENCE_TOKENS:
            raise _create_length_error(sentences[int(lengths.argmax())])

        tokens = list(chain.from_iterable(sentence.tokens for sentence in sentences))
        word_ids: dict[str, int] = {}
        # NFC makes a precomposed accent and a combining accent the same word.
        token_ids = {
            token: word_ids.setdefault(normalize("NFC", token), len(word_ids)) for token in dict.fromkeys(tokens)
        }
        word_indices = np.fromiter(map(token_ids.__getitem__, tokens), np.int64, len(tokens))

        if document_ids is None:
            split_document_ids = np.arange(len(lengths))
        else:
            split_document_ids = _split_long_documents(np.array(document_ids, np.int64), lengths)
        return cls(list(word_ids), word_indices, lengths, split_document_ids, sentences)

    @property
    def has_context(self) -> bool:
        """Whether any document has several sentences."""
        return len(self.document_ids) > self.document_ids.max(initial=-1) + 1

    def get_cached[Value](self, value_type: type[Value], key: Hashable, compute: Callable[[], Value]) -> Value:
        """Returns the feature with this `value_type` and `key`, and calls `compute` only on the first request.

        The parts of a model read the same corpus, so they share embeddings and word look-ups through this cache.
        """
        cache_key = (value_type, key)
        if cache_key not in self._feature_cache:
            self._feature_cache[cache_key] = compute()
        return cast(Value, self._feature_cache[cache_key])

    def with_empty_cache(self) -> Self:
        """Returns a copy that shares this corpus's arrays, but none of its cached features."""
        return replace(self)

    def iter_chunks(self, max_token_count: int = CHUNK_TOKEN_COUNT) -> Iterator[IndexedCorpus]:
        """Yields chunks of whole documents, with at most `max_token_count` tokens and CHUNK_WORD_COUNT unique words.

        A document that exceeds a limit is a chunk by itself.
        """
        fits_one_chunk = len(self.words) <= CHUNK_WORD_COUNT and len(self.tokens) <= max_token_count
        if fits_one_chunk or self.document_ids[-1] == 0:
            yield self
            return
        sentence_stops = np.flatnonzero(np.diff(self.document_ids, append=-1)) + 1  # of each document
        token_stops = self.lengths.cumsum()[sentence_stops - 1]
        document_count = 0  # in the chunks so far
        sentence_start = 0
        token_start = 0
        while document_count < len(token_stops):
            token_limit = token_start + _count_fitting_tokens(self.tokens[token_start : token_start + max_token_count])
            document_count = max(document_count + 1, int(np.searchsorted(token_stops, token_limit, "right")))
            sentence_stop = int(sentence_stops[document_count - 1])
            token_stop = int(token_stops[document_count - 1])
            yield self._create_chunk(slice(sentence_start, sentence_stop), slice(token_start, token_stop))
            sentence_start = sentence_stop
            token_start = token_stop

    def _create_chunk(self, sentence_slice: slice, token_slice: slice) -> IndexedCorpus:
        word_indices, tokens = np.unique(self.tokens[token_slice], return_inverse=True)
        document_ids = self.document_ids[sentence_slice]
        return IndexedCorpus(
            words=[self.words[index] for index in word_indices.tolist()],
            tokens=tokens,
            lengths=self.lengths[sentence_slice],
            document_ids=document_ids - document_ids[0],
            sentences=self.sentences[sentence_slice],
            offset=self.offset + token_slice.start,
        )


def _create_length_error(sentence: Sentence) -> NerdistError:
    location = f"{sentence.file}:{sentence.line}: " if sentence.file else ""
    return NerdistError(
        f"{location}a sentence has {len(sentence.tokens):,} tokens, and the limit is {MAX_SENTENCE_TOKENS:,}. "
        "Split it into sentences or paragraphs."
    )


def _count_fitting_tokens(tokens: Array) -> int:
    """Returns the length of the longest prefix of `tokens` that has at most CHUNK_WORD_COUNT unique words."""
    _, first_occurrences = np.unique(tokens, return_index=True)
    if len(first_occurrences) <= CHUNK_WORD_COUNT:
        return len(tokens)
    return int(np.sort(first_occurrences)[CHUNK_WORD_COUNT])


def _split_long_documents(document_ids: Array, lengths: Array) -> Array:
    """Renumbers documents from 0, and starts a new one after every _MAX_DOCUMENT_TOKEN_COUNT tokens of a document."""
    sentence_offsets = compute_offsets(lengths)
    starts_document = np.diff(document_ids, prepend=-1) != 0
    document_offsets = np.maximum.accumulate(sentence_offsets * starts_document)
    segment_ids = (sentence_offsets - document_offsets) // _MAX_DOCUMENT_TOKEN_COUNT
    starts_segment = np.diff(segment_ids, prepend=0) != 0
    return (starts_document | starts_segment).cumsum() - 1
