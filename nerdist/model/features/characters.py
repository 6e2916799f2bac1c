"""Whole sentences as sequences of characters, for an LSTM whose states are read at the token boundaries."""

from typing import NamedTuple

import numpy as np

from nerdist.model.features.indexed_corpus import Array, compute_offsets, expand_ranges


class BoundaryIds(NamedTuple):
    """The character ids before a sentence, between its tokens, and after it."""

    bos: int
    space: int
    eos: int


class SentenceCharacters(NamedTuple):
    """The concatenated characters of non-empty sentences, boundaries included."""

    char_ids: Array
    lengths: Array  # [non-empty sentences]: each one's character count
    boundary_indices: Array  # [2, tokens]: the index of the boundary after each token, and of the one before it


def concatenate_characters(
    char_ids: Array, token_starts: Array, token_lengths: Array, sentence_lengths: Array, boundary_ids: BoundaryIds
) -> SentenceCharacters:
    """Concatenates the characters of each sentence's tokens, with `boundary_ids` around and between them.

    Token i is the `token_lengths[i]` elements of `char_ids` from `token_starts[i]`. `sentence_lengths` counts tokens.
    """
    sentence_lengths = sentence_lengths[sentence_lengths > 0]
    sentence_ids = np.repeat(np.arange(len(sentence_lengths)), sentence_lengths)
    left_boundaries = compute_offsets(token_lengths + 1) + sentence_ids
    right_boundaries = left_boundaries + token_lengths + 1
    bos_indices = left_boundaries[compute_offsets(sentence_lengths)]
    eos_indices = right_boundaries[sentence_lengths.cumsum() - 1]

    sequence = np.full(eos_indices[-1] + 1, boundary_ids.space, np.int64)
    sequence[expand_ranges(left_boundaries + 1, token_lengths)] = char_ids[expand_ranges(token_starts, token_lengths)]
    sequence[bos_indices] = boundary_ids.bos
    sequence[eos_indices] = boundary_ids.eos
    return SentenceCharacters(sequence, eos_indices + 1 - bos_indices, np.stack([right_boundaries, left_boundaries]))
