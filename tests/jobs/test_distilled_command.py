"""The `distilled` recipe as a command: on Ray, and after SIGKILL in each of its stages."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import ray
import yaml

import nerdist
from nerdist.corpus import Document
from tests.jobs.in_process import remove_labels
from tests.support import TINY_SETTINGS, get_tiny_transformer, load_sample_sentences

pytestmark = pytest.mark.integration


@pytest.fixture(autouse=True)
def write_inputs(sandbox):
    documents = [Document([sentence]) for sentence in remove_labels(load_sample_sentences("train")[:160], "ORG")]
    nerdist.write(documents[:60], sandbox / "train.jsonl")
    nerdist.write(documents[60:], sandbox / "text.jsonl")
    teacher = TINY_SETTINGS | {"transformer": get_tiny_transformer()}
    (sandbox / "recipe.yaml").write_text(yaml.dump({"extends": "distilled", "teacher": teacher, **TINY_SETTINGS}))
    sandbox.copy_empty_database()


def test_one_command_on_ray(sandbox, shared_ray, monkeypatch):
    connections = []
    initialize_ray = ray.init

    def count_connection(*arguments, **options):
        connections.append(initialize_ray(*arguments, **options))

    monkeypatch.setattr(ray, "init", count_connection)
    with shared_ray.join():
        output = sandbox.invoke(
            "train", "recipe.yaml", "--train", "train.jsonl", "--unlabelled", "text.jsonl", "--output", "model"
        )
    assert len(connections) == 1
    assert re.search(r"teacher +model\.teacher +[\d.]+ +- +[\d,]+\s+student +model +[\d.]+ +- +[\d,]+", output), output
    assert set(sandbox.get_run_statuses()) == {"FINISHED"}
    student_run = sandbox.mlflow.get_run(sandbox.get_champion("model").run_id).data
    teacher_run = sandbox.mlflow.get_run(sandbox.get_champion("model-teacher").run_id).data
    assert student_run.params["teachers"] == "['models:/model-teacher/1']"
    assert student_run.params["dev_fingerprint"] == teacher_run.params["dev_fingerprint"]
    assert student_run.metrics["teacher_dev_f1"] == teacher_run.metrics["dev_f1"]


def test_resumes_in_each_stage(sandbox):
    # The event at which each process is killed, and the evidence that the next one resumes there.
    stages = [
        ("teacher: embedding 0.5", r"Embedding .*\nteacher: embedding 0\.[1-5]"),
        ("teacher: LOC+PER epoch 1", r"teacher: Resuming LOC\+PER after epoch 1"),
        ("registering model-teacher.", r"teacher: Resuming: LOC\+PER has finished already"),
        ("labelling 0.5", r"Reusing the teacher(?s:.*)Resuming labelling"),
        ("LOC+PER epoch 1", r"are cached\.(?s:.*)\nResuming LOC\+PER after epoch 1"),
        ("registering model.", r"\nResuming: LOC\+PER has finished already"),
    ]
    arguments = [*(f"model={event}" for event, _ in stages), "model", "baseline"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2]), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "tests.jobs.interrupted_distillation", *arguments]
    subprocess.run(command, cwd=sandbox.directory, env=environment, check=True, timeout=600)

    for index, (_, pattern) in enumerate(stages, 1):
        log = (sandbox / f"{index}.log").read_text()
        assert re.search(pattern, log), log
    assert nerdist.load(sandbox / "model").compute_digest() == nerdist.load(sandbox / "baseline").compute_digest()
    assert [int(sandbox.get_champion(name).version) for name in ("model", "model-teacher")] == [1, 1]
    assert sandbox.get_run_statuses() == ["FINISHED"] * 8
