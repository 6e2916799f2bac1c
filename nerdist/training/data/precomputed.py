"""Frozen embeddings of a corpus, computed once for all groups, epochs and trials."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from nerdist.kernels import Kernels, select_kernels
from nerdist.model.embeddings.embedder import EMBEDDING_CHUNK_TOKEN_COUNT, Embedder
from nerdist.model.features.indexed_corpus import Array, IndexedCorpus
from nerdist.model.features.tag_set import SpansBySentence
from nerdist.model.tagger.part import Tagger
from nerdist.nesting import Group
from nerdist.training.data.mapped_array import MappedArray

EmbeddingRows = Array | MappedArray  # [tokens, width], float16
EmbedFunction = Callable[[Embedder, IndexedCorpus], EmbeddingRows]
PredictFunction = Callable[[Tagger, IndexedCorpus, Mapping[Group, SpansBySentence]], list[SpansBySentence]]


@dataclass(frozen=True, eq=False)
class PrecomputedEmbedder:
    """An `Embedder` that returns stored rows. It is valid only for the corpus of those rows, and for its chunks."""

    fingerprint: str
    rows: EmbeddingRows

    @property
    def width(self) -> int:
        return self.rows.shape[1]

    def embed(self, corpus: IndexedCorpus, kernels: Kernels) -> Tensor:
        return self.get_rows(np.arange(corpus.offset, corpus.offset + len(corpus.tokens)))

    def get_rows(self, token_indices: Array) -> Tensor:
        return torch.from_numpy(self.rows[token_indices])


def split_for_embedding(corpus: IndexedCorpus) -> list[IndexedCorpus]:
    """Returns the chunks to embed at a time, without their sentences, which an embedder does not read."""
    return list(replace(corpus, sentences=()).iter_chunks(EMBEDDING_CHUNK_TOKEN_COUNT))


def create_embedding_function(embedder: Embedder, device: str) -> Callable[[IndexedCorpus], Array]:
    """Returns a function from a chunk to its float16 embeddings, [tokens, width]."""
    kernels = select_kernels(device)
    return lambda chunk: embedder.embed(chunk, kernels).half().cpu().numpy()


def embed_in_memory(embedder: Embedder, corpus: IndexedCorpus) -> Array:
    return np.concatenate(list(map(create_embedding_function(embedder, "auto"), split_for_embedding(corpus))))


def predict_in_process(
    tagger: Tagger, corpus: IndexedCorpus, input_spans: Mapping[Group, SpansBySentence]
) -> list[SpansBySentence]:
    return tagger.predict(corpus, input_spans)
