"""The interface through which jobs, tracking and merging use a part of a nested model."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np

from nerdist.corpus import Sentence, TokenizerRules
from nerdist.model.features.indexed_corpus import Array, IndexedCorpus
from nerdist.model.features.tag_set import SpansBySentence
from nerdist.model.features.vector_table import hash_strings
from nerdist.nesting import Group, Groups, LabelLevel, SpanMerger

if TYPE_CHECKING:
    from nerdist.model.shared_weights import SharedWeights

WEIGHTS_FILE = "weights.safetensors"
# Unrelated corpora have some sentences in common, such as datelines, so a small overlap does not count as leakage.
_MAX_OVERLAP_FRACTION = 0.1


def hash_sentences(sentences: Sequence[Sentence]) -> Array:
    """Returns a 64-bit hash of each sentence's tokens."""
    return hash_strings("\n".join(sentence.tokens) for sentence in sentences)


@dataclass(frozen=True)
class TrainingMetadata:
    """What a part stores about its training."""

    settings: dict[str, Any]
    merger: SpanMerger  # the overlaps that its training data allows
    train_sentence_hashes: Array  # of every sentence that its weights were trained on
    tokenizer_rules: TokenizerRules

    def was_trained_on(self, sentences: Sequence[Sentence]) -> bool:
        """Whether the training data contains enough of `sentences` to inflate a score on them."""
        annotated_sentences = [sentence for sentence in sentences if sentence.entities]
        token_counts = np.array([len(sentence.tokens) for sentence in annotated_sentences])
        is_in_training_data = np.isin(hash_sentences(annotated_sentences), self.train_sentence_hashes)
        return bool(token_counts[is_in_training_data].sum() > _MAX_OVERLAP_FRACTION * token_counts.sum())


class Part(Protocol):
    """A trained tagger for one or more groups of labels."""

    @property
    def groups(self) -> Groups: ...

    @property
    def metadata(self) -> TrainingMetadata: ...

    @property
    def input_groups(self) -> Groups:
        """The groups of other parts whose predicted spans it needs."""

    @property
    def shared_weights(self) -> list[SharedWeights]:
        """The pretrained weights that it reads. A model stores each once, for all its parts."""

    @property
    def requirements(self) -> list[str]:
        """The packages that it needs from nerdist's extras."""

    @property
    def chunk_token_count(self) -> int:
        """The number of tokens to pass to `predict` at a time."""

    def with_device(self, device: str) -> Self:
        """Returns this part on `device`: "auto", "cpu" or "cuda". The hardware is first used by `predict`."""

    def predict(
        self, corpus: IndexedCorpus, input_spans: Mapping[Group, SpansBySentence], min_score: float = 0
    ) -> list[SpansBySentence]:
        """Returns each group's scored spans, in reading order. `input_spans` has the spans of `input_groups`.

        A positive `min_score` replaces the part's own decoding by all spans with that score or more, which may overlap.
        """

    def compute_digest(self) -> str:
        """Returns a digest of its weights."""

    def save(self, directory: Path) -> dict[str, Any]:
        """Writes its weights, and returns its entries of part.json: `kind`, and what the loader of that kind needs."""


class _LoadableWeights(Protocol):
    @classmethod
    def load(cls, path: Path, fingerprint: str) -> Self: ...


class SharedWeightsLoader:
    """Loads each file of shared weights once. `locate_file` returns the local path for a file name."""

    def __init__(self, locate_file: Callable[[str], Path]) -> None:
        self._locate_file = locate_file
        self._loaded_weights: dict[str, Any] = {}

    def load[Weights: _LoadableWeights](self, weights_class: type[Weights], fingerprint: str) -> Weights:
        """Returns the weights with this `fingerprint`, the same object on every call."""
        from nerdist.model.shared_weights import get_weights_file_name  # imports torch, which an exported wheel lacks

        if not fingerprint.isalnum():
            raise ValueError(f"invalid fingerprint {fingerprint!r}")
        if fingerprint not in self._loaded_weights:
            path = self._locate_file(get_weights_file_name(fingerprint))
            self._loaded_weights[fingerprint] = weights_class.load(path, fingerprint)
        return self._loaded_weights[fingerprint]


def parse_stored_groups(stored_groups: Iterable[Any]) -> Groups:
    """Returns the groups of part.json, in which a group is a list of [label, level] pairs."""
    groups = []
    for members in stored_groups:
        groups.append(Group(tuple(LabelLevel(*member) for member in members)))
    return tuple(groups)


def format_part_name(groups: Sequence[Group]) -> str:
    """Returns the name of the part that predicts `groups`."""
    return " ".join(group.name for group in groups)
