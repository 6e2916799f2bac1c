"""Small models with random weights. Their spans have all kinds of scores, and they need no training."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from nerdist.config import ModelConfig, load_settings
from nerdist.corpus import TokenizerRules, get_sentences
from nerdist.exporting.model_files import write_model_files
from nerdist.exporting.runtime.loading import ExportedModel
from nerdist.kernels import Kernels
from nerdist.model import IndexedCorpus, Tagger, TrainingMetadata
from nerdist.model.features.vocabulary import Vocabulary
from nerdist.nesting import Group, LabelLevel, SpanMerger
from tests.support import TINY_SETTINGS, create_random_vectors, load_sample_documents

DOCUMENTS = load_sample_documents("dev")[:3]
TOKEN_LISTS = [sentence.tokens for sentence in get_sentences(DOCUMENTS)]
WORDS = list(dict.fromkeys(token for tokens in TOKEN_LISTS for token in tokens))


@cache
def get_vectors():
    """Returns vectors for two thirds of the words."""
    return create_random_vectors([word for index, word in enumerate(WORDS) if index % 3])


def create_tagger(labels_by_group=(("LOC", "PER"),), *, vectors=None, seed=0, stored_settings=(), **overrides):
    settings = load_settings(None, TINY_SETTINGS | {"min_score": 0.1} | overrides).model_dump()
    corpus = IndexedCorpus.from_sentences(get_sentences(DOCUMENTS))
    tagger = Tagger(
        groups=tuple(Group(tuple(map(LabelLevel, labels))) for labels in labels_by_group),
        config=ModelConfig(**{name: settings[name] for name in ModelConfig.model_fields}),
        vocabulary=Vocabulary().with_corpus(corpus, vectors, min_count=3),
        weights={},
        vectors=vectors,
        metadata=TrainingMetadata(settings | dict(stored_settings), SpanMerger(), np.arange(3), TokenizerRules()),
        kernels=Kernels(),
    )
    generator = torch.Generator().manual_seed(seed)
    weights = {}
    for name, tensor in tagger.create_network().state_dict().items():
        is_matrix = tensor.ndim > 1 and "table" not in name
        scale = 3 * max(1, tensor.shape[-2]) ** -0.5 if is_matrix else 0.5
        weights[name] = scale * torch.randn(tensor.shape, generator=generator)
    return replace(tagger, weights=weights)


def export_files(model, directory, *, quantize=False, max_vectors=None):
    """Exports `model` without a wheel or a check, and opens the result."""
    write_model_files(model, directory / "files", package_name="tiny", max_vectors=max_vectors, quantize=quantize)
    return ExportedModel(directory / "files")


def get_scores(spans_by_sentence):
    return {(index, *span[:3]): span[3] for index, spans in enumerate(spans_by_sentence) for span in spans}


def assert_same_spans(actual, expected):
    assert any(expected)
    assert len(actual) == len(expected)
    assert get_scores(actual) == pytest.approx(get_scores(expected), abs=1e-4)
