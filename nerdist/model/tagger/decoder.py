"""Converts a tagger's emissions to spans. It must not import torch, as exported models use it too."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Protocol, Self, cast

import numpy as np

from nerdist.model.features.indexed_corpus import Array, IndexedCorpus
from nerdist.model.features.span_marginals import TagPosteriors, find_probable_spans, remove_overlaps
from nerdist.model.features.tag_set import SpanPooling, SpansBySentence, TagSet, ViterbiPath
from nerdist.model.tagger.label_consistency import LabelConsistency
from nerdist.model.tagger.layered_spans import LayeredSpanCollector
from nerdist.nesting.layers import MAX_LAYERS

AUTO_MIN_SCORE = 0.4  # the threshold on the best path's spans for `min_score: auto`, unless dev selects another
SELECTED_MIN_SCORE_KEY = "selected_min_score"  # in a tagger's stored settings, if dev selected a threshold


class SentenceBatch(Protocol):
    """Consecutive sentences of a chunk. Only the back end reads their emissions."""

    @property
    def lengths(self) -> Array: ...

    @property
    def token_slice(self) -> slice: ...


class DecoderBackend[Batch: SentenceBatch](Protocol):
    """Runs a tagger's network and its CRFs. The CRF methods require a batch with at least one token."""

    is_layered: bool  # if so, it also implements `LayeredBackend`

    def map_batches[Result](
        self, chunk: IndexedCorpus, process: Callable[[Batch], Result], tag_features: Array | None = None
    ) -> list[Result]:
        """Computes the emissions of each batch of `chunk`, and returns the results of `process`, in order."""

    def map_computed_batches[Result](
        self, batches: Sequence[Batch], process: Callable[[Batch], Result]
    ) -> list[Result]:
        """Returns the results of `process` for batches that `map_batches` has computed."""

    def get_transitions(self, head_index: int) -> Array:
        """Returns one head's transition scores, [tags + 1, tags + 1]."""

    def find_best_path(self, batch: Batch, head_index: int) -> ViterbiPath:
        """Runs Viterbi decoding for one head."""

    def compute_posteriors(self, batch: Batch, head_index: int) -> TagPosteriors:
        """Runs forward-backward for one head."""

    def add_biases(self, batch: Batch, head_index: int, token_indices: Array, biases: Array) -> None:
        """Adds `biases` to one head's emissions at the batch's `token_indices`, in place."""


class LayeredBackend[Batch](Protocol):
    """The additional method of a back end whose tagger is layered."""

    def compute_upper_layer(self, batch: Batch, pooling: SpanPooling) -> Batch:
        """Returns the emissions of the layer above `batch`."""


@dataclass(frozen=True, kw_only=True)
class DecodingOptions:
    """How a tagger selects its spans."""

    min_score: float
    best_path_only: bool  # False also returns the spans that reach `min_score` on other paths
    allows_overlap: bool  # False keeps only the most probable of one head's overlapping spans
    consistency_weight: float  # the `votes` setting

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any], min_score: float = 0) -> Self:
        """Returns the options for a tagger's stored `settings`. A positive `min_score` replaces its own threshold."""
        path_min_score = AUTO_MIN_SCORE if settings["min_score"] == "auto" else settings["min_score"]
        marginal_min_score = min_score or settings.get(SELECTED_MIN_SCORE_KEY)
        return cls(
            min_score=marginal_min_score or path_min_score,
            best_path_only=not marginal_min_score,
            allows_overlap=bool(min_score),
            consistency_weight=settings["votes"],
        )


@dataclass(frozen=True, kw_only=True)
class SpanDecoder[Batch: SentenceBatch](DecodingOptions):
    """Predicts the spans of a chunk."""

    predictor: DecoderBackend[Batch]
    tag_sets: Sequence[TagSet]  # of each head

    def decode_chunk(
        self,
        chunk: IndexedCorpus,
        tag_features: Array | None = None,
        on_emissions: Callable[[Batch], object] = lambda _: None,
    ) -> list[SpansBySentence]:
        """Returns each head's spans. `on_emissions` receives each batch, before label consistency changes it."""

        def decode_batch(batch: Batch) -> list[SpansBySentence]:
            on_emissions(batch)
            return self._decode_batch(batch)

        consistency = LabelConsistency.from_corpus(chunk) if self.consistency_weight and chunk.has_context else None
        if consistency is None or not len(consistency.mention_indices):
            batch_results = self.predictor.map_batches(chunk, decode_batch, tag_features)
        else:
            batches = self._compute_biased_emissions(chunk, tag_features, on_emissions, consistency)
            batch_results = self.predictor.map_computed_batches(batches, self._decode_batch)

        spans_by_head: list[SpansBySentence] = [[] for _ in self.tag_sets]
        for batch_result in batch_results:
            for head_spans, batch_spans in zip(spans_by_head, batch_result):
                head_spans.extend(batch_spans)
        return spans_by_head

    def _compute_biased_emissions(
        self,
        chunk: IndexedCorpus,
        tag_features: Array | None,
        on_emissions: Callable[[Batch], object],
        consistency: LabelConsistency,
    ) -> list[Batch]:
        """Decodes `chunk` once, and returns its emissions with the resulting label consistency biases added."""

        def run_first_pass(batch: Batch) -> tuple[Batch, list[ViterbiPath]]:
            on_emissions(batch)
            if not batch.lengths.any():
                return batch, []
            return batch, [self.predictor.find_best_path(batch, index) for index in range(len(self.tag_sets))]

        results = self.predictor.map_batches(chunk, run_first_pass, tag_features)
        batches = [batch for batch, _ in results]
        mention_indices = consistency.mention_indices
        for head_index, tag_set in enumerate(self.tag_sets):
            head_paths = [paths[head_index] for _, paths in results if paths]
            tags = np.concatenate([path.tags for path in head_paths])
            log_marginals = np.concatenate([path.log_marginals for path in head_paths])
            biases = self.consistency_weight * consistency.compute_bias(tag_set, tags, log_marginals)
            for batch in batches:
                start, stop = mention_indices.searchsorted([batch.token_slice.start, batch.token_slice.stop])
                token_indices = mention_indices[start:stop] - batch.token_slice.start
                self.predictor.add_biases(batch, head_index, token_indices, biases[start:stop])
        return batches

    def _decode_batch(self, batch: Batch) -> list[SpansBySentence]:
        if not batch.lengths.any():
            return [[[] for _ in batch.lengths] for _ in self.tag_sets]
        if self.predictor.is_layered:
            return [self._decode_layers(batch)]
        find_spans = self._find_path_spans if self.best_path_only else self._find_probable_spans
        return [find_spans(batch, head_index) for head_index in range(len(self.tag_sets))]

    def _find_path_spans(self, batch: Batch, head_index: int) -> SpansBySentence:
        """Returns the spans of one head's best path with a marginal probability of at least `min_score`."""
        path = self.predictor.find_best_path(batch, head_index)
        return self.tag_sets[head_index].decode_spans(path, batch.lengths, min_score=self.min_score)

    def _find_probable_spans(self, batch: Batch, head_index: int) -> SpansBySentence:
        """Returns all of one head's spans with a marginal probability of at least `min_score`."""
        tag_set = self.tag_sets[head_index]
        posteriors = self.predictor.compute_posteriors(batch, head_index)
        spans = find_probable_spans(tag_set, posteriors, self.predictor.get_transitions(head_index), self.min_score)
        return tag_set.split_by_sentence(spans if self.allows_overlap else remove_overlaps(spans), batch.lengths)

    def _decode_layers(self, batch: Batch) -> SpansBySentence:
        """Tags the pooled sentences again, until a layer adds no span or MAX_LAYERS is reached."""
        (tag_set,) = self.tag_sets
        collector = LayeredSpanCollector(tag_set, batch.lengths)
        for _ in range(MAX_LAYERS):
            path = self.predictor.find_best_path(batch, 0)
            probable_spans = None if self.best_path_only else self._find_probable_spans(batch, 0)
            pooling = collector.add_layer(path, probable_spans)
            if not len(pooling.token_indices):
                break
            batch = cast(LayeredBackend[Batch], self.predictor).compute_upper_layer(batch, pooling)
        return collector.get_spans(self.min_score)


def create_decoder[Batch: SentenceBatch](
    predictor: DecoderBackend[Batch], tag_sets: Sequence[TagSet], settings: Mapping[str, Any], min_score: float
) -> SpanDecoder[Batch]:
    """Returns the decoder for a tagger's stored `settings`. A positive `min_score` replaces its own threshold."""
    options = DecodingOptions.from_settings(settings, min_score)
    return SpanDecoder(predictor=predictor, tag_sets=tag_sets, **asdict(options))
