"""Pruning and selection of trials, with real MLflow and with training in this process."""

# Imported fixtures are also parameter names.
# ruff: noqa: F811

import pytest

from nerdist.jobs.tuning import trial_selection
from nerdist.training import EpochMetrics
from tests.jobs.in_process import finish_search, mlflow_directory, reporter, start_job  # noqa: F401


@pytest.mark.parametrize(
    ("dev_f1", "is_pruned"), [(0.9, False), (0.847, False), (0.84, True), (0.0, True), (None, True)]
)
def test_trailing_trial_is_pruned_unless_tied(start_job, dev_f1, is_pruned):
    (search,) = start_job("tune").create_tasks(0)
    decisions = []
    for score in (0.85, dev_f1):
        run = search.get_next_run()
        run.history = [EpochMetrics(1, 10, 0.003, 0.2, 0.001, score, 1000, 1)]
        decisions.append(search.should_prune(run, 1))
    assert decisions == [False, is_pruned]


@pytest.mark.parametrize(
    ("tuned_f1", "expected_trial", "message"), [(0.7, 1, "No trials beat"), (0.9, 2, "The best trials score 90.00")]
)
def test_merged_f1_decides_selection(start_job, reporter, monkeypatch, tuned_f1, expected_trial, message):
    job = start_job("tune")
    search = finish_search(*job.create_tasks(0))
    monkeypatch.setattr(search, "get_best_run", lambda: search.runs[1])
    monkeypatch.setattr(trial_selection, "_compute_dev_f1", lambda job, runs: 0.8 if runs[0].trial == 1 else tuned_f1)
    assert [run.trial for run in job.select_runs()] == [expected_trial]
    assert message in reporter.messages[-1]
