"""The neural part of a model: one network, with a CRF head for each of its groups."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from nerdist.config import ModelConfig
from nerdist.kernels import Kernels, select_kernels, validate_device
from nerdist.model.embeddings.char_lm.embedder import CharLmEmbedder
from nerdist.model.embeddings.embedder import EMBEDDING_CHUNK_TOKEN_COUNT, Embedder
from nerdist.model.embeddings.transformer.embedder import TransformerEmbedder
from nerdist.model.embeddings.word_vectors import WordVectors
from nerdist.model.features.indexed_corpus import CHUNK_TOKEN_COUNT, Array, IndexedCorpus
from nerdist.model.features.tag_set import SpansBySentence, TagSet
from nerdist.model.features.vocabulary import Vocabulary
from nerdist.model.locking import preserve_rng_state
from nerdist.model.part import WEIGHTS_FILE, SharedWeightsLoader, TrainingMetadata, parse_stored_groups
from nerdist.model.shared_weights import SharedWeights, hash_tensors
from nerdist.model.tagger.decoder import create_decoder
from nerdist.model.tagger.network import BiLstmCrf
from nerdist.model.tagger.network_builder import build_network
from nerdist.model.tagger.predictor import EmissionBatch, Predictor
from nerdist.nesting import Group, Groups
from nerdist.nesting.groups import flatten_spans

_EMBEDDER_CLASSES: dict[str, type[CharLmEmbedder | TransformerEmbedder]] = {
    CharLmEmbedder.kind: CharLmEmbedder,
    TransformerEmbedder.kind: TransformerEmbedder,
}


def encode_tag_features(
    input_groups: Groups, input_spans: Mapping[Group, SpansBySentence], corpus: IndexedCorpus
) -> Array | None:
    """Returns the tags of `input_groups`, [tokens, groups], or None if there are none.

    Of a layered group's nested spans, only the outermost are encoded.
    """
    columns = []
    for group in input_groups:
        flat_spans = map(flatten_spans, input_spans[group])
        columns.append(TagSet(group.labels).encode_spans(flat_spans, corpus.lengths))
    return np.stack(columns, 1) if columns else None


@dataclass(frozen=True, kw_only=True)
class Tagger:
    """A trained BiLSTM-CRF. It implements `Part`, and builds its network on the first prediction."""

    groups: Groups
    config: ModelConfig
    vocabulary: Vocabulary
    weights: dict[str, torch.Tensor] = field(repr=False)
    vectors: WordVectors | None
    metadata: TrainingMetadata
    embedders: tuple[Embedder, ...] = ()
    input_groups: Groups = ()
    device: str = "auto"
    kernels: Kernels | None = None  # None selects the fastest for `device`

    kind = "tagger"

    def __getstate__(self) -> dict[str, Any]:
        """Omits the cached properties, such as the predictor with its word cache."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def tag_sets(self) -> list[TagSet]:
        """The tags of each group."""
        return [TagSet(group.labels) for group in self.groups]

    @property
    def shared_weights(self) -> list[SharedWeights]:
        # Only the precomputed embedders of training cannot be saved, and a stored tagger never has one.
        embedders = cast(list[SharedWeights], list(self.embedders))
        return embedders if self.vectors is None else [self.vectors, *embedders]

    @property
    def chunk_token_count(self) -> int:
        return EMBEDDING_CHUNK_TOKEN_COUNT if self.embedders else CHUNK_TOKEN_COUNT

    @property
    def requirements(self) -> list[str]:
        has_transformer = any(isinstance(embedder, TransformerEmbedder) for embedder in self.embedders)
        return ["transformers"] if has_transformer else []

    def with_device(self, device: str) -> Self:
        if validate_device(device) == self.device and self.kernels is None:
            return self
        return replace(self, device=device, kernels=None)

    def create_network(self) -> BiLstmCrf:
        """Returns a network with this tagger's architecture and random weights."""
        return build_network(
            config=self.config,
            vocabulary=self.vocabulary,
            vectors=self.vectors,
            tag_sets=self.tag_sets,
            embedding_width=sum(embedder.width for embedder in self.embedders),
            input_tag_sets=[TagSet(group.labels) for group in self.input_groups],
        )

    @cached_property
    def predictor(self) -> Predictor:
        """The network with this tagger's weights, on its device."""
        kernels = self.kernels or select_kernels(self.device)
        with preserve_rng_state():  # prediction must not advance the caller's generator
            network = self.create_network()
        network.load_state_dict(self.weights, assign=True)
        return Predictor(
            network=network, vocabulary=self.vocabulary, vectors=self.vectors, embedders=self.embedders, kernels=kernels
        )

    def predict(
        self, corpus: IndexedCorpus, input_spans: Mapping[Group, SpansBySentence] | None = None, min_score: float = 0
    ) -> list[SpansBySentence]:
        tag_features = encode_tag_features(self.input_groups, input_spans or {}, corpus)
        return self.predict_spans(corpus, tag_features, min_score=min_score)

    def predict_spans(
        self,
        corpus: IndexedCorpus,
        tag_features: Array | None,
        on_emissions: Callable[[int, EmissionBatch], object] = lambda *_: None,
        *,
        min_score: float = 0,
    ) -> list[SpansBySentence]:
        """Returns each group's spans, given the result of `encode_tag_features`.

        For each batch, `on_emissions` receives the index in `corpus` of its chunk's first token, and its emissions.
        """
        decoder = create_decoder(self.predictor, self.tag_sets, self.metadata.settings, min_score)
        spans_by_group: list[SpansBySentence] = [[] for _ in self.groups]
        with self.predictor.get_lock():
            for chunk in corpus.iter_chunks(self.chunk_token_count):
                start = chunk.offset - corpus.offset
                chunk_features = None if tag_features is None else tag_features[start : start + len(chunk.tokens)]
                chunk_result = decoder.decode_chunk(chunk, chunk_features, partial(on_emissions, start))
                for group_spans, chunk_spans in zip(spans_by_group, chunk_result):
                    group_spans.extend(chunk_spans)
        return spans_by_group

    def compute_digest(self) -> str:
        fingerprints = [embedder.fingerprint for embedder in self.embedders]
        return hash_tensors(self.weights, fingerprints or None)

    def save(self, directory: Path) -> dict[str, Any]:
        save_file(self.weights, directory / WEIGHTS_FILE)
        return {
            "kind": self.kind,
            "architecture": self.config.model_dump(),
            "vocabulary": {"words": self.vocabulary.words, "characters": self.vocabulary.characters},
            "vectors": None if self.vectors is None else self.vectors.fingerprint,
            "embedders": [[cast(Any, embedder).kind, embedder.fingerprint] for embedder in self.embedders],
            "reads": [group.members for group in self.input_groups],
        }

    @classmethod
    def load(
        cls, directory: Path, description: dict[str, Any], metadata: TrainingMetadata, loader: SharedWeightsLoader
    ) -> Self:
        """Loads a tagger from `directory`, given the content of its part.json."""
        vectors_fingerprint = description["vectors"]
        return cls(
            groups=parse_stored_groups(description["groups"]),
            config=ModelConfig(**description["architecture"]),
            vocabulary=Vocabulary(**description["vocabulary"]),
            weights=load_file(directory / WEIGHTS_FILE),
            vectors=loader.load(WordVectors, vectors_fingerprint) if vectors_fingerprint else None,
            embedders=tuple(
                loader.load(_EMBEDDER_CLASSES[kind], fingerprint)
                for kind, fingerprint in description.get("embedders", ())
            ),
            input_groups=parse_stored_groups(description.get("reads", ())),
            metadata=metadata,
        )
