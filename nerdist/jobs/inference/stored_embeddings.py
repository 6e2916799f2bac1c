"""Reusing the embeddings of training in prediction. A document's embeddings depend on no other document."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nerdist.hashing import compute_digest
from nerdist.kernels import Kernels
from nerdist.model import IndexedCorpus, Part, Tagger
from nerdist.model.embeddings.embedder import Embedder
from nerdist.model.features.indexed_corpus import Array, compute_offsets
from nerdist.training.data.precomputed import EmbeddingRows

type DocumentRows = dict[tuple[str, str], Array]  # by the embedder's fingerprint and the document's digest


class _DocumentRange(NamedTuple):
    digest: str
    token_slice: slice


@dataclass(frozen=True, eq=False)
class EmbeddedCorpus:
    """A corpus with the rows that one embedder computed for it."""

    fingerprint: str
    corpus: IndexedCorpus
    rows: EmbeddingRows

    def find_rows(self, corpus: IndexedCorpus) -> DocumentRows:
        """Returns the rows of those documents of `corpus` that this corpus has too."""
        digests = [digest for digest, _ in _iter_document_ranges(corpus) if digest in self._token_slices]
        return {(self.fingerprint, digest): self.rows[self._token_slices[digest]] for digest in digests}

    @cached_property
    def _token_slices(self) -> dict[str, slice]:
        return dict(_iter_document_ranges(self.corpus))


@dataclass(frozen=True, eq=False)
class _CachingEmbedder:
    """An `Embedder` that runs `embedder` only on the documents that `document_rows` lacks."""

    embedder: Embedder
    document_rows: DocumentRows

    @property
    def fingerprint(self) -> str:
        return self.embedder.fingerprint

    @property
    def width(self) -> int:
        return self.embedder.width

    def embed(self, corpus: IndexedCorpus, kernels: Kernels) -> Tensor:
        if not self.document_rows:
            return self.embedder.embed(corpus, kernels)
        embeddings = np.empty((len(corpus.tokens), self.width), np.float16)
        is_missing = np.ones(len(corpus.tokens), bool)
        for digest, token_slice in _iter_document_ranges(corpus):
            rows = self.document_rows.get((self.fingerprint, digest))
            if rows is not None:
                embeddings[token_slice] = rows
                is_missing[token_slice] = False
        if is_missing.any():
            missing_corpus = _select_documents(corpus, is_missing)
            embeddings[is_missing] = self.embedder.embed(missing_corpus, kernels).half().cpu().numpy()
        return torch.from_numpy(embeddings)


def with_document_rows[PartT: Part](part: PartT, document_rows: DocumentRows) -> PartT:
    """Returns a part that looks its embeddings up in `document_rows`, which the caller may refill for each chunk."""
    if not isinstance(part, Tagger) or not part.embedders:
        return part
    return replace(part, embedders=tuple(_CachingEmbedder(embedder, document_rows) for embedder in part.embedders))


def get_embedder_fingerprints(parts: Iterable[Part]) -> set[str]:
    return {embedder.fingerprint for part in parts if isinstance(part, Tagger) for embedder in part.embedders}


def _iter_document_ranges(corpus: IndexedCorpus) -> Iterator[_DocumentRange]:
    """Yields each document's digest and tokens. Empty sentences do not count, as training omits them."""
    lengths = corpus.lengths[corpus.lengths > 0]
    document_ids = corpus.document_ids[corpus.lengths > 0]
    sentence_starts = np.flatnonzero(np.diff(document_ids, prepend=-1))
    token_starts = compute_offsets(lengths)[sentence_starts].tolist()
    for token_start, document_lengths in zip(token_starts, np.split(lengths, sentence_starts[1:])):
        token_slice = slice(token_start, token_start + int(document_lengths.sum()))
        words = [corpus.words[index] for index in corpus.tokens[token_slice].tolist()]
        content = ascii((words, document_lengths.tolist())).encode()
        yield _DocumentRange(compute_digest([content], length=32), token_slice)


def _select_documents(corpus: IndexedCorpus, token_mask: Array) -> IndexedCorpus:
    """Returns the non-empty sentences of the documents whose tokens `token_mask` selects."""
    sentence_indices = np.unique(np.repeat(np.arange(len(corpus.lengths)), corpus.lengths)[token_mask])
    _, document_ids = np.unique(corpus.document_ids[sentence_indices], return_inverse=True)
    return IndexedCorpus(corpus.words, corpus.tokens[token_mask], corpus.lengths[sentence_indices], document_ids)
