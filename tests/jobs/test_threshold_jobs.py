"""`min_score: auto` in `train`, `tune` and `--from`, on real MLflow and without Ray."""

import pytest

import nerdist
from nerdist.config import build_search_space, load_settings
from nerdist.corpus import Document
from nerdist.errors import NerdistError
from nerdist.jobs.inference.model_runner import ModelRunner
from nerdist.jobs.planning.label_retention import LabelRetention
from nerdist.jobs.reporting import Reporter
from nerdist.jobs.threshold import with_selected_min_score
from nerdist.model import NestedModel
from nerdist.training import train_tagger
from tests.jobs.in_process import (  # noqa: F401
    finish_search,
    mlflow_directory,
    remove_labels,
    reporter,
    start_job,
    without_ray,
    write_tiny_corpus,
)
from tests.support import TINY_SETTINGS, create_tiny_specs, load_sample_sentences


@pytest.mark.parametrize(
    ("domain", "expected"), [({"low": 0.1, "high": 0.3}, 0.4), ([0.2, 0.6], 0.4), ([0.2, "auto"], "auto")]
)
def test_min_score_search_resumes(start_job, domain, expected):  # noqa: F811
    (search,) = start_job("tune", search={"min_score": domain}).create_tasks(0)
    hyperparameters = [run.hyperparameters for run in finish_search(search).runs]
    assert hyperparameters[0]["min_score"] == expected

    resumed_job = start_job("tune", search={"min_score": domain})
    assert not resumed_job.create_tasks(0)
    (resumed_search,) = resumed_job.searches.values()
    assert [run.hyperparameters for run in resumed_search.runs] == hyperparameters


def test_list_is_not_a_search_choice():
    with pytest.raises(NerdistError, match="vectors is a list"):
        build_search_space(load_settings(None, {"search": {"vectors": [["a.txt", "b.txt"]]}}))


@pytest.mark.integration
@pytest.mark.usefixtures("without_ray")
def test_each_decoding_reads_dev_once(monkeypatch):
    digests = []
    align_predictions = ModelRunner.align_predictions

    def record_digest(runner, model, documents):
        digests.append(model.compute_digest())
        return align_predictions(runner, model, documents)

    monkeypatch.setattr(ModelRunner, "align_predictions", record_digest)
    write_tiny_corpus()
    nerdist.tune(train="train.conll", dev="dev.conll", output="model", trials=1, **TINY_SETTINGS)
    assert len(digests) == len(set(digests)) >= 2


def test_retained_label_keeps_selected_threshold():
    (spec,) = create_tiny_specs(groups=[["LOC", "PER"]], size=20, epochs=1)
    tagger = train_tagger(spec)
    initial_model = NestedModel([with_selected_min_score(tagger, 0.05)])
    train = [Document(remove_labels(load_sample_sentences("train")[:20], "LOC"))]
    retention = LabelRetention(initial_model, initial_model.parts, train, ModelRunner("cpu", Reporter()))

    def predict_locations(model):
        spans_by_sentence = model.predict_spans(load_sample_sentences("dev")[:60])
        return [[span for span in spans if span.label == "LOC"] for spans in spans_by_sentence]

    expected = predict_locations(initial_model)
    assert expected != predict_locations(NestedModel([tagger]))
    assert predict_locations(NestedModel([retention.apply_delegates(tagger)])) == expected
