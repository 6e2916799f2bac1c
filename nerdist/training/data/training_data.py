"""Builds training specs from the train and dev sentences."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from nerdist.config import Settings
from nerdist.corpus import Passages, Span, TokenizerRules, flatten_documents
from nerdist.model import IndexedCorpus, Tagger, TrainingMetadata, WordVectors
from nerdist.model.embeddings.embedder import Embedder
from nerdist.model.features.indexed_corpus import Array
from nerdist.model.features.tag_set import SpansBySentence
from nerdist.model.features.vocabulary import Vocabulary
from nerdist.model.part import hash_sentences
from nerdist.model.tagger.part import encode_tag_features
from nerdist.model.vowpal_wabbit.features import FeatureExtractor, get_token_values
from nerdist.nesting import Group, Groups, SpanMerger
from nerdist.nesting.layers import compute_mean_lengths
from nerdist.training.data.corpus_encoder import DEV_SPLIT, TRAIN_SPLIT, CorpusEncoder
from nerdist.training.data.precomputed import EmbedFunction, PredictFunction, embed_in_memory, predict_in_process
from nerdist.training.data.pseudo_labels import PATH_COUNT, encode_soft_tags, keep_probable_spans
from nerdist.training.data.spec import PretrainedResources, TrainingSpec
from nerdist.training.data.targets import TagLayer, encode_flat_tags, encode_layered_tags
from nerdist.training.learners.vowpal_wabbit import VowpalWabbitCorpus, VowpalWabbitSpec

GroupPredictions = tuple[SpansBySentence, SpansBySentence]  # of one group, indexed by split


class TrainingData:
    """The non-empty train and dev sentences. Each encoding of them is computed once for all groups and trials."""

    def __init__(
        self, train: Passages, dev: Passages, embed: EmbedFunction = embed_in_memory, pseudo_labelled: Passages = ()
    ) -> None:
        """Each entity of `pseudo_labelled` has a teacher's marginal probability as its score, so they may conflict."""
        self.train = [sentence for sentence in flatten_documents(train)[0] if sentence.tokens]
        combined = _index_passages([*train, *pseudo_labelled])
        self._pseudo_labelled = combined.sentences[len(self.train) :]
        hard_sentences = [*self.train, *map(keep_probable_spans, self._pseudo_labelled)]
        self._corpora = (replace(combined, sentences=hard_sentences), _index_passages(dev))
        self.dev = self._corpora[DEV_SPLIT].sentences
        self._encoder = CorpusEncoder(self._corpora, embed)
        self._merger = SpanMerger.from_sentences(self.train)
        self._train_sentence_hashes = np.unique(hash_sentences(self.train))
        self._tokenizer_rules = TokenizerRules.from_sentences(self.train)
        self._vowpal_wabbit_corpus = VowpalWabbitCorpus(*self._corpora)
        self._get_tag_layers = cache(self._encode_tag_layers)

    def get_dev_gold(self, groups: Groups) -> list[list[Span]]:
        """Returns each dev sentence's gold entities that belong to `groups`."""
        spans_by_sentence: list[list[Span]] = [[] for _ in self.dev]
        for group in groups:
            for spans, sentence in zip(spans_by_sentence, self.dev):
                spans += group.select_spans(sentence.entities)
        return spans_by_sentence

    def create_spec(
        self,
        settings: Settings,
        groups: Groups,
        vectors: WordVectors | None,
        initial_tagger: Tagger | None = None,
        *,
        embedders: tuple[Embedder, ...] = (),
        input_predictions: Mapping[Group, GroupPredictions] | None = None,
    ) -> TrainingSpec:
        """Returns the spec of one tagger. The tags of the groups in `input_predictions` become its features."""
        input_predictions = input_predictions or {}
        train_layers, dev_layers = self._get_tag_layers(groups, settings.layered)
        initial_vocabulary = initial_tagger.vocabulary if initial_tagger else Vocabulary()
        return TrainingSpec(
            settings=settings,
            groups=groups,
            encoded=self._encoder.get_encoded_corpus(settings, initial_vocabulary, vectors, embedders),
            train_tags=train_layers[0].tags,
            dev_tags=dev_layers[0].tags,
            dev_gold=self._get_scored_dev_gold(settings, groups),
            metadata=self._create_metadata(settings, initial_tagger),
            initial_weights=initial_tagger.weights if initial_tagger else {},
            upper_layers=train_layers[1:],
            input_groups=tuple(input_predictions),
            train_tag_features=self._encode_tag_features(input_predictions, TRAIN_SPLIT),
            dev_tag_features=self._encode_tag_features(input_predictions, DEV_SPLIT),
            pseudo_labelled_count=len(self._pseudo_labelled),
        )

    def create_vowpal_wabbit_spec(
        self, settings: Settings, groups: Groups, resources: PretrainedResources
    ) -> VowpalWabbitSpec:
        token_keys = tuple(filter(self._has_token_values, settings.token_keys))
        return VowpalWabbitSpec(
            settings=settings,
            groups=groups,
            encoded=self._vowpal_wabbit_corpus,
            feature_extractor=FeatureExtractor(resources.word_lists, token_keys),
            dev_gold=self._get_scored_dev_gold(settings, groups),
            metadata=self._create_metadata(settings),
        )

    def predict_groups(
        self,
        tagger: Tagger,
        input_predictions: Mapping[Group, GroupPredictions],
        predict: PredictFunction = predict_in_process,
    ) -> dict[Group, GroupPredictions]:
        """Tags both splits, for the taggers that depend on `tagger`. `input_predictions` has its own input groups."""
        train_spans = self._predict_split(tagger, input_predictions, TRAIN_SPLIT, predict)
        dev_spans = self._predict_split(tagger, input_predictions, DEV_SPLIT, predict)
        return dict(zip(tagger.groups, zip(train_spans, dev_spans)))

    def _predict_split(
        self, tagger: Tagger, input_predictions: Mapping[Group, GroupPredictions], split: int, predict: PredictFunction
    ) -> list[SpansBySentence]:
        embedders = tuple(self._encoder.get_embeddings(embedder, split) for embedder in tagger.embedders)
        corpus = self._corpora[split].with_empty_cache()
        return predict(replace(tagger, embedders=embedders), corpus, _select_split(input_predictions, split))

    def _get_scored_dev_gold(self, settings: Settings, groups: Groups) -> list[list[Span]]:
        """Returns no entities with `train_on_dev`, so that the epochs have no dev F1."""
        return self.get_dev_gold(() if settings.train_on_dev else groups)

    def _has_token_values(self, key: str) -> bool:
        return any(get_token_values(sentence, key) for sentence in self.train)

    def _create_metadata(self, settings: Settings, initial_tagger: Tagger | None = None) -> TrainingMetadata:
        merger = self._merger
        sentence_hashes = self._train_sentence_hashes
        tokenizer_rules = self._tokenizer_rules
        if initial_tagger is not None:
            initial_metadata = initial_tagger.metadata
            merger = merger | initial_metadata.merger
            sentence_hashes = np.union1d(sentence_hashes, initial_metadata.train_sentence_hashes)
            tokenizer_rules = initial_metadata.tokenizer_rules.with_splitting_from(tokenizer_rules)
        return TrainingMetadata(settings.to_stored_dict(), merger, sentence_hashes, tokenizer_rules)

    def _encode_tag_features(self, input_predictions: Mapping[Group, GroupPredictions], split: int) -> Array | None:
        input_spans = _select_split(input_predictions, split)
        return encode_tag_features(tuple(input_spans), input_spans, self._corpora[split])

    def _encode_tag_layers(self, groups: Groups, is_layered: bool) -> list[list[TagLayer]]:
        """Returns the layers of each split."""
        if not is_layered:
            dev_layer = TagLayer(encode_flat_tags(groups, self.dev), self._corpora[DEV_SPLIT].lengths)
            return [[self._encode_train_tags(groups)], [dev_layer]]
        mean_lengths = compute_mean_lengths(span for sentence in self.train for span in sentence.entities)
        return [encode_layered_tags(groups[0], corpus, mean_lengths) for corpus in self._corpora]

    def _encode_train_tags(self, groups: Groups) -> TagLayer:
        """Returns a column for each group or, with pseudo-labels, PATH_COUNT columns for each."""
        corpus = self._corpora[TRAIN_SPLIT]
        gold_tags = encode_flat_tags(groups, self.train)
        if not self._pseudo_labelled:
            return TagLayer(gold_tags, corpus.lengths)
        soft_tags = np.hstack([encode_soft_tags(group, self._pseudo_labelled) for group in groups])
        return TagLayer(np.vstack([gold_tags.repeat(PATH_COUNT, 1), soft_tags]), corpus.lengths)


def _index_passages(passages: Passages) -> IndexedCorpus:
    """Returns the corpus of the non-empty sentences."""
    sentences, document_ids = flatten_documents(passages)
    indices = [index for index, sentence in enumerate(sentences) if sentence.tokens]
    return IndexedCorpus.from_sentences(
        [sentences[index] for index in indices], [document_ids[index] for index in indices]
    )


def _select_split(predictions: Mapping[Group, GroupPredictions], split: int) -> dict[Group, SpansBySentence]:
    return {group: spans_by_split[split] for group, spans_by_split in predictions.items()}
