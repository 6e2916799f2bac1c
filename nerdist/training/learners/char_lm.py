"""The learner of a character language model, for one direction."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn

from nerdist.config import PretrainingConfig
from nerdist.kernels import Kernels
from nerdist.model.embeddings.char_lm.weights import CharLmWeights
from nerdist.model.features.indexed_corpus import Array
from nerdist.model.features.vocabulary import Vocabulary
from nerdist.model.tagger.layers import Linear
from nerdist.training.data.mapped_array import MappedArray
from nerdist.training.learners.neural import NeuralLearner
from nerdist.training.learners.protocol import DevMetrics, LossCheck, Weights
from nerdist.training.optimizer import Optimizer

_MAX_BYTES_PER_CHARACTER = 4
_STRIDE_FRACTION = 0.618  # the inverse of the golden ratio, which spreads consecutive samples evenly
_BYTE_SHIFT_PER_PASS = 101  # so that each pass has other sequence boundaries
_BOS = "\n"


@dataclass(frozen=True, kw_only=True, eq=False)
class PretrainingCorpus:
    """Unlabelled text, in which every line ends with a line break."""

    train: MappedArray | Array  # UTF-8 bytes
    train_character_count: int
    dev: str
    alphabet: str

    @property
    def files(self) -> list[MappedArray]:
        """The files that a worker must be able to map."""
        return [self.train] if isinstance(self.train, MappedArray) else []


@dataclass(frozen=True, kw_only=True)
class CharLmSpec:
    """Everything that a worker needs to train one direction."""

    settings: PretrainingConfig
    forward: bool
    encoded: PretrainingCorpus

    @property
    def name(self) -> str:
        return "forward" if self.forward else "backward"

    def create_weights(self, weights: Weights) -> CharLmWeights:
        """Converts trained `weights` to the embedder's layout, which has no decoder."""
        lstm_weights = {f"{name}.0": weights[name] for name in ("entry", "bias", "recurrent")}
        return CharLmWeights(self.encoded.alphabet, _BOS, {"table": weights["table"], **lstm_weights})


class CharLmNetwork(nn.Module):
    """A character embedding, one LSTM layer and a softmax decoder. The attribute names are checkpoint keys."""

    def __init__(self, *, character_count: int, char_width: int, hidden_width: int) -> None:
        super().__init__()
        input_bound = char_width**-0.5
        hidden_bound = hidden_width**-0.5
        self.table = nn.Parameter(torch.randn(character_count, char_width))
        self.entry = nn.Parameter(torch.empty(char_width, 4 * hidden_width).uniform_(-input_bound, input_bound))
        self.bias = nn.Parameter(torch.zeros(4 * hidden_width))
        self.recurrent = nn.Parameter(torch.empty(hidden_width, 4 * hidden_width).uniform_(-hidden_bound, hidden_bound))
        self.decoder = Linear(in_width=hidden_width, out_width=character_count)

    def forward(self, char_ids: Tensor, kernels: Kernels, dropout: float = 0) -> Tensor:
        """[sequences, length] -> the summed loss of predicting each character but the first of its sequence"""
        states = kernels.unidirectional_lstm(self.table, self.bias, self.recurrent, char_ids[:, :-1], self.entry)
        states = states.flatten(0, 1)
        if dropout:
            states = states * kernels.create_dropout_mask(states.shape, dropout)
        logits = self.decoder(states, kernels)
        return nn.functional.cross_entropy(logits, char_ids[:, 1:].flatten(), reduction="sum")


class _SequenceSampler:
    """Reads each sequence of the training text once per pass, in a scattered order that needs no permutation array."""

    def __init__(self, spec: CharLmSpec, vocabulary: Vocabulary) -> None:
        self._text_bytes = spec.encoded.train
        self._vocabulary = vocabulary
        self._seed = spec.settings.seed
        self._sequence_length = spec.settings.sequence
        self._sequence_count = max(1, spec.encoded.train_character_count // self._sequence_length)
        self._byte_offsets = np.arange(_MAX_BYTES_PER_CHARACTER * (self._sequence_length + 2))
        # A stride that is coprime to the sequence count visits every sequence before it repeats one.
        self._stride = int(_STRIDE_FRACTION * self._sequence_count)
        while math.gcd(self._stride, self._sequence_count) != 1:
            self._stride += 1

    def read_sequence(self, sample_index: int) -> Array:
        """Returns the character ids, [sequence length + 1], of the sample with this index since training started."""
        byte_count = len(self._text_bytes)
        pass_index = sample_index // self._sequence_count
        sequence_index = (sample_index + self._seed) * self._stride % self._sequence_count
        start = sequence_index * byte_count // self._sequence_count + pass_index * _BYTE_SHIFT_PER_PASS
        content = self._text_bytes[(start + self._byte_offsets) % byte_count].tobytes()
        text = content.decode(errors="ignore")  # either end can be inside a character
        return self._vocabulary.get_char_ids(text[: self._sequence_length + 1])


class CharLmLearner(NeuralLearner[Optimizer]):
    """Trains a character language model. Each sequence starts from a zero state, as an embedded sentence does."""

    def __init__(self, spec: CharLmSpec, kernels: Kernels) -> None:
        self.spec = spec
        self.name = f"the {spec.name} model"
        self.vocabulary = Vocabulary(characters=spec.encoded.alphabet)
        self.network = self._create_network(kernels.device)
        self.loss_sum = torch.zeros((), dtype=torch.float64, device=kernels.device)
        self.uniform_loss = math.log(len(self.network.table))
        self._sampler = _SequenceSampler(spec, self.vocabulary)
        super().__init__(Optimizer(self.network, spec.settings, kernels))

    def create_batches(self, epoch_number: int, rng: np.random.Generator) -> tuple[int, Iterator[Tensor]]:
        batch_count = self.spec.settings.epoch_steps
        step_indices = range((epoch_number - 1) * batch_count, epoch_number * batch_count)
        return batch_count, map(self._read_batch, step_indices)

    def train_step(self, batch: Tensor) -> int:
        loss = self.network(batch, self.kernels, self.spec.settings.dropout)
        target_count = batch[:, 1:].numel()
        self.optimizer.step(torch.autograd.grad(loss / target_count, self.optimizer.parameters))
        self.loss_sum += loss.detach()
        return target_count

    def finish_epoch(self) -> None:
        """Does nothing, as no update is deferred."""

    @torch.no_grad()
    def evaluate(self, weights: Weights, check_loss: LossCheck) -> DevMetrics:
        settings = self.spec.settings
        network = self._create_network(self.kernels.device)
        network.load_state_dict(weights)
        char_ids = self.vocabulary.get_char_ids(_BOS + self.spec.encoded.dev)
        length = min(settings.sequence, len(char_ids) - 1)
        sequences = self._to_batch(sliding_window_view(char_ids, length + 1)[::length].copy())
        loss_sum = sum(network(batch, self.kernels).item() for batch in sequences.split(settings.batch_size))
        return DevMetrics(loss_sum / (len(sequences) * length))

    def _create_network(self, device: torch.device) -> CharLmNetwork:
        network = CharLmNetwork(
            character_count=1 + len(self.vocabulary.characters),
            char_width=self.spec.settings.char_width,
            hidden_width=self.spec.settings.hidden,
        )
        return network.to(device)

    def _read_batch(self, step_index: int) -> Tensor:
        batch_size = self.spec.settings.batch_size
        sample_indices = range(step_index * batch_size, (step_index + 1) * batch_size)
        return self._to_batch(np.stack([self._sampler.read_sequence(index) for index in sample_indices]))

    def _to_batch(self, char_ids: Array) -> Tensor:
        """Copies [sequences, length] to the device, reversing each sequence for the backward model."""
        batch = torch.from_numpy(char_ids).to(self.kernels.device)
        return batch if self.spec.forward else batch.flip(1)
