"""Batched inference with a network whose weights no longer change."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nerdist.kernels import Kernels, Ragged
from nerdist.model.batches import create_ragged, encode_characters, split_for_threads
from nerdist.model.embeddings.embedder import Embedder, get_cached_embeddings
from nerdist.model.features.indexed_corpus import Array, IndexedCorpus, compute_offsets
from nerdist.model.features.span_marginals import TagPosteriors
from nerdist.model.features.tag_set import SpanPooling, ViterbiPath
from nerdist.model.features.vector_table import VectorTable
from nerdist.model.features.vocabulary import Vocabulary
from nerdist.model.locking import PicklableLock, get_kernels_lock
from nerdist.model.tagger.contextual_embeddings import ContextFeatures
from nerdist.model.tagger.network import BiLstmCrf, LayeredBiLstmCrf
from nerdist.model.tagger.word_projection import WordProjectionCache

_CPU_BATCH_TOKEN_COUNT = 2048  # small enough that a batch's states stay in the processor's cache
_GPU_BATCH_TOKEN_COUNT = 65_536
_CHARACTERS_PER_TOKEN = 2  # converts a batch's token budget to the character budget of a batch of words


class EmissionBatch(NamedTuple):
    """The emissions of consecutive sentences."""

    scores: tuple[Tensor, ...]  # for each head, [tokens, tags]
    ragged: Ragged
    lengths: Array
    token_slice: slice  # the batch's tokens in its chunk
    states: Tensor | None = None  # of the encoder; only a layered tagger keeps them


class Predictor:
    """The `DecoderBackend` of a torch network. Callers that may run concurrently must hold `get_lock()`."""

    def __init__(
        self,
        *,
        network: BiLstmCrf,
        vocabulary: Vocabulary,
        vectors: VectorTable | None,
        embedders: Sequence[Embedder],
        kernels: Kernels,
    ) -> None:
        self.network = network.requires_grad_(False).to(kernels.device)
        self.vocabulary = vocabulary
        self.embedders = embedders
        self.kernels = kernels.for_inference()
        self.is_layered = isinstance(network, LayeredBiLstmCrf)
        self.transitions = self.network.heads.get_masked_transitions()
        self._batch_token_count = _CPU_BATCH_TOKEN_COUNT if kernels.device.type == "cpu" else _GPU_BATCH_TOKEN_COUNT
        self._lock = PicklableLock()
        self.word_cache = WordProjectionCache(
            network=self.network,
            vocabulary=vocabulary,
            vectors=vectors,
            kernels=self.kernels,
            batch_character_count=_CHARACTERS_PER_TOKEN * self._batch_token_count,
        )

    def get_lock(self) -> PicklableLock:
        """Returns the lock that guards `word_cache`, which every model that contains this part shares."""
        return get_kernels_lock(self.kernels, self._lock)

    def map_batches[Result](
        self, chunk: IndexedCorpus, process: Callable[[EmissionBatch], Result], tag_features: Array | None = None
    ) -> list[Result]:
        """Returns the result of `process` for each batch of `chunk`, in order. Batches may run in several threads."""
        cache_rows = self.word_cache.load_words(chunk)[chunk.tokens]
        sentence_offsets = compute_offsets(chunk.lengths)
        context = None if self.network.context is None else _ChunkContext(self, chunk, tag_features)
        device = self.kernels.device

        @torch.no_grad()
        def run_batch(sentence_slice: slice) -> Result:
            lengths = chunk.lengths[sentence_slice]
            token_start = int(sentence_offsets[sentence_slice.start])
            token_slice = slice(token_start, token_start + int(lengths.sum()))
            ragged = create_ragged(lengths, device)
            if not lengths.any():
                return process(EmissionBatch(self._create_empty_emissions(), ragged, lengths, token_slice))
            emissions, states = self.network(
                self.word_cache.table,
                ragged,
                self.kernels,
                word_indices=torch.from_numpy(cache_rows[token_slice]).to(device),
                context_features=None if context is None else context.create_features(token_slice, lengths),
            )
            return process(EmissionBatch(emissions, ragged, lengths, token_slice, states if self.is_layered else None))

        return self.kernels.map(run_batch, split_for_threads(chunk.lengths, self._batch_token_count, self.kernels))

    def map_computed_batches[Result](
        self, batches: Sequence[EmissionBatch], process: Callable[[EmissionBatch], Result]
    ) -> list[Result]:
        return self.kernels.map(process, batches)

    def get_transitions(self, head_index: int) -> Array:
        return self.transitions[head_index].cpu().numpy()

    def find_best_path(self, batch: EmissionBatch, head_index: int) -> ViterbiPath:
        output = self.kernels.crf_decode(batch.scores[head_index], self.transitions[head_index], batch.ragged)
        return ViterbiPath(*(tensor.cpu().numpy() for tensor in output))

    def compute_posteriors(self, batch: EmissionBatch, head_index: int) -> TagPosteriors:
        output = self.kernels.crf_posteriors(batch.scores[head_index], self.transitions[head_index], batch.ragged)
        return TagPosteriors(*(tensor.cpu().numpy() for tensor in output))

    def add_biases(self, batch: EmissionBatch, head_index: int, token_indices: Array, biases: Array) -> None:
        emissions = batch.scores[head_index]
        emissions[torch.from_numpy(token_indices)] += torch.from_numpy(biases).to(emissions.device)

    @torch.no_grad()
    def compute_upper_layer(self, batch: EmissionBatch, pooling: SpanPooling) -> EmissionBatch:
        assert isinstance(self.network, LayeredBiLstmCrf) and batch.states is not None
        ragged = create_ragged(pooling.lengths, self.kernels.device)
        emissions, states = self.network.forward_upper_layer(batch.states, pooling, ragged, self.kernels)
        return EmissionBatch(emissions, ragged, pooling.lengths, batch.token_slice, states)

    def _create_empty_emissions(self) -> tuple[Tensor, ...]:
        return tuple(transitions.new_empty(0, len(transitions) - 1) for transitions in self.transitions)


class _ChunkContext:
    """The contextual inputs of a chunk, from which each batch takes its slice."""

    def __init__(self, predictor: Predictor, chunk: IndexedCorpus, tag_features: Array | None) -> None:
        self._kernels = predictor.kernels
        self._tokens = chunk.tokens
        self._tag_features = tag_features
        self._embeddings = [get_cached_embeddings(chunk, embedder, self._kernels) for embedder in predictor.embedders]
        self._char_encoder = predictor.network.sentence_char_encoder
        words = [] if self._char_encoder is None else chunk.words
        self._char_ids, self._word_lengths = predictor.vocabulary.encode_words(words)
        self._word_starts = compute_offsets(self._word_lengths)

    def create_features(self, token_slice: slice, lengths: Array) -> ContextFeatures:
        """Returns the features of the tokens in `token_slice`, whose sentences have these `lengths`."""
        tag_features = None
        if self._tag_features is not None:
            tag_features = torch.from_numpy(self._tag_features[token_slice].astype(np.int64)).to(self._kernels.device)
        return ContextFeatures(
            embeddings=[embeddings[token_slice] for embeddings in self._embeddings],
            tag_features=tag_features,
            char_states=self._compute_char_states(self._tokens[token_slice], lengths),
        )

    def _compute_char_states(self, word_indices: Array, lengths: Array) -> list[Tensor]:
        if self._char_encoder is None:
            return []
        characters = encode_characters(
            self._char_ids,
            self._word_starts[word_indices],
            self._word_lengths[word_indices],
            lengths,
            self._char_encoder.boundary_ids,
        ).to(self._kernels.device)
        return self._char_encoder(characters, characters.boundary_indices, self._kernels)
