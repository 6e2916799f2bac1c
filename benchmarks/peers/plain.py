"""The `aligned` network in idiomatic PyTorch, on nn.LSTM and pytorch-crf."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pack_sequence, pad_packed_sequence, pad_sequence
from torchcrf import CRF

from benchmarks.harness import Metrics, dispatch, read_sentences
from benchmarks.peers.timing import (
    CHAR_WIDTH,
    DEVICE,
    STEP_COUNT,
    WIDTH,
    get_labels,
    get_words,
    measure_peer_throughput,
)
from nerdist.corpus import Sentence
from nerdist.model.features.tag_set import TagSet

_GATE_WIDTH = 128


class Inputs(NamedTuple):
    """A batch of sentences. Words are spelled in UTF-8 bytes."""

    word_ids: Tensor  # [tokens]
    char_ids: Tensor  # [longest word, tokens]
    word_lengths: Any
    sentence_lengths: list[int]
    mask: Tensor  # [longest sentence, sentences]


def _apply_highways(layers: nn.ModuleList, directions: Any) -> list[Tensor]:
    """Passes each direction's states through its own highway layer."""
    outputs = []
    for layer, states in zip(layers, directions):
        transform, gate = layer(states).chunk(2, -1)
        outputs.append(torch.lerp(states, transform.relu(), gate.sigmoid()))
    return outputs


class AlignmentGate(nn.Module):
    """Concatenates two representations, weighted by a learned scalar gate."""

    def __init__(self, total_width: int) -> None:
        super().__init__()
        self.gate = nn.Sequential(nn.Linear(total_width, _GATE_WIDTH), nn.Tanh(), nn.Linear(_GATE_WIDTH, 1))

    def forward(self, left: Tensor, right: Tensor) -> Tensor:
        gate = self.gate(torch.cat([left, right], -1)).sigmoid()
        return torch.cat([left * gate, right * (1 - gate)], -1)


class Tagger(nn.Module):
    """A character BiLSTM, a word BiLSTM and a CRF, with highways and alignment gates."""

    def __init__(self, *, word_count: int, tag_count: int, width: int) -> None:
        super().__init__()
        self.word_table = nn.Embedding(word_count, width)
        self.char_table = nn.Embedding(256, CHAR_WIDTH)
        self.char_lstm = nn.LSTM(CHAR_WIDTH, width, bidirectional=True)
        self.word_lstm = nn.LSTM(3 * width, width, bidirectional=True)
        self.char_highways = nn.ModuleList(nn.Linear(width, 2 * width) for _ in range(2))
        self.word_highways = nn.ModuleList(nn.Linear(width, 2 * width) for _ in range(2))
        self.char_gate = AlignmentGate(2 * width)
        self.word_gate = AlignmentGate(3 * width)
        self.dropout = nn.Dropout(0.5)
        self.emission_projection = nn.Linear(2 * width, tag_count)
        self.crf = CRF(tag_count)

    def forward(self, inputs: Inputs) -> Tensor:
        """Returns the emissions, [longest sentence, sentences, tags]."""
        packed_chars = pack_padded_sequence(self.char_table(inputs.char_ids), inputs.word_lengths, enforce_sorted=False)
        _, (final_char_states, _) = self.char_lstm(packed_chars)
        char_features = self.char_gate(*_apply_highways(self.char_highways, final_char_states))
        embeddings = self.dropout(self.word_gate(self.word_table(inputs.word_ids), char_features))
        packed_states, _ = self.word_lstm(
            pack_sequence(embeddings.split(inputs.sentence_lengths), enforce_sorted=False)
        )
        states, _ = pad_packed_sequence(packed_states)
        features = torch.cat(_apply_highways(self.word_highways, states.chunk(2, -1)), -1)
        return self.emission_projection(self.dropout(features))


def _encode_sentences(sentences: list[Sentence], word_ids: dict[str, int]) -> Inputs:
    words = [word for sentence in sentences for word in sentence.tokens]
    lengths = [len(sentence.tokens) for sentence in sentences]
    char_ids = [torch.tensor([*word.encode()]) for word in words]
    return Inputs(
        word_ids=torch.tensor([word_ids[word] for word in words]).to(DEVICE),
        char_ids=pad_sequence(char_ids).to(DEVICE),
        word_lengths=[len(ids) for ids in char_ids],
        sentence_lengths=lengths,
        mask=(torch.arange(max(lengths))[:, None] < torch.tensor(lengths)).to(DEVICE),
    )


def measure_throughput(train_path: str, test_path: str, *, width: int = WIDTH, step_count: int = STEP_COUNT) -> Metrics:
    train = read_sentences(train_path)
    test = read_sentences(test_path)
    word_ids = {word: index for index, word in enumerate(get_words(train + test))}
    tag_set = TagSet(get_labels(train))
    model = Tagger(word_count=len(word_ids), tag_count=len(tag_set), width=width).to(DEVICE)

    def collate(sentences: list[Sentence]) -> tuple[Inputs, Tensor]:
        inputs = _encode_sentences(sentences, word_ids)
        tags = tag_set.encode_spans([sentence.entities for sentence in sentences], np.array(inputs.sentence_lengths))
        return inputs, pad_sequence(torch.from_numpy(tags).long().split(inputs.sentence_lengths)).to(DEVICE)

    def compute_loss(batch: tuple[Inputs, Tensor]) -> Tensor:
        inputs, tags = batch
        return -model.crf(model(inputs), tags, inputs.mask, reduction="mean")

    def predict(batch_size: int) -> None:
        sorted_sentences = sorted(test, key=lambda sentence: len(sentence.tokens))
        for start in range(0, len(test), batch_size):
            inputs = _encode_sentences(sorted_sentences[start : start + batch_size], word_ids)
            model.crf.decode(model(inputs), inputs.mask)

    return measure_peer_throughput(
        model,
        train=train,
        test=test,
        step_count=step_count,
        collate=collate,
        compute_loss=compute_loss,
        predict=predict,
    )


if __name__ == "__main__":
    dispatch(measure_throughput)
