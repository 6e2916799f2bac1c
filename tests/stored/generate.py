"""Writes the fixtures of the current model format: `python -m tests.stored.generate`.

Run it only for a format that is not released yet.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from nerdist.config import load_settings
from nerdist.corpus import Sentence, Span
from nerdist.jobs.pretrain import save_language_model
from nerdist.model import NestedModel, WordVectors, load_model, save_model
from nerdist.model.embeddings.char_lm.embedder import read_char_lm
from nerdist.model.features.subword_table import SubwordSpelling, SubwordTable, join_subwords
from nerdist.model.serialization import FORMAT_VERSION
from nerdist.model.tagger.composite import add_delegates, select_delegates
from nerdist.model.tagger.decoder import SELECTED_MIN_SCORE_KEY
from nerdist.nesting import Group, LabelLevel
from nerdist.training import TrainingData, create_trainer, train_tagger
from tests.support import create_random_vectors, with_settings

STORED_DIRECTORY = Path(__file__).parent
TOKENS = ["the", "Bank", "of", "Ombria", "grew"]
LOCATION = Span(3, 4, "LOC")
SETTINGS = {
    "word_width": 3,
    "char_width": 2,
    "char_hidden": 2,
    "word_hidden": 3,
    "gate_width": 2,
    "dropout": 0,
    "lr": 0.05,
    "epochs": 30,
    "device": "cpu",
}


def create_data(spans):
    sentences = [Sentence(TOKENS, spans)] * 4
    return TrainingData(sentences, sentences)


def create_groups(*labels):
    return (Group(tuple(map(LabelLevel, labels))),)


def create_subword_vectors():
    subwords = [b" ", b" Om", b" B", b"a", b"e", b"o"]
    table = np.random.default_rng(0).normal(size=(len(subwords), 2)).astype(np.float16)
    return WordVectors("0123456789abcdef", (SubwordTable(join_subwords(subwords), table, SubwordSpelling(), 1.0),))


def write_model(directory):
    """Writes a model of two parts.

    One has word vectors, subword vectors and a selected threshold. The other has a language model and a delegate.
    """
    data = create_data([Span(1, 4, "ORG"), LOCATION, Span(4, 5, "EVENT")])
    settings = load_settings(None, SETTINGS)
    vectors = WordVectors.concatenate([create_random_vectors(TOKENS, width=3), create_subword_vectors()])
    outer_spec = data.create_spec(settings, create_groups("ORG"), vectors)
    outer = with_settings(replace(train_tagger(outer_spec), vectors=vectors), **{SELECTED_MIN_SCORE_KEY: 0.2})
    language_model = read_char_lm([str(STORED_DIRECTORY / "2/language-model")])
    inner_spec = data.create_spec(settings, create_groups("EVENT", "LOC"), None, embedders=(language_model,))
    inner = replace(train_tagger(inner_spec), embedders=(language_model,))
    parts = [outer, add_delegates(inner, select_delegates(inner, [LabelLevel("LOC")]))]
    save_model(NestedModel(parts), directory / "model")
    save_language_model(language_model, directory / "language-model")
    (prediction,) = load_model(directory / "model").predict([TOKENS])
    return {"tokens": TOKENS, "entities": [entity[:4] for entity in prediction.entities]}


def write_checkpoint(directory):
    """Writes the checkpoint after epoch 2 of 4, and returns what resuming from it must give."""
    settings = load_settings(None, SETTINGS | {"epochs": 4})
    trainer = create_trainer(create_data([LOCATION]).create_spec(settings, create_groups("LOC"), None))
    trainer.run_epoch()
    trainer.run_epoch()
    (directory / "checkpoint.safetensors").write_bytes(trainer.create_checkpoint().to_bytes())
    trainer.fit()
    dev_losses = [epoch.dev_loss for epoch in trainer.history]
    return {"settings": settings.to_stored_dict(), "dev_losses": dev_losses, "trained_on": [LOCATION[:3]]}


if __name__ == "__main__":
    output_directory = STORED_DIRECTORY / str(FORMAT_VERSION)
    shutil.rmtree(output_directory, ignore_errors=True)
    expected = write_model(output_directory) | write_checkpoint(output_directory)
    (output_directory / "expected.json").write_text(json.dumps(expected))
