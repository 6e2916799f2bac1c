"""The inputs that depend on more than the word: pretrained embeddings, sentence characters and other groups' tags."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from nerdist.kernels import Kernels
from nerdist.model.batches import CharSequences
from nerdist.model.embeddings.word_vectors import TARGET_RMS
from nerdist.model.features.characters import BoundaryIds
from nerdist.model.tagger.layers import BiLstm, Dropout, Highway, Linear

_MIN_STANDARD_DEVIATION = 1e-4


class ContextFeatures(NamedTuple):
    """The contextual inputs of a batch."""

    embeddings: Sequence[Tensor] = ()  # from each pretrained embedder, [tokens, width]
    tag_features: Tensor | None = None  # [tokens, input groups]
    char_states: Sequence[Tensor] = ()  # from `SentenceCharEncoder`, at each token's boundaries


class SentenceCharEncoder(nn.Module):
    """A BiLSTM over all characters of a sentence, with a space between tokens."""

    def __init__(self, *, char_table: Tensor, space_embedding: Tensor, lstm: BiLstm) -> None:
        super().__init__()
        self.char_table = nn.Parameter(char_table)
        self.space_embedding = nn.Parameter(space_embedding)
        self.lstm = lstm
        space_id = len(char_table)
        self.boundary_ids = BoundaryIds(bos=space_id, space=space_id, eos=space_id)

    def forward(self, characters: CharSequences, output_indices: Tensor, kernels: Kernels) -> list[Tensor]:
        """Returns the forward and the backward states at `output_indices`, [2, outputs], each [outputs, hidden]."""
        projected = self.lstm.project_inputs(torch.cat([self.char_table, self.space_embedding]), kernels)
        return self.lstm(
            projected, characters.ragged, kernels, input_indices=characters.char_ids, output_indices=output_indices
        )


class ContextualEmbeddings(nn.Module):
    """Concatenates a batch's contextual inputs, and projects them to the encoder's projected input."""

    mean: Tensor
    scale: Tensor

    def __init__(
        self,
        *,
        embedding_width: int,
        tag_embeddings: Sequence[Tensor],
        char_encoder: SentenceCharEncoder | None,
        char_highway: Highway | None,
        projection: Linear,
    ) -> None:
        """`tag_embeddings` has a table for each input group. `char_highway` transforms the states of `char_encoder`."""
        super().__init__()
        self.register_buffer("mean", torch.zeros(embedding_width))
        self.register_buffer("scale", torch.ones(embedding_width))
        self.tag_embeddings = nn.ParameterList(tag_embeddings)
        self.char_encoder = char_encoder
        self.char_highway = char_highway
        self.projection = projection

    def fit_normalization(self, sample: Tensor) -> None:
        """Centres the frozen embeddings, which come first, and scales each dimension to a word vector's RMS.

        `sample` is [tokens, width of the frozen embeddings].
        """
        deviations = sample.std(0, correction=0)
        min_deviation = max(_MIN_STANDARD_DEVIATION, deviations.mean().item() / 2)
        width = len(deviations)
        self.mean[:width] = sample.mean(0)
        self.scale[:width] = TARGET_RMS / deviations.clamp(min=min_deviation)

    def forward(self, features: ContextFeatures, kernels: Kernels, dropout: Dropout) -> Tensor:
        """Returns [tokens, the encoder's projected_width]."""
        columns = []
        if features.embeddings:
            embeddings = torch.cat([embedding.float() for embedding in features.embeddings], 1)
            columns.append((embeddings - self.mean) * self.scale)
        if features.tag_features is not None:
            for table, tags in zip(self.tag_embeddings, features.tag_features.T):
                columns.append(table.index_select(0, tags))
        if self.char_highway is not None:
            columns.append(self.char_highway(torch.cat(list(features.char_states), 1), kernels))
        return self.projection(dropout(torch.cat(columns, 1), kernels), kernels)
