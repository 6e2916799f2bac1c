"""Jobs on real MLflow whose runs train in this process, without Ray."""

from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from nerdist.config import Recipe
from nerdist.jobs import driver
from nerdist.jobs.job import JobErrors
from nerdist.jobs.planning.request import Request
from nerdist.jobs.reporting import Reporter
from nerdist.jobs.runs import Run
from nerdist.jobs.train import open_tagger_job
from nerdist.tracking import database
from nerdist.tracking.database import create_database
from nerdist.tracking.store import MlflowStore
from nerdist.training import create_trainer
from tests.support import TINY_SETTINGS


class RecordingReporter(Reporter):
    def __init__(self):
        self.messages = []
        self.warnings = []

    def log_message(self, text):
        self.messages.append(text)

    def warn(self, text):
        self.warnings.append(text)


def train_run(run):
    """Trains the epochs that the run's checkpoint lacks, and ends the run."""
    run.start()
    trainer = create_trainer(run.spec, resume=run.load_checkpoint())
    while not trainer.is_finished:
        run.record_epoch(trainer.run_epoch(), trainer.create_checkpoint().to_bytes())
    run.end(run.reached_limit)
    return run


def finish_search(search):
    """Trains the search's remaining trials, without pruning."""
    while search.has_next_run(timed_out=False):
        train_run(search.get_next_run())
        search.report_finished_trials()
    return search


class InProcessExecutor:
    """Executes runs and searches sequentially."""

    def execute(self, tasks):
        errors = JobErrors()
        for task in tasks:
            execute_task = train_run if isinstance(task, Run) else finish_search
            with errors.capture(task.context):
                execute_task(task)
        return errors


@cache
def create_empty_database():
    """Returns the bytes of a new mlflow.db, whose migrations take seconds."""
    with TemporaryDirectory() as directory:
        create_database(Path(directory, "mlflow.db"))
        return Path(directory, "mlflow.db").read_bytes()


@pytest.fixture
def without_ray(tmp_path, monkeypatch, single_thread):
    """Makes `train`, `tune` and `pretrain` run in this process, in an empty working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(driver, "open_executor", lambda *arguments, **options: nullcontext(InProcessExecutor()))
    monkeypatch.setattr(database, "create_database", lambda file: file.write_bytes(create_empty_database()))


def remove_labels(sentences, *labels):
    filtered_sentences = []
    for sentence in sentences:
        entities = [span for span in sentence.entities if span.label not in labels]
        filtered_sentences.append(replace(sentence, entities=entities))
    return filtered_sentences


def select_without_label(sentences, label):
    return [sentence for sentence in sentences if all(span.label != label for span in sentence.entities)]


def write_tiny_corpus():
    """Writes train.conll and dev.conll, with one flat group, to the working directory."""
    Path("train.conll").write_text("Anna B-PER\nvisited O\nOmbria B-LOC\n\nPiotr B-PER\nleft O\n\n" * 5)
    Path("dev.conll").write_text("Anna B-PER\nleft O\nOmbria B-LOC\n")


@pytest.fixture(scope="module")
def mlflow_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("mlflow")
    (directory / "mlflow.db").write_bytes(create_empty_database())
    return directory


@pytest.fixture
def reporter():
    return RecordingReporter()


@pytest.fixture
def start_job(tmp_path, monkeypatch, mlflow_directory, reporter):
    """Opens a job on the tiny corpus. Each call closes the previous job, like a repetition of the same command."""
    monkeypatch.chdir(mlflow_directory)
    store = MlflowStore()
    monkeypatch.chdir(tmp_path)
    write_tiny_corpus()

    def start_job(command, recipe=None, **overrides):
        stack.close()
        request = Request(
            recipe=Recipe(recipe),
            overrides=TINY_SETTINGS | {"epochs": 1, "trials": 2} | overrides,
            train="train.conll",
            dev="dev.conll",
            output=Path("model"),
            name="model",
        )
        return stack.enter_context(open_tagger_job(request, command, store, reporter))

    with ExitStack() as stack:
        yield start_job
