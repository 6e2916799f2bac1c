"""The tagger's network, and the forward pass that training and prediction share."""

from typing import NamedTuple

import torch
from torch import Tensor

from nerdist.kernels import Kernels, Ragged
from nerdist.model.features.tag_set import SpanPooling
from nerdist.model.tagger.contextual_embeddings import ContextFeatures, ContextualEmbeddings, SentenceCharEncoder
from nerdist.model.tagger.crf_heads import CrfHeads
from nerdist.model.tagger.layers import NO_DROPOUT, Dropout, Encoder, Linear, segment_mean
from nerdist.model.tagger.stored_keys import StoredKeysModule
from nerdist.model.tagger.word_embedder import WordEmbedder


class NetworkOutput(NamedTuple):
    """The result of a forward pass."""

    emissions: tuple[Tensor, ...]  # for each head, [tokens, tags]
    states: Tensor  # of the encoder, [tokens, width]


class BiLstmCrf(StoredKeysModule):
    """A word embedder and optional contextual embeddings, an encoder, and a CRF head for each group.

    The encoder's input projection is linear, so it is the sum of a term for the word and a term for its context.
    `project_words` computes the first, which prediction caches by word, and `forward` does the rest.
    """

    def __init__(
        self, *, word_embedder: WordEmbedder, context: ContextualEmbeddings | None, encoder: Encoder, heads: CrfHeads
    ) -> None:
        super().__init__()
        self.word_embedder = word_embedder
        self.context = context
        self.encoder = encoder
        self.heads = heads

    @property
    def word_table(self) -> Tensor:
        """The learned word table. The optimizer replaces it by a view of its state."""
        return self.word_embedder.word_table

    @word_table.setter
    def word_table(self, table: Tensor) -> None:
        self.word_embedder.word_table = table

    @property
    def tag_counts(self) -> list[int]:
        """The number of tags of each head."""
        return self.heads.tag_counts

    @property
    def sentence_char_encoder(self) -> SentenceCharEncoder | None:
        """The module that computes `ContextFeatures.char_states`, if the network reads them."""
        return None if self.context is None else self.context.char_encoder

    def project_words(self, word_embeddings: Tensor, kernels: Kernels, dropout: Dropout = NO_DROPOUT) -> Tensor:
        """[rows, word_embedder.out_width] -> [rows, encoder.projected_width]"""
        return self.encoder.project_inputs(dropout(word_embeddings, kernels), kernels)

    def forward(
        self,
        projected_words: Tensor,
        ragged: Ragged,
        kernels: Kernels,
        *,
        word_indices: Tensor | None = None,
        context_features: ContextFeatures | None = None,
        dropout: Dropout = NO_DROPOUT,
    ) -> NetworkOutput:
        """Computes the emissions of the sentences in `ragged`.

        `projected_words` is the result of `project_words`. It has one row for each token, or else token i reads row
        `word_indices[i]`. A network with contextual embeddings requires `context_features`.
        """
        if self.context is None:
            return self._compute_emissions(projected_words, ragged, kernels, dropout, word_indices)
        projected_context = self.context(context_features, kernels, dropout)
        if word_indices is None:
            projected = projected_words + projected_context
        else:
            projected = projected_words.index_select(0, word_indices).add_(projected_context)
        return self._compute_emissions(projected, ragged, kernels, dropout)

    def _compute_emissions(
        self, projected: Tensor, ragged: Ragged, kernels: Kernels, dropout: Dropout, input_indices: Tensor | None = None
    ) -> NetworkOutput:
        states_by_direction = self.encoder(
            projected, ragged, kernels, input_indices=input_indices, weight_dropout=dropout.recurrent_rate
        )
        states = torch.cat(states_by_direction, 1)
        return NetworkOutput(self.heads(states, kernels, dropout), states)


class LayeredBiLstmCrf(BiLstmCrf):
    """A BiLSTM-CRF that tags a sentence repeatedly, with each entity of the layer below pooled into one position."""

    def __init__(
        self,
        *,
        word_embedder: WordEmbedder,
        context: ContextualEmbeddings | None,
        encoder: Encoder,
        heads: CrfHeads,
        span_projection: Linear,
    ) -> None:
        super().__init__(word_embedder=word_embedder, context=context, encoder=encoder, heads=heads)
        self.span_projection = span_projection

    def forward_upper_layer(
        self, states: Tensor, pooling: SpanPooling, ragged: Ragged, kernels: Kernels, dropout: Dropout = NO_DROPOUT
    ) -> NetworkOutput:
        """Computes the emissions of the next layer from the `states` of the layer below.

        `ragged` holds `pooling.lengths`.
        """
        token_indices = torch.from_numpy(pooling.token_indices).to(states.device)
        pooled_states = segment_mean(states.index_select(0, token_indices), pooling.segment_sizes)
        return self._compute_emissions(self.span_projection(pooled_states, kernels), ragged, kernels, dropout)
