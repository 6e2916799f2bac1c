"""Batches of words and characters as tensors, built from the NumPy arrays of `nerdist.model.features`."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from nerdist.kernels import Kernels, Ragged
from nerdist.model.features.characters import BoundaryIds, concatenate_characters
from nerdist.model.features.indexed_corpus import Array, split_evenly
from nerdist.model.features.vocabulary import WordFeatures


class WordBatch(NamedTuple):
    """Unique words, as the word embedder reads them."""

    alphabet: Tensor  # the unique rows of the character table among these words
    char_ids: Tensor  # the words' concatenated characters, as indices into `alphabet`
    starts: Tensor  # [words]: each word's offset in `char_ids`
    lengths: Tensor  # [words]: each word's character count
    pretrained_indices: Tensor  # [words]: each word's row of `WordFeatures.pretrained`
    rows: Tensor  # the unique rows of the word table among these words
    inverse_indices: Tensor  # [words]: each word's index into `rows`

    @classmethod
    def from_features(cls, features: WordFeatures, word_slice: slice, device: torch.device) -> Self:
        """Returns the batch of the words in `word_slice`, on `device`."""
        arrays = features.create_batch(word_slice)
        return cls(**{name: torch.from_numpy(array).to(device) for name, array in arrays.items()})


class CharSequences(NamedTuple):
    """Whole sentences as sequences of characters."""

    char_ids: Tensor
    ragged: Ragged
    boundary_indices: Tensor  # [2, tokens]: the index of the boundary after each token, and of the one before it

    def to(self, device: torch.device) -> CharSequences:
        return CharSequences(self.char_ids.to(device), self.ragged.to(device), self.boundary_indices.to(device))


def encode_characters(
    char_ids: Array, token_starts: Array, token_lengths: Array, sentence_lengths: Array, boundary_ids: BoundaryIds
) -> CharSequences:
    """Returns the result of `concatenate_characters` as CPU tensors."""
    arrays = concatenate_characters(char_ids, token_starts, token_lengths, sentence_lengths, boundary_ids)
    return CharSequences(
        torch.from_numpy(arrays.char_ids),
        Ragged.from_lengths(torch.from_numpy(arrays.lengths)),
        torch.from_numpy(arrays.boundary_indices),
    )


def create_ragged(lengths: Array, device: torch.device) -> Ragged:
    """Returns the layout of concatenated sequences with these `lengths`, on `device`."""
    return Ragged.from_lengths(torch.from_numpy(lengths.copy())).to(device)  # `lengths` may be read-only


def split_for_threads(sizes: Array, budget: int, kernels: Kernels) -> list[slice]:
    """Splits items into batches whose total size is about `budget`, the same number of batches for each thread."""
    batch_count = -(-int(sizes.sum()) // budget)
    thread_count = kernels.get_thread_count()
    if batch_count >= thread_count:
        batch_count += -batch_count % thread_count  # rounds up to a multiple of `thread_count`
    return split_evenly(sizes, batch_count)
