"""Detecting training data among the data that a model is scored on."""

from collections.abc import Sequence

import numpy as np

from nerdist.corpus import Document, TokenizerRules, get_sentences, segment_documents
from nerdist.model import TrainingMetadata
from nerdist.model.part import hash_sentences
from nerdist.nesting import SpanMerger


def overlaps_training_data(documents: Sequence[Document], train: Sequence[Document]) -> bool:
    """Whether a model trained on `train` would count as trained on `documents`."""
    sentence_hashes = np.unique(hash_sentences(get_sentences(train)))
    metadata = TrainingMetadata({}, SpanMerger(), sentence_hashes, TokenizerRules())
    return metadata.was_trained_on(get_sentences(segment_documents(documents)))


def describe_leakage(split: str, source: str) -> str:
    """The warning that `split`, "dev" or "test", overlaps the data that `source` names."""
    return (
        f"Over a tenth of the {split} data is also in {source}, so {split} scores overestimate accuracy on new text. "
        f"Give a --{split} that training has not seen."
    )
