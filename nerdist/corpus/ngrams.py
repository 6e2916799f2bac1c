"""A character n-gram language model, and Moore-Lewis data selection with two of them."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_ALPHABET_SIZE = 1000  # of the uniform distribution that unseen characters back off to
_SELECTION_ORDER = 5
_CACHE_INDEX_BITS = 22


class _CountTable(NamedTuple):
    """A mapping from hashes to counts."""

    sorted_hashes: Array
    counts: Array

    def look_up_counts(self, hashes: Array) -> Array:
        """Returns the count of each of `hashes`, or 0 if it is absent."""
        indices = np.searchsorted(self.sorted_hashes, hashes).clip(max=len(self.sorted_hashes) - 1)
        return np.where(self.sorted_hashes[indices] == hashes, self.counts[indices], 0)


class _OrderStatistics(NamedTuple):
    """The counts of one n-gram order."""

    ngram_counts: _CountTable
    history_counts: _CountTable
    type_counts: _CountTable  # the number of distinct characters that follow each history


def _iter_hashes(text: str, order: int) -> Iterator[tuple[Array, Array]]:
    """Yields, for n from 1 to `order`, the hash of each character's history and of the n-gram that ends with it.

    `text` is taken to start a line.
    """
    padded_bytes = ("\n" * order + text).encode("utf-32-le", "surrogatepass")
    character_codes = np.frombuffer(padded_bytes, "<u4").astype(np.uint64) + 1
    ngram_hashes = np.zeros(len(character_codes), np.uint64)
    for _ in range(order):
        history_hashes = np.roll(ngram_hashes, 1)
        ngram_hashes = history_hashes * _HASH_MULTIPLIER + character_codes
        yield history_hashes[order:], ngram_hashes[order:]


def _count_hashes(hashes: Array) -> _CountTable:
    return _CountTable(*np.unique(hashes, return_counts=True))


class CharNgramModel:
    """A character n-gram language model with Witten-Bell interpolation, estimated from `text`."""

    def __init__(self, text: str, order: int) -> None:
        self._statistics: list[_OrderStatistics] = []
        for history_hashes, ngram_hashes in _iter_hashes(text, order):
            unique_hashes, first_indices, counts = np.unique(ngram_hashes, return_index=True, return_counts=True)
            statistics = _OrderStatistics(
                ngram_counts=_CountTable(unique_hashes, counts),
                history_counts=_count_hashes(history_hashes),
                type_counts=_count_hashes(history_hashes[first_indices]),
            )
            self._statistics.append(statistics)

    def compute_losses(self, text: str) -> Array:
        """Returns the negative log probability of each character of `text`."""
        return self.compute_ngram_losses(list(_iter_hashes(text, len(self._statistics))))

    def compute_ngram_losses(self, hashes_by_order: Sequence[tuple[Array, Array]]) -> Array:
        """Returns the negative log probability of the last character of each hashed n-gram."""
        probabilities = np.full(len(hashes_by_order[0][0]), 1 / _ALPHABET_SIZE)
        for (history_hashes, ngram_hashes), statistics in zip(hashes_by_order, self._statistics):
            ngram_counts = statistics.ngram_counts.look_up_counts(ngram_hashes)
            history_counts = statistics.history_counts.look_up_counts(history_hashes)
            type_counts = np.maximum(statistics.type_counts.look_up_counts(history_hashes), 1)
            probabilities = (ngram_counts + type_counts * probabilities) / (history_counts + type_counts)
        return -np.log(probabilities)


class MooreLewisScorer:
    """Scores lines by the cross-entropy difference between an in-domain and a general language model."""

    def __init__(self, in_domain_text: str, general_text: str) -> None:
        self._in_domain_model = CharNgramModel(in_domain_text, _SELECTION_ORDER)
        self._general_model = CharNgramModel(general_text, _SELECTION_ORDER)
        # A direct-mapped cache by n-gram hash, as most n-grams of a long text are repetitions.
        self._cached_hashes = np.zeros(1 << _CACHE_INDEX_BITS, np.uint64)
        self._cached_differences = np.zeros(1 << _CACHE_INDEX_BITS)

    @classmethod
    def from_samples(cls, in_domain_lines: Sequence[str], general_lines: Sequence[str]) -> tuple[Self, Sequence[str]]:
        """Returns a scorer whose models are estimated from equally long texts, and held-out `general_lines`."""
        split_index = math.ceil(len(general_lines) / 2)
        in_domain_text = "".join(in_domain_lines)
        general_text = "".join(general_lines[:split_index])
        text_length = min(len(in_domain_text), len(general_text))
        scorer = cls(in_domain_text[:text_length], general_text[:text_length])
        return scorer, general_lines[split_index:] or general_lines

    def score_lines(self, lines: Sequence[str]) -> Array:
        """Returns each line's in-domain cross-entropy minus its general one. Lower is closer to the domain."""
        text = "".join(lines)
        lengths = np.array([len(line) for line in lines])
        line_starts = lengths.cumsum() - lengths
        return np.add.reduceat(self._compute_loss_differences(text), line_starts) / lengths

    def _compute_loss_differences(self, text: str) -> Array:
        """Returns each character's in-domain loss minus its general loss."""
        hashes_by_order = list(_iter_hashes(text, _SELECTION_ORDER))
        _, hashes = hashes_by_order[-1]
        slots = (hashes * _HASH_MULTIPLIER >> np.uint64(64 - _CACHE_INDEX_BITS)).astype(np.intp)
        differences = self._cached_differences[slots]
        miss_indices = np.flatnonzero(self._cached_hashes[slots] != hashes)
        _, first_indices, inverse_indices = np.unique(hashes[miss_indices], return_index=True, return_inverse=True)
        new_indices = miss_indices[first_indices]
        new_hashes = [(histories[new_indices], ngrams[new_indices]) for histories, ngrams in hashes_by_order]
        in_domain_losses = self._in_domain_model.compute_ngram_losses(new_hashes)
        new_differences = in_domain_losses - self._general_model.compute_ngram_losses(new_hashes)
        self._cached_hashes[slots[new_indices]] = hashes[new_indices]
        self._cached_differences[slots[new_indices]] = new_differences
        differences[miss_indices] = new_differences[inverse_indices]
        return differences
