"""The configuration, data and result rows that all checks share."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch

from benchmarks.harness import read_sentences
from nerdist.config import load_settings
from nerdist.corpus import Sentence
from nerdist.nesting import plan_groups
from nerdist.training import TrainingData, TrainingSpec

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
REDUCED_WIDTH = 16
_REDUCED_SENTENCE_COUNT = 32

_read_sentences_once = cache(read_sentences)


class Row(NamedTuple):
    """One line of the final table. `is_met` is None for a figure without a target."""

    check: str
    result: str
    target: str = ""
    is_met: bool | None = None


@dataclass(frozen=True)
class CheckConfig:
    """The options of a check. A reduced one has a small network, few sentences and few repetitions, for a CPU."""

    corpora_directory: Path
    is_reduced: bool

    @property
    def size_overrides(self) -> dict[str, Any]:
        """The settings that shrink the network of a reduced check."""
        return dict.fromkeys(["word_width", "word_hidden", "char_hidden"], REDUCED_WIDTH) if self.is_reduced else {}

    def read_sentences(self, name: str) -> list[Sentence]:
        sentences = _read_sentences_once(self.corpora_directory / name)
        return sentences[:_REDUCED_SENTENCE_COUNT] if self.is_reduced else sentences

    def read_conll(self) -> TrainingData:
        return TrainingData(self.read_sentences("conll2003/eng.train"), self.read_sentences("conll2003/eng.testa"))

    def create_spec(self, data: TrainingData, recipe: str | None = None, **overrides: Any) -> TrainingSpec:
        settings = load_settings(recipe, self.size_overrides | overrides)
        return data.create_spec(settings, tuple(plan_groups(data.train, settings)), None)
