"""Frozen embeddings that are computed once for the whole corpus, of which each fold reads its own rows."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from nerdist.corpus import Document, flatten_documents
from nerdist.model import IndexedCorpus
from nerdist.model.embeddings.embedder import Embedder
from nerdist.model.features.indexed_corpus import Array, compute_offsets, expand_ranges
from nerdist.training.data.mapped_array import MappedArray
from nerdist.training.data.precomputed import EmbeddingRows, EmbedFunction


class MappedRows(MappedArray):
    """Selected rows of a mapped array. `shape` and `nbytes` remain those of the file."""

    def __init__(self, array: MappedArray, row_indices: Array) -> None:
        super().__init__(array.path, array.dtype, array.shape)
        self._row_indices = row_indices

    def __reduce__(self) -> tuple[Any, ...]:
        return MappedRows, (MappedArray(self.path, self.dtype, self.shape), self._row_indices)

    def __len__(self) -> int:
        return len(self._row_indices)

    def __getitem__(self, index: Any) -> Array:
        return super().__getitem__(self._row_indices[index])


class SharedEmbeddings:
    """An `EmbedFunction` for any corpus that consists of sentence objects of `documents`, none of them empty."""

    def __init__(self, documents: Sequence[Document], embed: EmbedFunction) -> None:
        corpus = IndexedCorpus.from_sentences(*flatten_documents(documents))
        self._first_rows = dict(zip(map(id, corpus.sentences), compute_offsets(corpus.lengths).tolist()))
        self._embed_corpus = cache(lambda embedder: embed(embedder, corpus))

    def __call__(self, embedder: Embedder, corpus: IndexedCorpus) -> EmbeddingRows:
        first_rows = np.array([self._first_rows[id(sentence)] for sentence in corpus.sentences])
        row_indices = expand_ranges(first_rows, corpus.lengths)
        rows = self._embed_corpus(embedder)
        return MappedRows(rows, row_indices) if isinstance(rows, MappedArray) else rows[row_indices]
