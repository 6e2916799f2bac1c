"""The learner of the search-based baseline. An epoch is one pass of Vowpal Wabbit's learning to search."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nerdist.config import Settings
from nerdist.corpus import Sentence, Span
from nerdist.kernels import Kernels
from nerdist.model import IndexedCorpus, TrainingMetadata, VowpalWabbitTagger, format_part_name
from nerdist.model.features.indexed_corpus import Array, split_by_budget
from nerdist.model.shared_weights import bytes_to_tensor
from nerdist.model.vowpal_wabbit.features import NEIGHBOR_FEATURES, FeatureExtractor
from nerdist.model.vowpal_wabbit.part import MODEL_KEY, create_action_codec
from nerdist.model.vowpal_wabbit.runner import run_vowpal_wabbit
from nerdist.nesting import Groups
from nerdist.scoring import compute_scores
from nerdist.training.data.spec import PretrainedResources
from nerdist.training.learners.protocol import DevMetrics, LossCheck, Weights

_BATCH_TOKEN_COUNT = 200_000  # large, because Vowpal Wabbit loads and saves its model for each batch
_HASH_BIT_COUNT = 24
# The fraction of sentences that lose their lemmas and other token features in an epoch, so that the model can also
# tag text without them.
_TOKEN_FEATURE_DROPOUT = 0.25


@dataclass(frozen=True, eq=False)
class VowpalWabbitCorpus:
    """The train and dev sentences. They are sent to a worker whole, so it maps no `files`."""

    train: IndexedCorpus
    dev: IndexedCorpus

    files = ()


@dataclass(frozen=True, kw_only=True)
class VowpalWabbitSpec:
    """Everything that a worker needs to train one group's Vowpal Wabbit model."""

    settings: Settings
    groups: Groups
    encoded: VowpalWabbitCorpus
    feature_extractor: FeatureExtractor
    dev_gold: list[list[Span]]
    metadata: TrainingMetadata

    def create_tagger(self, weights: Weights, resources: PretrainedResources | None = None) -> VowpalWabbitTagger:
        """Returns the tagger with `weights`. It needs no `resources`, as `feature_extractor` has the word lists."""
        return VowpalWabbitTagger(
            groups=self.groups, feature_extractor=self.feature_extractor, weights=weights, metadata=self.metadata
        )


class VowpalWabbitBatch(NamedTuple):
    sentence_indices: Array
    drop_token_features: Array  # a Boolean for each sentence


class VowpalWabbitLearner:
    """Trains a Vowpal Wabbit model, whose bytes include its optimizer state. The loss is the token error rate."""

    def __init__(self, spec: VowpalWabbitSpec) -> None:
        self.spec = spec
        self.name = format_part_name(spec.groups)
        self.kernels = Kernels()
        self.loss_sum = torch.zeros(())
        self.uniform_loss = 1.0
        self.step_count = 0  # in batches of `batch_size` sentences, which is the unit of `patience_steps`
        self._group = spec.groups[0]
        self._codec = create_action_codec(self._group)
        self._lr = 0.0
        self._model: bytes | None = None

    def create_batches(self, epoch_number: int, rng: np.random.Generator) -> tuple[int, Iterator[VowpalWabbitBatch]]:
        lengths = self.spec.encoded.train.lengths
        order = rng.permutation(len(lengths))
        drop_token_features = rng.random(len(lengths)) < _TOKEN_FEATURE_DROPOUT
        slices = split_by_budget(lengths[order], _BATCH_TOKEN_COUNT)
        return len(slices), (VowpalWabbitBatch(order[indices], drop_token_features[indices]) for indices in slices)

    def set_lr(self, lr: float) -> None:
        self._lr = float(lr)

    def train_step(self, batch: VowpalWabbitBatch) -> int:
        sentences = self.spec.encoded.train.sentences
        corpus = IndexedCorpus.from_sentences([sentences[index] for index in batch.sentence_indices.tolist()])
        examples = self._iter_examples(corpus, batch.drop_token_features)
        result = run_vowpal_wabbit(self._model, examples, self._build_options(), output_option="-f")
        self._model = result.output
        self.loss_sum += result.loss_sum
        self.step_count += math.ceil(len(corpus.lengths) / self.spec.settings.batch_size)
        return len(corpus.tokens)

    def finish_epoch(self) -> None:
        """Does nothing, as no update is deferred."""

    def get_inference_weights(self) -> Weights:
        return {MODEL_KEY: bytes_to_tensor(self._model or b"")}

    def evaluate(self, weights: Weights, check_loss: LossCheck) -> DevMetrics:
        spec = self.spec
        dev = spec.encoded.dev
        (predicted,) = spec.create_tagger(weights).predict(dev)
        gold_actions = np.concatenate([self._encode_gold_actions(sentence) for sentence in dev.sentences])
        predicted_actions = np.concatenate(
            [self._codec.encode_spans(spans, length) for spans, length in zip(predicted, dev.lengths)]
        )
        error_rate = float((gold_actions != predicted_actions).mean())
        if not any(spec.dev_gold):
            return DevMetrics(error_rate)
        return DevMetrics(error_rate, compute_scores(spec.dev_gold, predicted).f1)

    def state_dict(self) -> Weights:
        return self.get_inference_weights() | {"steps": torch.tensor(self.step_count)}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._model = state[MODEL_KEY].numpy().tobytes()
        self.step_count = int(state["steps"])

    def _encode_gold_actions(self, sentence: Sentence) -> list[int]:
        spans = self._group.select_flat_spans(sentence.entities)
        return self._codec.encode_spans(spans, len(sentence.tokens))

    def _iter_examples(self, corpus: IndexedCorpus, drop_token_features: Array) -> Iterator[list[str]]:
        """Yields each sentence's feature lines, each preceded by its token's gold action."""
        lines_by_sentence = self.spec.feature_extractor.iter_feature_lines(corpus, drop_token_features)
        for sentence, lines in zip(corpus.sentences, lines_by_sentence):
            yield [f"{action} {line}" for action, line in zip(self._encode_gold_actions(sentence), lines)]

    def _build_options(self) -> list[str]:
        options = f"--learning_rate {self._lr} --search_rollout none --search_rollin learn --holdout_off"
        if self._model is None:  # afterwards, the model's header has these options
            action_count = 1 + 2 * len(self._group.labels)
            options += (
                f" --search {action_count} --search_task sequence"
                f" --bit_precision {_HASH_BIT_COUNT}"
                f" --search_history_length {self.spec.settings.history}"
                f" --search_neighbor_features {NEIGHBOR_FEATURES}"
            )
        return options.split()
