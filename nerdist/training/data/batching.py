"""Splits the training corpus into ragged batches.

Batches are built many at a time, on the training device. Built one by one in Python, they would take about as long as
a GPU needs to train on them.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nerdist.model.batches import WordBatch
from nerdist.model.features.indexed_corpus import Array, compute_offsets, expand_ranges, split_by_budget
from nerdist.model.features.vocabulary import UNKNOWN_ROW
from nerdist.training.data.spec import TrainingSpec

# The probability of replacing a word by the unknown word, if it occurs once and has no pretrained vector.
_SINGLETON_DROPOUT = 0.5
# The number of further occurrences at which a word's dropout probability is half of `rare_dropout`.
_HALVING_COUNT = 5
# A transformer that is fine-tuned in context gets up to this many consecutive sentences, which share their windows.
_PASSAGE_SENTENCE_COUNT = 8
_BLOCK_TOKEN_COUNT = 1 << 18


class SentenceBatch(NamedTuple):
    """The sentences of a batch, concatenated."""

    tokens: Tensor  # each token's index into the batch's words
    tags: Tensor  # [tokens * groups * paths]
    sentence_ids: Tensor  # each token's sentence
    starts: Tensor
    lengths: Tensor


class Batch(NamedTuple):
    """The input of one training step, and the indices of its sentences and tokens in the training corpus."""

    words: WordBatch
    sentences: SentenceBatch
    sentence_indices: Array = np.empty(0, np.int64)
    token_indices: Array = np.empty(0, np.int64)

    def get_tensors(self) -> list[Tensor]:
        return [*self.words, *self.sentences]

    @classmethod
    def from_tensors(cls, tensors: Sequence[Tensor], *corpus_indices: Array) -> Batch:
        word_field_count = len(WordBatch._fields)
        return cls(WordBatch(*tensors[:word_field_count]), SentenceBatch(*tensors[word_field_count:]), *corpus_indices)


class Segments(NamedTuple):
    """Assigns the elements of a concatenated tensor to consecutive batches."""

    batch_ids: Tensor  # each element's batch
    offsets: Tensor  # [batches + 1]: the index of each batch's first element

    @classmethod
    def from_batch_ids(cls, batch_ids: Tensor, batch_count: int) -> Segments:
        return cls(batch_ids, torch.searchsorted(batch_ids, torch.arange(batch_count + 1, device=batch_ids.device)))

    def repeat(self, counts: Tensor | int) -> Segments:
        """The segments of a tensor that has `counts` elements for each of these."""
        return Segments.from_batch_ids(self.batch_ids.repeat_interleave(counts), len(self.offsets) - 1)

    def get_local_indices(self) -> Tensor:
        """Each element's index within its batch."""
        return torch.arange(len(self.batch_ids), device=self.batch_ids.device) - self.offsets[self.batch_ids]

    def find_unique(self, values: Tensor) -> tuple[Tensor, Segments, Tensor]:
        """Each batch's sorted unique values, their segments, and each element's index among those of its batch."""
        keys, inverse_indices = torch.unique(self.batch_ids << 32 | values, return_inverse=True)
        segments = Segments.from_batch_ids(keys >> 32, len(self.offsets) - 1)
        return keys & 0xFFFFFFFF, segments, inverse_indices - segments.offsets[self.batch_ids]


@dataclass(frozen=True)
class BatchBlock:
    """Consecutive batches. Each field of `Batch.get_tensors` is concatenated over all of them."""

    fields: list[tuple[Tensor, Segments]]
    sentence_indices: Array
    token_indices: Array

    def get_field_sizes(self) -> Batch:
        """A batch whose tensors are on the CPU, and hold that field's size in each batch of this block."""
        sizes = torch.stack([segments.offsets for _, segments in self.fields]).diff()
        return Batch.from_tensors(sizes.cpu().unbind())

    def __iter__(self) -> Iterator[Batch]:
        sizes = self.get_field_sizes()
        columns = [values.split(size.tolist()) for (values, _), size in zip(self.fields, sizes.get_tensors())]
        sentence_indices = np.split(self.sentence_indices, sizes.sentences.lengths.numpy().cumsum()[:-1])
        token_indices = np.split(self.token_indices, sizes.sentences.tokens.numpy().cumsum()[:-1])
        return map(Batch.from_tensors, zip(*columns), sentence_indices, token_indices)


class BatchLoader:
    """Shuffles the training sentences into batches, and applies word dropout."""

    def __init__(self, spec: TrainingSpec, device: torch.device | str = "cpu") -> None:
        settings = spec.settings
        self.corpus = spec.encoded.train
        self.word_features = spec.encoded.word_features
        self.batch_size = settings.batch_size
        self._spec = spec
        self._device = device
        self._tags = spec.train_tags
        self._sentence_starts = compute_offsets(self.corpus.lengths)
        self._in_passages = settings.tune_transformer and settings.context
        self._dropout_probabilities = _compute_word_dropout_probabilities(spec)
        self._char_ids = self._to_device(self.word_features.char_ids)
        self._word_starts = self._to_device(self.word_features.starts)
        self._word_lengths = self._to_device(self.word_features.lengths)
        self._learned_rows = self._to_device(self.word_features.rows)
        self._pretrained_indices = self._to_device(self.word_features.pretrained_indices)

    def count_batches(self, epoch_number: int = 1) -> int:
        return -(-len(self._select_sentences(epoch_number)) // self.batch_size)

    def iter_shuffled(self, rng: np.random.Generator, epoch_number: int = 1) -> Iterator[Batch]:
        """The batches of one epoch."""
        for block in self.iter_blocks(rng, epoch_number):
            yield from block

    def iter_blocks(self, rng: np.random.Generator, epoch_number: int = 1) -> Iterator[BatchBlock]:
        """The batches of one epoch, in blocks of about `_BLOCK_TOKEN_COUNT` tokens."""
        order = self._shuffle_sentences(self._select_sentences(epoch_number), rng)
        token_counts = np.add.reduceat(self.corpus.lengths[order], np.arange(0, len(order), self.batch_size))
        for batches in split_by_budget(token_counts, _BLOCK_TOKEN_COUNT):
            yield self._build_block(order[batches.start * self.batch_size : batches.stop * self.batch_size], rng)

    def _select_sentences(self, epoch_number: int) -> Array:
        """The indices of an epoch's sentences. Beside pseudo-labelled ones, the gold ones are repeated."""
        spec = self._spec
        sentence_indices = np.arange(len(self._sentence_starts))
        gold_indices = sentence_indices[: len(sentence_indices) - spec.pseudo_labelled_count]
        if epoch_number > spec.distillation_epoch_count:
            return gold_indices
        gold_share = spec.settings.gold_share
        copy_count = math.ceil(spec.pseudo_labelled_count * gold_share / (1 - gold_share) / len(gold_indices))
        return np.concatenate([np.tile(gold_indices, max(copy_count - 1, 0)), sentence_indices])

    def _shuffle_sentences(self, sentence_indices: Array, rng: np.random.Generator) -> Array:
        if not self._in_passages:
            return sentence_indices[rng.permutation(len(sentence_indices))]
        passage_size = min(_PASSAGE_SENTENCE_COUNT, self.batch_size)
        starts_passage = sentence_indices % passage_size == rng.integers(passage_size)
        starts_document = np.diff(self.corpus.document_ids[sentence_indices], prepend=-1) != 0
        passage_starts = np.flatnonzero(starts_passage | starts_document)
        passage_lengths = np.diff(passage_starts, append=len(sentence_indices))
        order = rng.permutation(len(passage_starts))
        return sentence_indices[expand_ranges(passage_starts[order], passage_lengths[order])]

    def _to_device(self, values: Array) -> Tensor:
        return torch.from_numpy(values.astype(np.int64)).to(self._device)

    def _build_block(self, sentence_indices: Array, rng: np.random.Generator) -> BatchBlock:
        token_indices = expand_ranges(self._sentence_starts[sentence_indices], self.corpus.lengths[sentence_indices])
        word_indices = self.corpus.tokens[token_indices]
        unk_mask = rng.random(len(token_indices)) < self._dropout_probabilities[word_indices]

        lengths = self._to_device(self.corpus.lengths[sentence_indices])
        batch_ids = self._to_device(np.arange(len(lengths)) // self.batch_size)
        sentence_segments = Segments.from_batch_ids(batch_ids, -(-len(lengths) // self.batch_size))
        token_segments = sentence_segments.repeat(lengths)
        word_keys, word_segments, tokens = token_segments.find_unique(self._to_device(2 * word_indices + unk_mask))
        sentence_fields = [
            (tokens, token_segments),
            (self._to_device(self._tags[token_indices]).flatten(), token_segments.repeat(self._tags.shape[1])),
            (sentence_segments.get_local_indices().repeat_interleave(lengths), token_segments),
            (lengths.cumsum(0) - lengths - token_segments.offsets[batch_ids], sentence_segments),
            (lengths, sentence_segments),
        ]
        word_fields = self._build_word_fields(word_keys // 2, word_keys % 2 == 1, word_segments)
        return BatchBlock(word_fields + sentence_fields, sentence_indices, token_indices)

    def _build_word_fields(
        self, word_indices: Tensor, unk_mask: Tensor, word_segments: Segments
    ) -> list[tuple[Tensor, Segments]]:
        """The fields of each batch's unique words. A dropped word keeps its characters, and otherwise looks unknown."""
        lengths = self._word_lengths[word_indices]
        starts = lengths.cumsum(0) - lengths
        char_segments = word_segments.repeat(lengths)
        char_indices = (self._word_starts[word_indices] - starts).repeat_interleave(lengths)
        char_indices += torch.arange(len(char_indices), device=self._device)
        alphabet, alphabet_segments, char_ids = char_segments.find_unique(self._char_ids[char_indices])
        word_rows = self._learned_rows[word_indices].masked_fill(unk_mask, UNKNOWN_ROW)
        rows, row_segments, inverse_indices = word_segments.find_unique(word_rows)
        return [
            (alphabet, alphabet_segments),
            (char_ids, char_segments),
            (starts - char_segments.offsets[word_segments.batch_ids], word_segments),
            (lengths, word_segments),
            (self._pretrained_indices[word_indices].masked_fill(unk_mask, 0), word_segments),
            (rows, row_segments),
            (inverse_indices, word_segments),
        ]


def _compute_word_dropout_probabilities(spec: TrainingSpec) -> Array:
    """For each word of the training corpus, the probability that an occurrence is replaced by the unknown word."""
    word_features = spec.encoded.word_features
    counts = np.bincount(spec.encoded.train.tokens)
    row_counts = np.bincount(word_features.rows, counts)[word_features.rows]
    is_singleton = (counts == 1) & (word_features.pretrained_indices == 0) & (row_counts == 1)
    rare_probabilities = spec.settings.rare_dropout / (1 + (counts - 1) / _HALVING_COUNT)
    return np.maximum(rare_probabilities, _SINGLETON_DROPOUT * is_singleton).clip(min=spec.settings.word_dropout)
