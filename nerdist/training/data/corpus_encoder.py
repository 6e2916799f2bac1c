"""Converts the train and dev corpora to the inputs of a network."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import cast

import numpy as np

from nerdist.config import Settings
from nerdist.model import IndexedCorpus, WordVectors
from nerdist.model.embeddings.embedder import Embedder
from nerdist.model.embeddings.transformer.embedder import TransformerEmbedder
from nerdist.model.features.vocabulary import FIRST_WORD_ROW, Vocabulary, WordFeatures
from nerdist.training.data.precomputed import EmbedFunction, PrecomputedEmbedder
from nerdist.training.data.spec import EncodedCorpus

TRAIN_SPLIT, DEV_SPLIT = range(2)


class CorpusEncoder:
    """Computes each encoding and each frozen embedding of the corpora once, for all groups and trials."""

    def __init__(self, corpora: Sequence[IndexedCorpus], embed: EmbedFunction) -> None:
        """`corpora` is indexed by split."""
        self._corpora = corpora
        self._embed = embed
        self._get_encoded_corpus = cache(self._encode_corpus)
        self.get_embeddings = cache(self._precompute_embeddings)

    def get_encoded_corpus(
        self,
        settings: Settings,
        initial_vocabulary: Vocabulary,
        vectors: WordVectors | None,
        embedders: tuple[Embedder, ...],
    ) -> EncodedCorpus:
        """Returns the same object for all `settings` that need the same encoding."""
        return self._get_encoded_corpus(
            initial_vocabulary=initial_vocabulary,
            vectors=vectors,
            min_count=_get_min_word_count(settings, vectors),
            embedders=embedders,
            tune_transformer=settings.tune_transformer,
        )

    def _precompute_embeddings(self, embedder: Embedder, split: int) -> PrecomputedEmbedder:
        return PrecomputedEmbedder(embedder.fingerprint, self._embed(embedder, self._corpora[split]))

    def _encode_corpus(
        self,
        *,
        initial_vocabulary: Vocabulary,
        vectors: WordVectors | None,
        min_count: int | None,
        embedders: tuple[Embedder, ...],
        tune_transformer: bool,
    ) -> EncodedCorpus:
        train, dev = (replace(corpus, sentences=()).with_empty_cache() for corpus in self._corpora)
        vocabulary = initial_vocabulary.with_corpus(train, vectors, min_count=min_count)
        word_features = vocabulary.look_up_words(train.words, vectors)
        excluded_words: set[str] = set()
        if not vectors:  # with vectors, `tune_min_count` has already decided which words have a row
            excluded_words = _find_singletons(vocabulary, word_features, train).difference(initial_vocabulary.words)
        frozen_embedders = embedders[:-1] if tune_transformer else embedders
        return EncodedCorpus(
            vocabulary=vocabulary,
            stored_vocabulary=vocabulary.sort(excluded_words),
            word_features=word_features,
            train=train if tune_transformer else replace(train, words=[]),
            dev=dev,
            vectors=vectors.subset(dev.words) if vectors else None,
            train_embeddings=tuple(self.get_embeddings(embedder, TRAIN_SPLIT) for embedder in frozen_embedders),
            dev_embeddings=tuple(self.get_embeddings(embedder, DEV_SPLIT) for embedder in frozen_embedders),
            transformer=cast(TransformerEmbedder, embedders[-1]) if tune_transformer else None,
        )


def _get_min_word_count(settings: Settings, vectors: WordVectors | None) -> int | None:
    """Returns how often a word must occur to get a learned row, or None if no word gets one."""
    if vectors:
        return settings.tune_min_count if settings.tune_vectors else None
    return 1 if settings.word_width else None


def _find_singletons(vocabulary: Vocabulary, word_features: WordFeatures, corpus: IndexedCorpus) -> set[str]:
    """Returns the words of `vocabulary` that occur exactly once in `corpus`."""
    counts = np.bincount(word_features.rows[corpus.tokens])[FIRST_WORD_ROW:]
    return {word for word, count in zip(vocabulary.words, counts.tolist()) if count == 1}
