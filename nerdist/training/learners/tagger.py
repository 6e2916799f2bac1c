"""The learner of a BiLSTM-CRF tagger."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import torch

from nerdist.kernels import Kernels
from nerdist.model import format_part_name
from nerdist.model.tagger.network import BiLstmCrf
from nerdist.model.tagger.predictor import EmissionBatch
from nerdist.scoring import compute_scores
from nerdist.training.cuda_graphs import BatchPadder, CudaGraphStep, PaddedBatch
from nerdist.training.data.batching import Batch, BatchLoader
from nerdist.training.data.spec import TrainingSpec
from nerdist.training.learners.crf_loss import compute_crf_loss
from nerdist.training.learners.neural import NeuralLearner
from nerdist.training.learners.protocol import DevMetrics, LossCheck, Weights
from nerdist.training.learners.tagger_step import TrainStep
from nerdist.training.optimizer import SparseEmbeddingOptimizer

# The mean and scale of frozen embeddings are estimated from at most this many tokens.
_NORMALIZATION_SAMPLE_SIZE = 8192


class TaggerLearner(NeuralLearner[SparseEmbeddingOptimizer]):
    """Trains one part's network. On a GPU, it replays the step from CUDA graphs if the network permits."""

    def __init__(self, spec: TrainingSpec, kernels: Kernels) -> None:
        network = _create_initial_network(spec)
        self.spec = spec
        self.name = format_part_name(spec.groups)
        self.uniform_loss = sum(map(math.log, network.tag_counts))
        self.batch_loader = BatchLoader(spec, kernels.device)
        self.step = TrainStep(network, spec, kernels)
        self.loss_sum = self.step.loss_sum
        super().__init__(self.step.optimizer)

        self.graphed_step: CudaGraphStep | None = None
        has_static_shapes = network.context is None and not spec.settings.layered
        if has_static_shapes and kernels.capturable and kernels.device.type == "cuda":
            self.graphed_step = CudaGraphStep(self.step, BatchPadder.from_spec(spec))

    def create_batches(self, epoch_number: int, rng: np.random.Generator) -> tuple[int, Iterator[Batch | PaddedBatch]]:
        batch_count = self.batch_loader.count_batches(epoch_number)
        if self.graphed_step is None:
            return batch_count, self.batch_loader.iter_shuffled(rng, epoch_number)
        padded_blocks = map(self.graphed_step.padder.pad, self.batch_loader.iter_blocks(rng, epoch_number))
        return batch_count, chain.from_iterable(padded_blocks)

    def train_step(self, batch: Any) -> int:
        """Takes a `PaddedBatch` if there is a `graphed_step`, and a `Batch` otherwise."""
        if self.graphed_step is None:
            self.step(batch)
            return len(batch.sentences.tokens)
        self.graphed_step(batch)
        return batch.token_count

    def finish_epoch(self) -> None:
        self.optimizer.apply_pending_updates()

    def evaluate(self, weights: Weights, check_loss: LossCheck) -> DevMetrics:
        """Computes the loss and the predictions from one forward pass."""
        spec = self.spec
        tagger = replace(spec.create_tagger(weights), kernels=self.kernels)
        transitions = tagger.predictor.transitions
        gold_tags = torch.from_numpy(spec.dev_tags.astype(np.int64)).to(self.kernels.device)
        losses_by_offset: dict[int, float] = {}

        def record_loss(chunk_offset: int, batch: EmissionBatch) -> None:
            batch_tags = gold_tags[chunk_offset:][batch.token_slice]
            loss_sum = compute_crf_loss(batch.scores, transitions, batch_tags, batch.ragged, self.kernels)
            loss = loss_sum.item() / len(gold_tags)
            check_loss(loss)
            losses_by_offset[chunk_offset + batch.token_slice.start] = loss

        dev = spec.encoded.dev
        if spec.encoded.transformer:
            # A shared cache would accumulate the fine-tuned transformer's embeddings of every epoch.
            dev = dev.with_empty_cache()
        spans_by_group = tagger.predict_spans(dev, spec.dev_tag_features, record_loss)
        loss = math.fsum(losses_by_offset.values())
        if not any(spec.dev_gold):
            return DevMetrics(loss)
        predicted = map(spec.metadata.merger.merge_spans, zip(*spans_by_group))
        return DevMetrics(loss, compute_scores(spec.dev_gold, predicted).f1)


def _create_initial_network(spec: TrainingSpec) -> BiLstmCrf:
    """Returns a network with random weights, overwritten by `spec.initial_weights` where there are any."""
    network = spec.create_network()
    embedders = spec.encoded.train_embeddings
    if embedders and network.context:
        token_count = len(embedders[0].rows)
        token_indices = np.arange(0, token_count, math.ceil(token_count / _NORMALIZATION_SAMPLE_SIZE))
        sample = torch.cat([embedder.get_rows(token_indices) for embedder in embedders], 1)
        network.context.fit_normalization(sample.float())
    weights = network.state_dict()
    for name, initial_weight in spec.initial_weights.items():
        weights[name][: len(initial_weight)] = initial_weight  # the rows of new words and characters come last
    return network
