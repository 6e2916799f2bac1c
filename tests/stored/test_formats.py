"""The files of every released format must keep loading. The numbered directories here are never rewritten."""

import json
from pathlib import Path

import pytest

from nerdist.config import LEGACY_DEFAULTS, load_settings
from nerdist.corpus import Sentence, Span
from nerdist.model import load_model
from nerdist.model.embeddings.char_lm.embedder import read_char_lm
from nerdist.nesting import Group, LabelLevel
from nerdist.training import Checkpoint, TrainingData, create_trainer

FORMAT_DIRECTORIES = sorted(Path(__file__).parent.glob("[0-9]*"))


def get_format_version(directory):
    return directory.name


def read_expected(directory):
    return json.loads((directory / "expected.json").read_text())


@pytest.mark.parametrize("directory", FORMAT_DIRECTORIES, ids=get_format_version)
def test_stored_model_predictions(directory):
    expected = read_expected(directory)
    (prediction,) = load_model(directory / "model").predict([expected["tokens"]])
    expected_spans = [(start, end, label) for start, end, label, _ in expected["entities"]]
    expected_scores = [score for *_, score in expected["entities"]]
    assert [entity[:3] for entity in prediction.entities] == expected_spans
    assert [entity.score for entity in prediction.entities] == pytest.approx(expected_scores, abs=0.02)


@pytest.mark.parametrize("directory", FORMAT_DIRECTORIES[1:], ids=get_format_version)
def test_stored_language_model_fingerprint(directory):
    language_model = read_char_lm([str(directory / "language-model")])
    assert language_model.fingerprint == load_model(directory / "model").parts[1].embedders[0].fingerprint


@pytest.mark.parametrize("directory", FORMAT_DIRECTORIES, ids=get_format_version)
def test_stored_checkpoint_resumes(directory):
    expected = read_expected(directory)
    spans = [Span(*entity) for entity in expected["trained_on"]]
    sentences = [Sentence(expected["tokens"], spans)] * 4
    settings = load_settings(None, LEGACY_DEFAULTS | expected["settings"])
    spec = TrainingData(sentences, sentences).create_spec(settings, (Group((LabelLevel("LOC"),)),), None)
    checkpoint = Checkpoint.from_bytes((directory / "checkpoint.safetensors").read_bytes())
    trainer = create_trainer(spec, resume=checkpoint)
    trainer.fit()
    assert [epoch.dev_loss for epoch in trainer.history] == pytest.approx(expected["dev_losses"], rel=0.02)
