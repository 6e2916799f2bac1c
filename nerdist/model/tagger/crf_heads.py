"""The output layer of the tagger's network: one CRF for each group."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from nerdist.kernels import INVALID_TRANSITION_SCORE, Kernels
from nerdist.model.features.tag_set import TagSet
from nerdist.model.tagger.layers import Dropout, Linear


class CrfHeads(nn.Module):
    """The emission and transition scores of several CRFs that read the same encoder states."""

    invalid_mask: Tensor

    def __init__(self, *, tag_sets: Sequence[TagSet], emission_projection: Linear | None) -> None:
        """`emission_projection` is None if the encoder's states are already the emissions."""
        super().__init__()
        self.tag_counts = [len(tag_set) for tag_set in tag_sets]
        self.emission_projection = emission_projection
        # The heads' transition matrices are stacked vertically, each padded to the width of the largest.
        masks = []
        for tag_set in tag_sets:
            padding = max(self.tag_counts) - len(tag_set)
            masks.append(np.pad(~tag_set.get_allowed_transitions(), ((0, 0), (0, padding))))
        self.register_buffer("invalid_mask", torch.from_numpy(np.concatenate(masks)), persistent=False)
        self.transitions = nn.Parameter(torch.zeros(self.invalid_mask.shape))

    def forward(self, states: Tensor, kernels: Kernels, dropout: Dropout) -> tuple[Tensor, ...]:
        """[tokens, width] -> each head's emissions, [tokens, tags]"""
        emissions = states
        if self.emission_projection is not None:
            emissions = self.emission_projection(dropout(states, kernels), kernels)
        return emissions.split(self.tag_counts, 1)

    def get_masked_transitions(self) -> list[Tensor]:
        """Returns each head's transition scores, [tags + 1, tags + 1], in which invalid transitions are masked."""
        masked = self.transitions.masked_fill(self.invalid_mask, INVALID_TRANSITION_SCORE)
        matrices = masked.split([tag_count + 1 for tag_count in self.tag_counts])
        return [matrix[:, : len(matrix)] for matrix in matrices]
