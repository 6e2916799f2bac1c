"""The search-based baseline as a part: one group's Vowpal Wabbit model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from nerdist.corpus import Span
from nerdist.corpus.schemes import BioCodec
from nerdist.model.features.indexed_corpus import CHUNK_TOKEN_COUNT, IndexedCorpus
from nerdist.model.part import WEIGHTS_FILE, SharedWeightsLoader, TrainingMetadata, parse_stored_groups
from nerdist.model.shared_weights import SharedWeights, hash_tensors
from nerdist.model.vowpal_wabbit.features import FeatureExtractor
from nerdist.model.vowpal_wabbit.runner import run_vowpal_wabbit
from nerdist.nesting import Group, Groups

MODEL_KEY = "model"


def create_action_codec(group: Group) -> BioCodec:
    """Returns the codec between the spans of `group` and Vowpal Wabbit's actions, which are numbered from 1."""
    return BioCodec(group.labels, outside_id=1)


@dataclass(frozen=True, kw_only=True)
class VowpalWabbitTagger:
    """Implements the `Part` protocol with a Vowpal Wabbit model."""

    groups: Groups
    feature_extractor: FeatureExtractor
    weights: dict[str, Tensor] = field(repr=False)  # the model's bytes, under `MODEL_KEY`
    metadata: TrainingMetadata

    kind = "search"
    input_groups: Groups = ()
    chunk_token_count = CHUNK_TOKEN_COUNT

    @property
    def shared_weights(self) -> list[SharedWeights]:
        return []

    @property
    def requirements(self) -> list[str]:
        return ["vowpalwabbit"]

    def with_device(self, device: str) -> Self:
        """Returns itself, as Vowpal Wabbit always runs on the CPU."""
        return self

    def predict(
        self, corpus: IndexedCorpus, input_spans: Mapping[Group, list[list[Span]]] | None = None, min_score: float = 0
    ) -> list[list[list[Span]]]:
        model = self.weights[MODEL_KEY].numpy().tobytes()
        result = run_vowpal_wabbit(model, self._get_examples(corpus), ["-t"], output_option="-p")
        output_lines = iter(result.output.splitlines())
        codec = create_action_codec(self.groups[0])
        spans_by_sentence = []
        for length in corpus.lengths:
            actions = next(output_lines).split() if length else []
            spans_by_sentence.append(codec.decode_ids(map(int, actions), score=1.0))  # there are no probabilities
        return [spans_by_sentence]

    def compute_digest(self) -> str:
        return hash_tensors(self.weights)

    def save(self, directory: Path) -> dict[str, Any]:
        tensors = dict(self.weights)
        for index, word_hashes in enumerate(self.feature_extractor.word_lists):
            tensors[f"list.{index}"] = torch.tensor(word_hashes)
        save_file(tensors, directory / WEIGHTS_FILE)
        return {"kind": self.kind, "token_keys": self.feature_extractor.token_keys}

    @classmethod
    def load(
        cls, directory: Path, description: dict[str, Any], metadata: TrainingMetadata, loader: SharedWeightsLoader
    ) -> Self:
        tensors = load_file(directory / WEIGHTS_FILE)
        model = tensors.pop(MODEL_KEY)
        word_lists = tuple(tensors[f"list.{index}"].numpy() for index in range(len(tensors)))
        return cls(
            groups=parse_stored_groups(description["groups"]),
            feature_extractor=FeatureExtractor(word_lists, tuple(description["token_keys"])),
            weights={MODEL_KEY: model},
            metadata=metadata,
        )

    def _get_examples(self, corpus: IndexedCorpus) -> list[list[str]]:
        """Returns the feature lines of each non-empty sentence. Parts with equal extractors share them."""

        def extract_examples() -> list[list[str]]:
            return [lines for lines in self.feature_extractor.iter_feature_lines(corpus) if lines]

        return corpus.get_cached(list, self.feature_extractor.cache_key, extract_examples)
