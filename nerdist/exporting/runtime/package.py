"""A named entity recognizer that was exported from nerdist. Use `load().predict(items)`."""

from pathlib import Path

from nerdist.corpus.documents import Document, Sentence
from nerdist.errors import NerdistError
from nerdist.exporting.runtime.loading import ExportedModel
from nerdist.model.nested import Entity, Prediction

__all__ = ["Document", "Entity", "NerdistError", "Prediction", "Sentence", "load"]

DATA_DIRECTORY = "data"  # beside this module, which is the wheel's __init__.py


def load(*, thread_count: int | None = None) -> ExportedModel:
    """Opens the model. It predicts in `thread_count` threads, by default one for each core."""
    return ExportedModel(Path(__file__).with_name(DATA_DIRECTORY), thread_count)
