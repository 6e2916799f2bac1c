"""The loss of a tagger's CRF heads. A CUDA graph can replay it."""

from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor

from nerdist.kernels import Kernels, Ragged


def compute_crf_loss(
    emissions: Sequence[Tensor], transitions: Sequence[Tensor], tags: Tensor, ragged: Ragged, kernels: Kernels
) -> Tensor:
    """Returns the negative log-likelihood of `tags`, summed over heads and sentences.

    `tags` is [tokens, heads * paths]. A soft target has several paths for each head, and the loss is their mean.
    """
    losses = []
    for head_emissions, head_transitions, paths in zip(emissions, transitions, tags.chunk(len(emissions), 1)):
        losses.append(kernels.crf_loss(head_emissions, head_transitions, paths[:, 0], ragged))
        if paths.shape[1] > 1:
            # All paths have the same partition function, so their losses differ only by their scores.
            token_scores = _compute_token_scores(head_emissions, head_transitions, paths, ragged)
            losses.append((token_scores[:, 0] - token_scores.mean(1)).sum())
    return reduce(torch.add, losses)


def _compute_token_scores(emissions: Tensor, transitions: Tensor, paths: Tensor, ragged: Ragged) -> Tensor:
    """Returns [tokens, paths]: each token's term of each path's score. That of a padding token never varies."""
    boundary_tag = len(transitions) - 1
    end_counts = paths.new_zeros(len(paths)).index_add_(0, ragged.get_final_rows()[0], ragged.lengths.clamp(max=1))
    is_last = end_counts[:, None] > 0
    previous_tags = paths.masked_fill(is_last, boundary_tag).roll(1, 0)
    previous_tags[0] = boundary_tag
    transition_indices = previous_tags * len(transitions) + paths
    transition_scores = transitions.flatten().index_select(0, transition_indices.flatten()).view_as(paths)
    end_scores = transitions[:, boundary_tag].index_select(0, paths.flatten()).view_as(paths)
    return emissions.gather(1, paths) + transition_scores + end_scores * is_last
