import json
from dataclasses import FrozenInstanceError

import pytest

from nerdist.config import Recipe
from nerdist.errors import NerdistError
from nerdist.jobs.planning.plan import build_plan
from nerdist.jobs.planning.request import Request
from nerdist.jobs.planning.summary import describe_plan
from nerdist.jobs.reporting import Reporter
from tests.support import load_sample_sentences


@pytest.fixture(scope="module")
def raw_text_plan(tmp_path_factory):
    """The plan of one raw document of 20 sentences, each with an entity that ends inside a token."""
    directory = tmp_path_factory.mktemp("raw")
    sentence = "Zora met an Ombrian. "
    entities = []
    for offset in range(0, 20 * len(sentence), len(sentence)):
        entities += [{"start": offset + start, "end": offset + end, "label": "X"} for start, end in [(0, 4), (12, 18)]]
    (directory / "raw.jsonl").write_text(json.dumps({"text": sentence * 20, "entities": entities}))
    request = Request(recipe=Recipe(), train=directory / "raw.jsonl", output=directory / "model", name="model")
    return build_plan(request, "train", Reporter())


@pytest.fixture
def train_on_dev_request(sample_directory, tmp_path):
    return Request(
        recipe=Recipe(),
        overrides={"train_on_dev": True},
        train=sample_directory / "train.jsonl",
        dev=sample_directory / "dev.jsonl",
        output=tmp_path / "model",
        name="model",
    )


def test_raw_document_is_split_into_sentences(raw_text_plan):
    assert len(raw_text_plan.data.train) == 18
    assert len(raw_text_plan.data.dev) == 2
    assert raw_text_plan.splits.label_counts["X"] == 36


def test_misaligned_spans_are_reported(raw_text_plan):
    assert any("inside a token" in line and ": 20, first at" in line for line in describe_plan(raw_text_plan))


def test_plan_is_frozen(raw_text_plan):
    with pytest.raises(FrozenInstanceError):
        raw_text_plan.stages = []


def test_train_on_dev_selects_by_loss(train_on_dev_request):
    plan = build_plan(train_on_dev_request, "train", Reporter())
    assert list(plan.data.train) == load_sample_sentences("train") + load_sample_sentences("dev")
    spec = plan.data.create_spec(plan.settings, plan.parts[0], None)
    assert not any(spec.dev_gold)
    assert spec.metadata.was_trained_on(load_sample_sentences("dev"))


def test_train_on_dev_cannot_be_tuned(train_on_dev_request):
    with pytest.raises(NerdistError, match="Tune without it"):
        build_plan(train_on_dev_request, "tune", Reporter())
