"""The threshold that a job selects for a merged model."""

from dataclasses import replace
from functools import partial

import pytest

from nerdist.corpus import Document
from nerdist.jobs.threshold import apply_dev_threshold
from nerdist.model import NestedModel, load_model, save_model
from nerdist.model.evaluation import align_predictions
from nerdist.model.tagger.decoder import SELECTED_MIN_SCORE_KEY
from nerdist.nesting.groups import flatten_spans
from tests.support import get_tiny_model, load_sample_sentences, with_settings


def create_model(**overrides):
    return NestedModel([with_settings(part, **overrides) for part in get_tiny_model().parts])


def select_threshold(model):
    """The gold entities are the tiny model's spans at a threshold of 0.05, so that low thresholds are best."""
    sentences = load_sample_sentences("dev")
    spans_by_sentence = create_model(**{SELECTED_MIN_SCORE_KEY: 0.05}).predict_spans(sentences)
    dev = [Document([replace(sentence, entities=spans)]) for sentence, spans in zip(sentences, spans_by_sentence)]
    parts = {part.groups: part for part in model.parts}
    selected_parts, min_score = apply_dev_threshold(parts, list(parts), partial(align_predictions, passages=dev))
    return NestedModel(list(selected_parts.values())), min_score, dev


def test_selected_threshold_is_stored(tmp_path):
    model, min_score, dev = select_threshold(get_tiny_model())
    save_model(model, tmp_path / "model")
    assert min_score == 0.05
    assert load_model(tmp_path / "model").annotate(dev) == dev


@pytest.mark.parametrize("overrides", [{"min_score": 0.4}, {"min_score": 0}, {"train_on_dev": True}])
def test_threshold_is_not_selected(overrides):
    assert select_threshold(create_model(**overrides))[1] is None


def test_selected_threshold_keeps_each_group_flat():
    part = with_settings(get_tiny_model().parts[0], **{SELECTED_MIN_SCORE_KEY: 0.05})
    model = NestedModel([part])
    sentences = load_sample_sentences("dev")
    flat_spans = model.predict_spans(sentences)
    assert all(len(flatten_spans(spans)) == len(spans) for spans in flat_spans)
    assert sum(map(len, model.predict_spans(sentences, 0.05))) > sum(map(len, flat_spans))
