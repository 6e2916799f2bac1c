"""The embeddings and predictions that a job needs, each computed through `map_chunks`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from nerdist.corpus import Document, flatten_documents, segment_documents
from nerdist.corpus.documents import count_tokens
from nerdist.jobs.inference.chunks import map_chunks
from nerdist.jobs.inference.stored_embeddings import (
    DocumentRows,
    EmbeddedCorpus,
    get_embedder_fingerprints,
    with_document_rows,
)
from nerdist.jobs.reporting import Reporter
from nerdist.jobs.storage.embedding_cache import embed_to_disk
from nerdist.model import IndexedCorpus, NestedModel, Part, Tagger, evaluation
from nerdist.model.embeddings.embedder import Embedder
from nerdist.model.features.indexed_corpus import split_by_budget
from nerdist.model.features.tag_set import SpansBySentence
from nerdist.nesting import Group
from nerdist.scoring import AlignedSentence
from nerdist.training.data.mapped_array import MappedArray

type DocumentMethod = Callable[[NestedModel, Sequence[Document]], list[Any]]
type _TaggerChunk = tuple[IndexedCorpus, Mapping[Group, SpansBySentence], DocumentRows]


class ModelRunner:
    """Runs the networks of one job on `device`. Its predictions reuse the embeddings that it has computed."""

    def __init__(self, device: str, reporter: Reporter) -> None:
        self._device = device
        self._reporter = reporter
        self._embedded_corpora: list[EmbeddedCorpus] = []

    def embed_corpus(self, embedder: Embedder, corpus: IndexedCorpus) -> MappedArray:
        """Returns the embeddings of `corpus` from the disk cache, computing those that it lacks."""
        rows = embed_to_disk(embedder, corpus, device=self._device, reporter=self._reporter)
        self._embedded_corpora.append(EmbeddedCorpus(embedder.fingerprint, corpus, rows))
        return rows

    def predict_spans(self, model: NestedModel, documents: Sequence[Document]) -> SpansBySentence:
        """Returns what `model.predict_spans(documents)` does."""
        results = self.map_documents(NestedModel.predict_spans, model, documents, "labelling")
        return list(chain.from_iterable(spans for _, spans in results))

    def align_predictions(self, model: NestedModel, documents: Sequence[Document]) -> list[AlignedSentence]:
        """Returns what `evaluation.align_predictions(model, documents)` does."""
        pairs = []
        for start, chunk_pairs in self.map_documents(evaluation.align_predictions, model, documents, "scoring"):
            pairs += [pair._replace(document_id=start + pair.document_id) for pair in chunk_pairs]
        return pairs

    def predict_corpus(
        self, tagger: Tagger, corpus: IndexedCorpus, input_spans: Mapping[Group, SpansBySentence]
    ) -> list[SpansBySentence]:
        """Returns what `tagger.predict(corpus, input_spans)` does."""
        chunks = list(replace(corpus, sentences=()).iter_chunks(tagger.chunk_token_count))

        def iter_tagger_chunks() -> Iterator[_TaggerChunk]:
            start = 0
            for chunk in chunks:
                stop = start + len(chunk.lengths)
                chunk_spans = {group: spans[start:stop] for group, spans in input_spans.items()}
                yield chunk.with_empty_cache(), chunk_spans, self._find_rows([tagger], chunk.with_empty_cache)
                start = stop

        spans_by_group: list[SpansBySentence] = [[] for _ in tagger.groups]
        for result in self._map_chunks(_create_tagger_function, tagger, iter_tagger_chunks(), len(chunks), "tagging"):
            for spans, chunk_spans in zip(spans_by_group, result, strict=True):
                spans += chunk_spans
        return spans_by_group

    def map_documents(
        self, method: DocumentMethod, model: NestedModel, documents: Sequence[Document], name: str
    ) -> Iterable[tuple[int, list[Any]]]:
        """Returns, for each chunk of `documents`, the index of its first document and the result of `method`."""
        token_counts = list(map(count_tokens, documents))
        sizes = np.maximum(np.array(token_counts, np.int64), 1)
        slices = split_by_budget(sizes, min(part.chunk_token_count for part in model.parts))

        def iter_document_chunks() -> Iterator[tuple[Sequence[Document], DocumentRows]]:
            for chunk in (documents[chunk_slice] for chunk_slice in slices):
                yield chunk, self._find_rows(model.parts, partial(_index_documents, chunk))

        create_function = partial(_create_document_function, method)
        results = self._map_chunks(create_function, model, iter_document_chunks(), len(slices), name)
        return zip((chunk_slice.start for chunk_slice in slices), results, strict=True)

    def _map_chunks(
        self, create_function: Any, weights: object, chunks: Iterable[Any], chunk_count: int, name: str
    ) -> Iterator[Any]:
        device = self._device
        return map_chunks(
            create_function, weights, chunks, chunk_count=chunk_count, device=device, reporter=self._reporter, name=name
        )

    def _find_rows(self, parts: Sequence[Part], get_corpus: Callable[[], IndexedCorpus]) -> DocumentRows:
        """Returns the stored embeddings that `parts` need. Calls `get_corpus` only if there may be some."""
        fingerprints = get_embedder_fingerprints(parts)
        embedded_corpora = [embedded for embedded in self._embedded_corpora if embedded.fingerprint in fingerprints]
        document_rows: DocumentRows = {}
        if embedded_corpora:
            corpus = get_corpus()
            for embedded in embedded_corpora:
                document_rows |= embedded.find_rows(corpus)
        return document_rows


def _index_documents(documents: Sequence[Document]) -> IndexedCorpus:
    """Indexes the sentences of `documents`, with raw text split as a model splits it."""
    return IndexedCorpus.from_sentences(*flatten_documents(segment_documents(documents)))


def _create_document_function(method: DocumentMethod, model: NestedModel, device: str) -> Callable[[Any], list[Any]]:
    document_rows: DocumentRows = {}
    model = NestedModel([with_document_rows(part, document_rows) for part in model.with_device(device).parts])

    def process_documents(chunk: tuple[Sequence[Document], DocumentRows]) -> list[Any]:
        documents, chunk_rows = chunk
        document_rows.clear()
        document_rows.update(chunk_rows)
        return method(model, documents)

    return process_documents


def _create_tagger_function(tagger: Tagger, device: str) -> Callable[[_TaggerChunk], list[SpansBySentence]]:
    document_rows: DocumentRows = {}
    tagger = with_document_rows(tagger.with_device(device), document_rows)

    def predict_chunk(chunk: _TaggerChunk) -> list[SpansBySentence]:
        corpus, input_spans, chunk_rows = chunk
        document_rows.clear()
        document_rows.update(chunk_rows)
        return tagger.predict(corpus, input_spans)

    return predict_chunk
