"""When the driver opens its executor, and how it isolates the failure of a job."""

# Imported fixtures are also parameter names.
# ruff: noqa: F811

from contextlib import nullcontext
from pathlib import Path

import pytest

import nerdist
from nerdist.jobs import driver, tagger_job
from nerdist.tracking.store import TrackingError
from tests.jobs.in_process import InProcessExecutor, without_ray, write_tiny_corpus  # noqa: F401
from tests.support import TINY_SETTINGS

OPTIONS = TINY_SETTINGS | {"output": "model", "epochs": 1}
CORPORA = {"train": "train.conll", "dev": "dev.conll"}


class RecordingExecutor(InProcessExecutor):
    def __init__(self):
        self.stages = []

    def execute(self, tasks):
        self.stages.append([task.name for task in tasks])
        return super().execute(tasks)


@pytest.fixture
def executors(without_ray, monkeypatch):
    """The executors that the driver has opened."""
    executors = []

    def open_executor(*arguments, **options):
        executors.append(RecordingExecutor())
        return nullcontext(executors[-1])

    write_tiny_corpus()
    monkeypatch.setattr(driver, "open_executor", open_executor)
    return executors


@pytest.mark.parametrize("command", [nerdist.train, nerdist.tune])
def test_stages_share_one_executor(executors, command):
    command(**OPTIONS, **CORPORA, trials=1, groups=[["PER"], ["LOC"]], per_group={"PER": {"reads": ["LOC"]}})
    assert [executor.stages for executor in executors] == [[["LOC"], ["PER"]]]


def test_invalid_input_opens_no_executor(executors):
    with pytest.raises(nerdist.NerdistError, match="absent"):
        nerdist.train(**OPTIONS, train="absent.conll")
    assert executors == []


def test_trained_job_opens_no_executor(executors, monkeypatch):
    def fail_logging(*arguments):
        raise TrackingError("MLflow is down.")

    with monkeypatch.context() as patch, pytest.raises(nerdist.NerdistError, match="will not train again"):
        patch.setattr(tagger_job, "log_parts", fail_logging)
        nerdist.train(**OPTIONS, **CORPORA)
    executors.clear()
    assert nerdist.train(**OPTIONS, **CORPORA).version == "1"
    assert executors == []


def test_failed_configuration_stops_no_other(executors):
    Path("all.yaml").write_text("""
configurations:
  valid: {train: train.conll, dev: dev.conll}
  diverging: {train: train.conll, dev: dev.conll, weight_decay: 1e9}
  missing: {train: absent.conll}
""")
    with pytest.raises(nerdist.ConfigurationsFailed) as exception_info:
        nerdist.train("all.yaml", **OPTIONS)
    outcomes = exception_info.value.outcomes
    assert list(outcomes) == ["valid", "diverging", "missing"]
    assert outcomes["valid"].version == "1"
    assert "diverged" in str(outcomes["diverging"])
    assert "absent.conll" in str(outcomes["missing"])
