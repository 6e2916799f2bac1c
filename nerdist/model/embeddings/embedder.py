"""The interface between a tagger and a source of contextual embeddings."""

from typing import Protocol

from torch import Tensor

from nerdist.kernels import Kernels
from nerdist.model.features.indexed_corpus import IndexedCorpus

EMBEDDING_CHUNK_TOKEN_COUNT = 16_384  # the tokens to embed at a time, as each takes up to 16 kB


class Embedder(Protocol):
    """A frozen model that maps each token to a vector, given its context."""

    @property
    def fingerprint(self) -> str: ...

    @property
    def width(self) -> int: ...

    def __hash__(self) -> int: ...

    def embed(self, corpus: IndexedCorpus, kernels: Kernels) -> Tensor:
        """Returns [tokens, width]. A document's embeddings do not depend on the other documents of `corpus`."""


def get_cached_embeddings(corpus: IndexedCorpus, embedder: Embedder, kernels: Kernels) -> Tensor:
    """Returns [tokens, width], computed once for all parts. They are in half precision, as they are in training."""

    def compute_embeddings() -> Tensor:
        return embedder.embed(corpus, kernels).half().to(kernels.device)

    return corpus.get_cached(Tensor, embedder.fingerprint, compute_embeddings)
