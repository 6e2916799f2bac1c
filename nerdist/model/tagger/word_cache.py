"""The per-word cache of the encoder's projected inputs. It must not import torch."""

from abc import ABC, abstractmethod
from functools import partial

import numpy as np

from nerdist.model.features.indexed_corpus import CHUNK_WORD_COUNT, Array, IndexedCorpus
from nerdist.model.features.vector_table import VectorTable
from nerdist.model.features.vocabulary import Vocabulary, WordFeatures


class WordCache(ABC):
    """Assigns words to the rows of a table, which a subclass holds and fills. It is not thread-safe."""

    def __init__(self, vocabulary: Vocabulary, vectors: VectorTable | None) -> None:
        self._vocabulary = vocabulary
        self._vectors = vectors
        self._rows: dict[str, int] = {}
        self._capacity = 0

    def __len__(self) -> int:
        return len(self._rows)

    def load_words(self, corpus: IndexedCorpus) -> Array:
        """Returns the table row of each of `corpus.words`, after computing those that are missing.

        If they do not fit, all other words are evicted.
        """
        capacity = max(CHUNK_WORD_COUNT, len(corpus.words))
        if capacity != self._capacity:
            self._allocate_table(capacity)
            self._capacity = capacity
            self._rows = {}
        # Sorted, so that words with a common prefix are in the same batch, and share its character LSTM states.
        missing_words = tuple(sorted(word for word in corpus.words if word not in self._rows))
        if len(self._rows) + len(missing_words) > capacity:
            self._rows = {word: self._rows[word] for word in corpus.words if word in self._rows}
        if missing_words:
            self._add_words(missing_words, corpus)
        return np.fromiter(map(self._rows.__getitem__, corpus.words), np.int64, len(corpus.words))

    def _add_words(self, words: tuple[str, ...], corpus: IndexedCorpus) -> None:
        # The parts of a model usually have equal vocabularies, so they share one look-up.
        features = corpus.get_cached(
            WordFeatures,
            (words, self._vocabulary, self._vectors),
            partial(self._vocabulary.look_up_words, words, self._vectors),
        )
        is_free = np.ones(self._capacity, bool)
        is_free[list(self._rows.values())] = False
        rows = np.flatnonzero(is_free)[: len(words)]
        self._project_words(features, rows)
        self._rows.update(zip(words, rows.tolist()))

    @abstractmethod
    def _allocate_table(self, capacity: int) -> None:
        """Replaces the table by one with `capacity` uninitialized rows."""

    @abstractmethod
    def _project_words(self, features: WordFeatures, rows: Array) -> None:
        """Writes the projection of word i of `features` to row `rows[i]` of the table."""
