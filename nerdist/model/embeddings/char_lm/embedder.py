"""Contextual string embeddings: the states of two character language models at the boundaries of each token."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors import SafetensorError
from torch import Tensor

from nerdist.errors import NerdistError
from nerdist.kernels import Kernels
from nerdist.model.batches import encode_characters
from nerdist.model.embeddings.char_lm.encoder import CharLmEncoder
from nerdist.model.embeddings.char_lm.flair_files import read_flair_file
from nerdist.model.embeddings.char_lm.weights import CharLmWeights
from nerdist.model.features.indexed_corpus import IndexedCorpus, compute_offsets, expand_ranges, split_by_budget
from nerdist.model.shared_weights import PretrainedModel

CHAR_LM_FILE = "language-model.safetensors"
FORMAT_VERSION = 1
_DIRECTIONS = ("forward", "backward")
# The size of a batch, in characters times hidden units.
_CPU_BATCH_STATE_COUNT = 1 << 23
_GPU_BATCH_STATE_COUNT = 1 << 27
_MAX_SEQUENCE_TOKEN_COUNT = 1000  # a longer sentence is split into independent sequences


class CharLmEmbedder(PretrainedModel):
    """A forward and a backward character language model, stored as one file."""

    kind = "language_model"
    _encoder: CharLmEncoder | None = None

    @classmethod
    def from_directions(cls, forward: CharLmWeights, backward: CharLmWeights) -> Self:
        metadata: dict[str, object] = {"nerdist_format": FORMAT_VERSION}
        weights: dict[str, Tensor] = {}
        for direction, model in zip(_DIRECTIONS, (forward, backward)):
            metadata[direction] = [model.characters, model.bos]
            weights |= {f"{direction}/{name}": weight for name, weight in model.weights.items()}
        return cls(metadata, weights)

    @property
    def width(self) -> int:
        return sum(self._get_direction(direction).output_width for direction in _DIRECTIONS)

    @torch.no_grad()
    def embed(self, corpus: IndexedCorpus, kernels: Kernels) -> Tensor:
        encoder = self._get_encoder(kernels)
        embeddings = torch.empty(len(corpus.tokens), self.width, device=kernels.device)
        if not len(embeddings):
            return embeddings
        char_ids, word_lengths = encoder.vocabulary.encode_words(corpus.words)
        token_starts = compute_offsets(word_lengths)[corpus.tokens]
        token_lengths = word_lengths[corpus.tokens]
        indices_in_sentence = expand_ranges(np.zeros_like(corpus.lengths), corpus.lengths)
        sequence_starts = np.flatnonzero(indices_in_sentence % _MAX_SEQUENCE_TOKEN_COUNT == 0)
        sequence_lengths = np.diff(sequence_starts, append=len(embeddings))
        character_counts = np.add.reduceat(token_lengths + 1, sequence_starts)

        # Sequences of similar length share a batch, so that each pass over the weights serves many of them.
        order = np.argsort(character_counts, kind="stable")
        state_count = _CPU_BATCH_STATE_COUNT if embeddings.is_cpu else _GPU_BATCH_STATE_COUNT
        for batch_slice in split_by_budget(character_counts[order], state_count // encoder.hidden_width):
            lengths = sequence_lengths[order[batch_slice]]
            token_indices = expand_ranges(sequence_starts[order[batch_slice]], lengths)
            sequences = encode_characters(
                char_ids, token_starts[token_indices], token_lengths[token_indices], lengths, encoder.boundary_ids
            )
            embeddings[torch.from_numpy(token_indices)] = encoder(sequences.to(kernels.device))
        return embeddings

    def _get_direction(self, direction: str) -> CharLmWeights:
        prefix = f"{direction}/"
        weights = {name.removeprefix(prefix): value for name, value in self.weights.items() if name.startswith(prefix)}
        characters, bos = self.metadata[direction]
        return CharLmWeights(characters, bos, weights)

    def _get_encoder(self, kernels: Kernels) -> CharLmEncoder:
        if self._encoder is None or self._encoder.kernels.name != kernels.name:
            forward, backward = map(self._get_direction, _DIRECTIONS)
            self._encoder = CharLmEncoder(forward, backward, kernels)
        return self._encoder


def read_char_lm(sources: Sequence[str]) -> CharLmEmbedder:
    """Reads the output directory of `nerdist pretrain`, or Flair's forward and backward files in either order."""
    paths = [Path(source) for source in sources]
    for path in paths:
        if not path.exists():
            raise NerdistError(f"language_model: {path} does not exist.")
    if len(paths) == 1 and (paths[0] / CHAR_LM_FILE).is_file():
        return _read_pretraining_output(paths[0])
    return _read_flair_files(paths)


def _read_pretraining_output(directory: Path) -> CharLmEmbedder:
    try:
        embedder = CharLmEmbedder.load(directory / CHAR_LM_FILE)
    except (SafetensorError, KeyError, ValueError) as error:
        raise NerdistError(f"{directory} is damaged or incomplete ({error}). Copy or train it again.") from None
    if embedder.metadata["nerdist_format"] > FORMAT_VERSION:
        raise NerdistError(f"{directory} was made by a later nerdist. Upgrade this one.")
    return embedder


def _read_flair_files(paths: Sequence[Path]) -> CharLmEmbedder:
    flair_models = [read_flair_file(path) for path in paths if path.is_file()]
    forward = [model.weights for model in flair_models if model.is_forward]
    backward = [model.weights for model in flair_models if not model.is_forward]
    if not forward or not backward:
        raise NerdistError(
            "language_model must be the output of nerdist pretrain, or a forward and a backward Flair file, "
            "as in [forward.pt, backward.pt]."
        )
    if forward[-1].layer_count != backward[-1].layer_count:
        raise NerdistError("language_model: the two files must have the same number of layers.")
    return CharLmEmbedder.from_directions(forward[-1], backward[-1])
