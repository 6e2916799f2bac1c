"""What a job keeps between commands, tested with real MLflow and with training in this process."""

# Imported fixtures are also parameter names.
# ruff: noqa: F811

import json
import queue
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml

from nerdist.errors import NerdistError
from nerdist.files import to_path
from nerdist.jobs.storage.checkpoint_store import lock_output_directory
from nerdist.jobs.tuning.search import HyperparameterSearch
from nerdist.model import NestedModel, load_model, save_model
from nerdist.tracking.parts import load_parts, log_parts
from nerdist.tracking.run_logger import PARENT_RUN_KEY
from tests.damage import flip_one_bit, truncate_file, zero_second_half
from tests.jobs.in_process import finish_search, mlflow_directory, reporter, start_job, train_run  # noqa: F401

STORED_MODEL = Path(__file__).parents[1] / "stored/1/model"


def get_parent_run_id(job):
    return job.context.run_logger.run_ids[PARENT_RUN_KEY]


@pytest.mark.parametrize("damage", [zero_second_half, flip_one_bit, truncate_file])
def test_damaged_checkpoint_is_recomputed(start_job, reporter, damage):
    job = start_job("train")
    run = train_run(*job.create_tasks(0))
    expected = job.load_tagger(run).compute_digest()
    damage(run.checkpoint_path)
    with pytest.raises(NerdistError, match=f"{run.checkpoint_path} is damaged.*same command again"):
        job.load_tagger(run)

    resumed_job = start_job("train")
    (resumed_run,) = resumed_job.create_tasks(0)
    assert reporter.messages[-1].startswith(f"{run.checkpoint_path} is damaged")
    assert resumed_run.history == []
    assert resumed_job.load_tagger(train_run(resumed_run)).compute_digest() == expected


def test_damaged_trial_is_recomputed(start_job):
    job = start_job("tune")
    first_trial = finish_search(*job.create_tasks(0)).runs[0]
    expected = job.load_tagger(first_trial).compute_digest()
    zero_second_half(first_trial.checkpoint_path)
    resumed_job = start_job("tune")
    search = finish_search(*resumed_job.create_tasks(0))
    assert len(search.runs) == 2
    assert resumed_job.load_tagger(search.runs[0]).compute_digest() == expected


@pytest.mark.parametrize("damage", [flip_one_bit, truncate_file])
def test_damaged_search_records_restart_job(start_job, reporter, damage):
    job = start_job("tune")
    finish_search(*job.create_tasks(0))
    record_path = job.context.checkpoint_store.directory / "0.json"
    damage(record_path)
    restarted_job = start_job("tune")
    assert f"Starting afresh: {record_path} is damaged." in reporter.messages
    assert list(restarted_job.context.checkpoint_store.directory.iterdir()) == []
    assert get_parent_run_id(restarted_job) != get_parent_run_id(job)


def test_legacy_search_records_resume(start_job):
    job = start_job("tune")
    expected = [run.history for run in finish_search(*job.create_tasks(0)).runs]
    checkpoint_store = job.context.checkpoint_store
    checkpoint_store.write_file("0.json", json.dumps(checkpoint_store.read_records("0.json")).encode())
    resumed_search = HyperparameterSearch(start_job("tune"), job.plan.parts[0])
    assert [run.history for run in resumed_search.runs] == expected


def test_damaged_part_in_mlflow_is_named(start_job, mlflow_directory):
    job = start_job("train")
    run = train_run(*job.create_tasks(0))
    run_logger = job.context.run_logger
    child_id = run_logger.run_ids[run.key]
    log_parts(run_logger.store, get_parent_run_id(job), {child_id: job.load_tagger(run)})
    zero_second_half(next(mlflow_directory.rglob(f"{child_id}/**/weights.safetensors")))
    with pytest.raises(NerdistError, match=f"runs:/{child_id}/tagger/weights.safetensors is damaged"):
        load_parts(run_logger.store, get_parent_run_id(job))


@pytest.fixture
def http_address(tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("setting", ["word_lists", "vectors"])
def test_credentials_are_not_stored(start_job, reporter, http_address, mlflow_directory, setting):
    Path("words.txt").write_text("Anna 1 2\nPiotr 3 5\n")
    url = f"http://me:s3cr3t@{http_address}/words.txt?token=s3cr3t/s3cr3t"
    if setting == "word_lists":
        job = start_job("tune", "search", word_lists=[url])
    else:
        job = start_job("tune", vectors=url, search={"vectors": [url, f"{url}2"]})
    finish_search(*job.create_tasks(0))
    (run,) = job.select_runs()
    save_model(NestedModel([job.load_tagger(run)]), Path("model"))
    job.context.run_logger.finish_job()

    stored_files = [path for path in (*Path("model").rglob("*"), *mlflow_directory.rglob("*")) if path.is_file()]
    assert [path for path in stored_files if b"s3cr3t" in path.read_bytes()] == []
    assert "s3cr3t" not in "".join(reporter.messages)
    recipe_path = next(mlflow_directory.rglob(f"{get_parent_run_id(job)}/**/best.yaml"))
    public_url = f"http://{http_address}/words.txt"
    assert yaml.safe_load(recipe_path.read_text())[setting] in (public_url, [public_url])


@pytest.mark.parametrize("outputs", [("model", "../model"), ("memory://ner/model", "memory://ner/model/")])
def test_second_command_waits_then_reports_replacement(tmp_path, monkeypatch, outputs):
    first_output, second_output = map(to_path, outputs)
    events = queue.Queue()

    def run_second_command():
        with lock_output_directory(second_output, events.put):
            events.put("started")

    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path)
    with lock_output_directory(first_output, events.put):
        monkeypatch.chdir(tmp_path / "other")
        thread = threading.Thread(target=run_second_command)
        thread.start()
        assert events.get(timeout=60).startswith("Waiting for another command")
        save_model(load_model(STORED_MODEL), second_output)
        assert events.empty()
    thread.join()
    assert "holds an earlier model" in events.get_nowait()
    assert events.get_nowait() == "started"
    assert list(tmp_path.glob("*.lock")) == []
