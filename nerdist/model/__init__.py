"""Taggers, nested models, and how they are stored.

The names below are imported on first use, so that importing a NumPy-only submodule does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nerdist.model.embeddings.vector_readers import read_vectors
    from nerdist.model.embeddings.word_vectors import WordVectors
    from nerdist.model.features.indexed_corpus import IndexedCorpus
    from nerdist.model.nested import Entity, NestedModel, Prediction
    from nerdist.model.output_directory import check_model_output
    from nerdist.model.part import Part, SharedWeightsLoader, TrainingMetadata, format_part_name
    from nerdist.model.serialization import load_model, load_part, save_model, save_part
    from nerdist.model.tagger.part import Tagger
    from nerdist.model.vowpal_wabbit.part import VowpalWabbitTagger

__all__ = [
    "Entity",
    "IndexedCorpus",
    "NestedModel",
    "Part",
    "Prediction",
    "SharedWeightsLoader",
    "Tagger",
    "TrainingMetadata",
    "VowpalWabbitTagger",
    "WordVectors",
    "check_model_output",
    "format_part_name",
    "load_model",
    "load_part",
    "read_vectors",
    "save_model",
    "save_part",
]

_NAMES_BY_MODULE = {
    "embeddings.vector_readers": ("read_vectors",),
    "embeddings.word_vectors": ("WordVectors",),
    "features.indexed_corpus": ("IndexedCorpus",),
    "nested": ("Entity", "NestedModel", "Prediction"),
    "output_directory": ("check_model_output",),
    "part": ("Part", "SharedWeightsLoader", "TrainingMetadata", "format_part_name"),
    "serialization": ("load_model", "load_part", "save_model", "save_part"),
    "tagger.part": ("Tagger",),
    "vowpal_wabbit.part": ("VowpalWabbitTagger",),
}

if not TYPE_CHECKING:  # a type checker would otherwise accept any attribute of this package

    def __getattr__(name: str) -> object:
        for module_name, names in _NAMES_BY_MODULE.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module_name}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
