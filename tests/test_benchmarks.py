"""Smoke tests of the benchmarks, whose suites are too slow to run in full."""

import json
from importlib import import_module
from importlib.util import find_spec

import pytest

from benchmarks import report, scale
from benchmarks.__main__ import SUITES
from benchmarks.accuracy import page
from benchmarks.accuracy.experiments import EXPERIMENT_NAMES, BenchmarkPaths, Experiment
from benchmarks.harness import ROOT, SuiteResult, compare_runs
from nerdist import write
from nerdist.corpus import Document
from nerdist.model import save_model
from tests.support import get_tiny_model, load_sample_sentences

# These import a large library that nerdist itself does not.
SLOW_MODULES = {
    "benchmarks.peers.flair_embeddings": "flair",
    "benchmarks.peers.flair_tagger": "flair",
    "benchmarks.peers.spacy_pipeline": "spacy",
    "benchmarks.gpu_check.fine_tuning": "transformers",
}


def list_modules():
    paths = sorted((ROOT / "benchmarks").rglob("*.py"))
    names = [".".join(path.relative_to(ROOT).with_suffix("").parts) for path in paths if path.stem != "__init__"]
    return [pytest.param(name, marks=pytest.mark.integration) if name in SLOW_MODULES else name for name in names]


@pytest.fixture(scope="module")
def stored_suites():
    return json.loads(report.RESULTS_PATH.read_text())["cpu"]


@pytest.mark.parametrize("name", list_modules())
def test_module_imports(name):
    if name in SLOW_MODULES and not find_spec(SLOW_MODULES[name]):
        pytest.skip(f"{SLOW_MODULES[name]} is not installed")
    assert import_module(name).__doc__


@pytest.mark.parametrize("suite", SUITES)
def test_suite_has_entry_point(suite):
    assert callable(import_module(f"benchmarks.{suite}").run_suite)


def test_experiment_settings_are_valid(tmp_path):
    paths = BenchmarkPaths(corpora_directory=tmp_path, vectors_directory=None, work_directory=tmp_path)
    for name in EXPERIMENT_NAMES:
        assert Experiment.from_name(name, paths, capped=True).settings.epochs > 0


def test_training_steps_are_patched_in_jobs():
    from nerdist.jobs.planning import parts

    plan_groups = parts.plan_groups
    with scale.time_steps(scale.get_training_steps()):
        assert parts.plan_groups.__wrapped__ is plan_groups
    assert parts.plan_groups is plan_groups


@pytest.mark.integration
def test_every_prediction_step_is_timed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(get_tiny_model(), tmp_path / "model")
    write([Document(load_sample_sentences("dev")[:5])], "input.jsonl")
    metrics = scale.measure_prediction("input.jsonl")
    assert all(metrics[step] > 0 for step in scale.get_prediction_steps())


def test_ratio_is_median_of_runs():
    measurement = compare_runs([2, 9, 4], [1, 1, 4], workload="training", unit="tokens/s", peer="plain", goal=3)
    assert (measurement.value, measurement.peer_value, measurement.ratio) == (4, 1, 2)
    assert not measurement.meets_goal


def test_stored_results_round_trip(stored_suites):
    for stored in stored_suites.values():
        assert SuiteResult.from_json(stored).to_json() == stored


def test_performance_page_matches_stored_results(stored_suites):
    results = {suite: SuiteResult.from_json(stored) for suite, stored in stored_suites.items()}
    text = report.PAGE_PATH.read_text()
    for block in report.format_blocks(results, "cpu").values():
        assert block in text


def test_accuracy_pages_match_stored_records():
    for path, blocks in page.format_blocks(json.loads(page.RECORDS_PATH.read_text())).items():
        for block in blocks.values():
            assert block in path.read_text()
