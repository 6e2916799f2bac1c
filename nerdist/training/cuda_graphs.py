"""Replays the training step from CUDA graphs, as launching its small kernels costs more than running them.

A batch is padded with zeros to one of a few capacities, each of which has a graph. Zeros are harmless padding: they
form empty sequences, and tokens and words that no sequence reads.
"""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from nerdist.kernels import report_fallback
from nerdist.model.features.indexed_corpus import Array, compute_offsets
from nerdist.training.data.batching import Batch, BatchBlock
from nerdist.training.data.spec import TrainingSpec

_CHARACTERS_PER_TOKEN = 4
_MIN_CAPACITY = 128
_MAX_GRAPH_CAPACITY = 16_384  # a larger batch keeps the GPU busy without a graph
# Capturing changes the state of torch's CUDA random generator, which the runs in one process share.
_CAPTURE_LOCK = threading.Lock()


class PaddedBatch(NamedTuple):
    """A batch's fields in one buffer, each padded to its size at `capacity` tokens."""

    buffer: Tensor
    capacity: int
    token_count: int


def compute_capacities(token_counts: Array, character_counts: Array) -> Array:
    """The smallest of 128, 192, 256, 384 and so on that holds each batch."""
    required = np.maximum(token_counts, -(-character_counts // _CHARACTERS_PER_TOKEN)).clip(min=_MIN_CAPACITY)
    power_of_two = 1 << np.ceil(np.log2(required)).astype(np.int64)
    return np.where(required <= power_of_two * 3 // 4, power_of_two * 3 // 4, power_of_two)


@dataclass(frozen=True, kw_only=True)
class BatchPadder:
    """Converts batches to and from padded buffers."""

    batch_size: int
    tag_column_count: int
    alphabet_size: int

    @classmethod
    def from_spec(cls, spec: TrainingSpec) -> Self:
        return cls(
            batch_size=spec.settings.batch_size,
            tag_column_count=spec.train_tags.shape[1],
            alphabet_size=1 + len(spec.encoded.vocabulary.characters),
        )

    def get_field_sizes(self, capacities: Array) -> Array:
        """[..., fields], in the order of `Batch.get_tensors`. A batch has no more words or rows than tokens."""
        character_counts = _CHARACTERS_PER_TOKEN * capacities
        word_sizes = [np.minimum(character_counts, self.alphabet_size), character_counts, *[capacities] * 5]
        sentence_counts = np.minimum(capacities, self.batch_size)
        tag_counts = self.tag_column_count * capacities
        sentence_sizes = [capacities, tag_counts, capacities, sentence_counts, sentence_counts]
        return np.stack(word_sizes + sentence_sizes, -1)

    def pad(self, block: BatchBlock) -> Iterator[PaddedBatch]:
        actual_sizes = block.get_field_sizes()
        token_counts = actual_sizes.sentences.tokens.numpy()
        capacities = compute_capacities(token_counts, actual_sizes.words.char_ids.numpy())
        field_sizes = self.get_field_sizes(capacities)
        buffer = block.fields[0][0].new_zeros(int(field_sizes.sum()))
        field_starts = torch.from_numpy(compute_offsets(field_sizes.ravel())).to(buffer.device).view(field_sizes.shape)
        for (values, segments), starts in zip(block.fields, field_starts.T, strict=True):
            buffer.index_copy_(0, starts[segments.batch_ids] + segments.get_local_indices(), values)
        return map(PaddedBatch, buffer.split(field_sizes.sum(1).tolist()), capacities.tolist(), token_counts.tolist())

    def unpack(self, batch: PaddedBatch) -> Batch:
        """Views of the batch's buffer."""
        return Batch.from_tensors(batch.buffer.split(self.get_field_sizes(np.array(batch.capacity)).tolist()))


class CudaGraphStep:
    """Runs a training step on padded batches. The first batch of each capacity captures a graph for later ones."""

    def __init__(self, step: Callable[[Batch], None], padder: BatchPadder) -> None:
        self.padder = padder
        self.graphs: dict[int, tuple[torch.cuda.CUDAGraph, Tensor]] = {}
        self.is_capture_enabled = True
        self._step = step
        self._stream = torch.cuda.current_stream()
        if self._stream == torch.cuda.default_stream():  # which cannot capture
            self._stream = torch.cuda.Stream()
        # The graphs can share memory, because nothing that one allocates is read after it has run.
        self._memory_pool = torch.cuda.graph_pool_handle()

    def __call__(self, batch: PaddedBatch) -> None:
        if batch.capacity in self.graphs:
            graph, input_buffer = self.graphs[batch.capacity]
            input_buffer.copy_(batch.buffer)
            graph.replay()
        elif batch.capacity > _MAX_GRAPH_CAPACITY or not self.is_capture_enabled:
            self._step(self.padder.unpack(batch))
        else:
            self._run_and_capture(batch._replace(buffer=batch.buffer.clone()))

    def _run_and_capture(self, padded_batch: PaddedBatch) -> None:
        """The ordinary run is this batch's step, and compiles the kernels. Capturing computes nothing."""
        batch = self.padder.unpack(padded_batch)
        self._stream.wait_stream(torch.cuda.current_stream())
        with _CAPTURE_LOCK, torch.cuda.stream(self._stream), torch.autograd.set_multithreading_enabled(False):
            self._step(batch)
            try:
                self.graphs[padded_batch.capacity] = self._capture(batch), padded_batch.buffer
            except RuntimeError as error:
                self.is_capture_enabled = False
                message = f"CUDA graphs do not work on this GPU ({error}). Training without them, which is slower."
                report_fallback(message)
        torch.cuda.current_stream().wait_stream(self._stream)

    def _capture(self, batch: Batch) -> torch.cuda.CUDAGraph:
        """Avoids `torch.cuda.graph`, which synchronizes the whole device, and so would stall other runs."""
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(self._memory_pool, capture_error_mode="thread_local")
        try:
            self._step(batch)
        finally:
            graph.capture_end()
        return graph
