"""The champion alias, and the scores and warnings of a registered model."""

from importlib import metadata

import pytest

import nerdist
from nerdist.cli import app
from nerdist.corpus import Document, Span
from nerdist.jobs.inference.model_runner import ModelRunner
from nerdist.jobs.promotion import decide_promotion
from nerdist.jobs.reporting import Reporter
from nerdist.model import NestedModel, save_model
from nerdist.model.evaluation import align_predictions
from nerdist.tracking.registry import get_champion_version
from nerdist.tracking.store import MlflowStore
from tests.jobs.in_process import RecordingReporter, create_empty_database, remove_labels, without_ray  # noqa: F401
from tests.support import TINY_SETTINGS, get_tiny_model, load_sample_documents, load_sample_sentences

DEV = load_sample_sentences("dev")


@pytest.fixture(scope="module")
def registry_directory(tmp_path_factory):
    """A store in which version 1 of `news` is the tiny model and the champion. Version 2 lacks ORG."""
    directory = tmp_path_factory.mktemp("registry")
    (directory / "mlflow.db").write_bytes(create_empty_database())
    save_model(get_tiny_model(), directory / "complete")
    save_model(NestedModel(get_tiny_model().parts[:1]), directory / "partial")
    nerdist.write([Document(remove_labels(DEV, "ORG"))], directory / "flat.jsonl")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        nerdist.merge("complete", output="news")
        nerdist.merge("partial", output="news", dev="flat.jsonl")
    return directory


@pytest.fixture
def store(registry_directory, monkeypatch):
    monkeypatch.chdir(registry_directory)
    return MlflowStore()


def decide_on_predictions(store, dev, change_predictions):
    """The decision on a candidate whose predictions are a function of the champion's pair."""
    documents = [Document([sentence]) for sentence in dev]
    pairs = [
        pair._replace(predicted=change_predictions(pair)) for pair in align_predictions(get_tiny_model(), documents)
    ]
    return decide_promotion(get_tiny_model(), documents, pairs, store, "news", ModelRunner("cpu", Reporter()))


def test_missing_label_blocks_promotion(store):
    promotion = store.client.get_run(store.client.get_model_version("news", "2").run_id).data.tags["promotion"]
    assert get_champion_version(store, "news") == "1"
    assert "lacks labels that version 1 has: ORG" in promotion
    assert promotion.endswith("nerdist promote news 2")


@pytest.mark.parametrize("dev", [DEV, remove_labels(DEV, "LOC")], ids=["annotated", "unannotated"])
def test_lost_label_blocks_promotion(store, dev):
    decision = decide_on_predictions(store, dev, lambda pair: [span for span in pair.gold if span.label != "LOC"])
    assert not decision.promoted
    assert "no longer finds LOC (0 against" in decision.reason


def test_comparison_ignores_unannotated_labels(store):
    def add_locations(pair):
        return pair.gold + [span for span in pair.predicted if span.label == "LOC"] + [Span(0, 1, "LOC")]

    decision = decide_on_predictions(store, remove_labels(DEV, "LOC"), add_locations)
    assert decision.promoted
    assert "(ORG, PER only) its F1 is 100.00" in decision.reason


def test_lower_f1_is_not_promoted(store):
    decision = decide_on_predictions(store, DEV, lambda pair: pair.predicted if pair.document_id % 5 else [])
    assert not decision.promoted
    assert "its F1 is" in decision.reason


def test_promote_and_roll_back(store, capsys):
    assert nerdist.promote("news", 2) == "1"
    assert nerdist.load("models:/news@champion").labels == ["LOC", "PER"]
    with pytest.raises(SystemExit) as exit_info:
        app(["promote", "news", "1"])
    assert exit_info.value.code == 0
    assert get_champion_version(store, "news") == "1"
    assert capsys.readouterr().out == "Version 1 is now the champion of news, in place of version 2.\n"


@pytest.mark.parametrize(
    ("name", "version", "message"),
    [
        ("news", 9, "no version 9"),
        ("absent", 1, "no version 1 of a model named 'absent'"),
        ("news", "x", "not a version"),
    ],
)
def test_promote_unknown_version(store, name, version, message):
    with pytest.raises(nerdist.NerdistError, match=message):
        nerdist.promote(name, version)
    assert get_champion_version(store, "news") == "1"


def test_promote_without_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(nerdist.NerdistError, match="no MLflow store"):
        nerdist.promote("news", 1)
    assert list(tmp_path.iterdir()) == []


def test_version_option(capsys):
    with pytest.raises(SystemExit):
        app(["--version"])
    assert capsys.readouterr().out == f"nerdist {metadata.version('nerdist')}\n"


def test_report_interval_equals_evaluates(store):
    documents = load_sample_documents("dev")
    nerdist.write(documents, "documents.jsonl")
    result = nerdist.merge("partial", output="reported", dev="documents.jsonl")
    expected = nerdist.evaluate(documents, nerdist.load("partial").annotate(documents))
    assert len(documents) >= 20
    assert result.dev.interval == expected.interval


@pytest.mark.usefixtures("without_ray")
def test_leaked_split_warns():
    flat = remove_labels(load_sample_sentences("train"), "ORG")
    for name, sentences in {"train": flat[:40], "subset": flat[:10], "unseen": flat[40:60]}.items():
        nerdist.write([Document(sentences)], f"{name}.jsonl")
    options = TINY_SETTINGS | {"train": "train.jsonl", "epochs": 1}
    with pytest.warns(UserWarning, match="the dev data is also in the training data") as caught_warnings:
        nerdist.train(dev="subset.jsonl", test="unseen.jsonl", output="first", **options)
    assert not any("test data" in str(warning.message) for warning in caught_warnings)

    reporter = RecordingReporter()
    options |= {"train": "unseen.jsonl", "from_model": "first", "reporter": reporter}
    nerdist.train(dev="subset.jsonl", test="unseen.jsonl", output="second", **options)
    dev_warning, test_warning = reporter.warnings
    assert "dev data is also in the training data of the --from model" in dev_warning
    assert "test data is also in the training data," in test_warning
