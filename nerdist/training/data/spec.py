"""Everything that a worker needs to train one part."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from nerdist.config import Settings
from nerdist.corpus import Span
from nerdist.kernels import get_driver_device
from nerdist.model import IndexedCorpus, Tagger, TrainingMetadata, WordVectors
from nerdist.model.embeddings.embedder import Embedder
from nerdist.model.embeddings.transformer.embedder import TransformerEmbedder
from nerdist.model.features.indexed_corpus import Array
from nerdist.model.features.vocabulary import Vocabulary, WordFeatures
from nerdist.model.tagger.network import BiLstmCrf
from nerdist.nesting import Groups
from nerdist.training.data.mapped_array import MappedArray
from nerdist.training.data.precomputed import PrecomputedEmbedder
from nerdist.training.data.targets import TagLayer

ENCODER_PREFIX = "encoder/"  # of the names of a fine-tuned transformer's weights


class PretrainedResources(NamedTuple):
    """The inputs of a tagger that do not come from its corpus."""

    vectors: WordVectors | None = None
    embedders: tuple[Embedder, ...] = ()  # a transformer is last
    word_lists: tuple[Array, ...] = ()


@dataclass(frozen=True, kw_only=True, eq=False)
class EncodedCorpus:
    """The train and dev data in the form that the network reads. It is mostly arrays, shared by groups and trials."""

    vocabulary: Vocabulary  # in order of first occurrence, which is the row order of checkpoints
    stored_vocabulary: Vocabulary  # of the trained tagger: sorted, and without the words that occur once
    word_features: WordFeatures  # of the training words
    train: IndexedCorpus  # its tokens index `word_features`, so it has `words` only if a transformer is fine-tuned
    dev: IndexedCorpus
    vectors: WordVectors | None  # the subset for the words of `dev`
    train_embeddings: tuple[PrecomputedEmbedder, ...] = ()
    dev_embeddings: tuple[PrecomputedEmbedder, ...] = ()
    transformer: TransformerEmbedder | None = None  # to fine-tune

    @property
    def files(self) -> list[MappedArray]:
        """The files that a worker must be able to map."""
        embedders = (*self.train_embeddings, *self.dev_embeddings)
        return [embedder.rows for embedder in embedders if isinstance(embedder.rows, MappedArray)]


@dataclass(frozen=True, kw_only=True)
class TrainingSpec:
    """The settings, inputs and targets of one tagger."""

    settings: Settings
    groups: Groups
    encoded: EncodedCorpus
    train_tags: Array  # [tokens, groups * paths]; only soft targets have several paths
    dev_tags: Array  # [tokens, groups]
    dev_gold: list[list[Span]]
    metadata: TrainingMetadata
    initial_weights: dict[str, Tensor]  # empty, unless training starts from another tagger
    upper_layers: Sequence[TagLayer] = ()  # the further targets of a layered tagger
    input_groups: Groups = ()  # the groups whose predicted tags are features
    train_tag_features: Array | None = None  # [tokens, input groups]
    dev_tag_features: Array | None = None  # [tokens, input groups]
    pseudo_labelled_count: int = 0  # of sentences, which are the last of `encoded.train`

    @property
    def distillation_epoch_count(self) -> int:
        """The number of leading epochs that also train on the pseudo-labelled sentences."""
        return self.settings.distillation_epochs if self.pseudo_labelled_count else 0

    def create_network(self) -> BiLstmCrf:
        """Returns a network with random weights for the training vocabulary.

        Embedding rows are drawn in sorted order. Otherwise, matching a stored row to the seed's random rows would
        reveal where its word first occurred.
        """
        vocabulary = self.encoded.vocabulary
        network = self._build_tagger(vocabulary, {}, resources=None).create_network()
        weights = network.state_dict()
        for name, rows in vocabulary.sort().find_table_rows(vocabulary).items():
            if name in weights:
                weights[name].copy_(weights[name][rows])
        return network

    def create_tagger(self, weights: dict[str, Tensor], resources: PretrainedResources | None = None) -> Tagger:
        """Returns the tagger with the trained `weights`. Without `resources`, it can tag only the dev data."""
        stored_vocabulary = self.encoded.stored_vocabulary
        stored_weights = dict(weights)
        for name, rows in self.encoded.vocabulary.find_table_rows(stored_vocabulary).items():
            if name in weights:
                stored_weights[name] = weights[name][rows]
        return self._build_tagger(stored_vocabulary, stored_weights, resources)

    def _build_tagger(
        self, vocabulary: Vocabulary, weights: dict[str, Tensor], resources: PretrainedResources | None
    ) -> Tagger:
        encoded = self.encoded
        network_weights = {}
        transformer_weights = {}
        for name, weight in weights.items():
            if name.startswith(ENCODER_PREFIX):
                transformer_weights[name.removeprefix(ENCODER_PREFIX)] = weight
            else:
                network_weights[name] = weight

        frozen_count = len(encoded.dev_embeddings)
        embedders: tuple[Embedder, ...] = resources.embedders[:frozen_count] if resources else encoded.dev_embeddings
        if encoded.transformer and transformer_weights:
            embedders += (encoded.transformer.with_weights(transformer_weights),)
        elif encoded.transformer:
            embedders += (encoded.transformer,)
        return Tagger(
            groups=self.groups,
            config=self.settings.architecture,
            vocabulary=vocabulary,
            weights=network_weights,
            vectors=resources.vectors if resources else encoded.vectors,
            embedders=embedders,
            input_groups=self.input_groups,
            metadata=self.metadata,
            device=get_driver_device(self.settings.device),
        )
