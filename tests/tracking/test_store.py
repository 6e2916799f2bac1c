"""Faults of the MLflow store: interrupted creation, a moved directory, a failing artifact store, an old server."""

import json
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path

import pytest
import sqlalchemy
from mlflow import MlflowClient

import nerdist
from nerdist.corpus import Document
from nerdist.jobs import driver
from nerdist.model import save_model
from nerdist.tracking import database
from nerdist.tracking.database import create_database
from nerdist.tracking.store import MlflowStore
from tests.jobs.in_process import remove_labels, without_ray  # noqa: F401
from tests.s3 import s3_bucket, s3_server  # noqa: F401
from tests.support import TINY_SETTINGS, get_tiny_model, load_sample_sentences

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("without_ray")]
TOKENS = [sentence.tokens for sentence in load_sample_sentences("test")[:5]]


@pytest.fixture
def options(tmp_path):
    nerdist.write([Document(remove_labels(load_sample_sentences("train")[:40], "ORG"))], tmp_path / "train.jsonl")
    return TINY_SETTINGS | {"train": tmp_path / "train.jsonl", "output": "model", "epochs": 1}


def interrupt_creation(create, statement_count):
    """Calls `create`, and raises KeyboardInterrupt in it after `statement_count` CREATE TABLE statements."""
    counter = count(1)

    def interrupt(connection, cursor, statement, *rest):
        if statement.lstrip().startswith("CREATE TABLE") and next(counter) == statement_count:
            raise KeyboardInterrupt

    sqlalchemy.event.listen(sqlalchemy.Engine, "after_cursor_execute", interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            create()
    finally:
        sqlalchemy.event.remove(sqlalchemy.Engine, "after_cursor_execute", interrupt)


def test_interrupted_creation_leaves_no_database(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "create_database", create_database)
    interrupt_creation(lambda: MlflowStore().client, 20)
    assert [path.name for path in tmp_path.iterdir() if path.suffix != ".lock"] == []
    assert MlflowStore().find_runs({}) == []


def test_full_disk_during_creation(tmp_path):
    script = """
import resource, signal, sys
from nerdist.tracking.store import MlflowStore, TrackingError
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
store = MlflowStore()
try:
    with store.translate_errors():
        store.client
except TrackingError as error:
    sys.exit(str(error))
"""
    process = subprocess.run([sys.executable, "-B", "-c", script], capture_output=True, text=True)
    assert process.stderr.startswith("MLflow at")
    assert process.stderr.count("\n") == 1
    assert not (tmp_path / "mlflow.db").exists()
    assert MlflowStore().find_runs({}) == []


@pytest.mark.parametrize("statement_count", [1, 9, 45])
def test_half_created_database_recovers(tmp_path, statement_count):
    interrupt_creation(lambda: MlflowClient(f"sqlite:///{tmp_path / 'half.db'}"), statement_count)
    shutil.copy(tmp_path / "half.db", tmp_path / "mlflow.db")  # MLflow caches its connections by path
    assert MlflowStore().find_runs({}) == []


def test_foreign_database_is_not_replaced(tmp_path):
    with closing(sqlite3.connect("mlflow.db")) as connection:
        connection.executescript(
            "CREATE TABLE experiments (name); CREATE TABLE notes (text); INSERT INTO notes VALUES (1)"
        )
    content = (tmp_path / "mlflow.db").read_bytes()
    assert not database.is_uninitialized(tmp_path / "mlflow.db")
    assert (tmp_path / "mlflow.db").read_bytes() == content


@pytest.mark.parametrize("transfer", [shutil.move, shutil.copytree])
def test_moved_store(tmp_path, monkeypatch, options, transfer):
    old_directory = tmp_path / "old é 100%"
    new_directory = tmp_path / "new #2"
    old_directory.mkdir()
    monkeypatch.chdir(old_directory)
    result = nerdist.train(**options)
    expected = nerdist.load("model").predict(TOKENS)
    transfer(old_directory, new_directory)
    old_paths = sorted(old_directory.rglob("*"))
    monkeypatch.chdir(new_directory)

    assert nerdist.load("models:/model@champion").predict(TOKENS) == expected
    nerdist.merge(result.run_id, output="merged")
    assert nerdist.load("models:/merged/1").predict(TOKENS) == expected
    assert sorted(old_directory.rglob("*")) == old_paths
    assert old_directory.exists() == bool(old_paths)
    with closing(sqlite3.connect("mlflow.db")) as connection:
        assert not any(f"{tmp_path.name}/old" in line for line in connection.iterdump() if "mlruns" in line)


def test_moved_store_without_artifacts(tmp_path, monkeypatch, options):
    (tmp_path / "old").mkdir()
    monkeypatch.chdir(tmp_path / "old")
    MlflowStore().find_runs({})
    monkeypatch.chdir((tmp_path / "old").rename(tmp_path / "new"))
    nerdist.train(**options)
    assert not (tmp_path / "old").exists()


def test_custom_artifact_location_is_kept(tmp_path):
    location = (tmp_path / "shared" / "mlruns").as_uri()
    MlflowStore().client.create_experiment("nerdist", location)
    assert MlflowStore().client.get_experiment_by_name("nerdist").artifact_location == location


def test_rerun_registers_after_s3_error(s3_server, s3_bucket, options):  # noqa: F811
    MlflowStore().client.create_experiment("nerdist", f"s3://{s3_bucket}/artifacts")
    s3_server.delete_bucket(Bucket=s3_bucket)
    with pytest.raises(nerdist.NerdistError, match=r"(?s)NoSuchBucket.*the model is saved in model"):
        nerdist.train(**options)
    expected = nerdist.load("model").predict(TOKENS)

    s3_server.create_bucket(Bucket=s3_bucket)
    nerdist.train(**options)
    assert nerdist.load("models:/model@champion").predict(TOKENS) == expected


def test_output_url(s3_bucket, options):  # noqa: F811
    url = f"s3://{s3_bucket}/models/news"
    result = nerdist.train(**options | {"output": url})
    assert (result.name, str(result.output)) == ("news", url)
    assert not Path("s3:").exists()
    assert nerdist.load(url).predict(TOKENS) == nerdist.load("models:/news/1").predict(TOKENS)


class Mlflow2Handler(BaseHTTPRequestHandler):
    """Knows one experiment, and answers other endpoints as Flask does an unknown route."""

    def do_GET(self):
        if "experiments/get-by-name" not in self.path:
            return self.do_POST()
        self.send_response(200)
        self.end_headers()
        return self.wfile.write(json.dumps({"experiment": {"experiment_id": "1", "name": "nerdist"}}).encode())

    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_error(404)


def test_old_server_fails_before_training(tmp_path, monkeypatch, options):
    monkeypatch.setattr(driver, "open_executor", lambda *arguments, **keywords: pytest.fail("training started"))
    save_model(get_tiny_model(), tmp_path / "existing")
    with ThreadingHTTPServer(("127.0.0.1", 0), Mlflow2Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.server_port}")
        try:
            with pytest.raises(nerdist.NerdistError, match=r"no logged-models API.*MLflow 3"):
                nerdist.train(**options)
            with pytest.raises(nerdist.NerdistError, match="no logged-models API"):
                nerdist.merge("existing", output="merged")
        finally:
            server.shutdown()


def test_merging_unselected_trial_explains_cause(options):
    """The second trial's learning rate is too small to beat the first's."""
    result = nerdist.tune(**options, trials=2, lr_decay=0, search={"lr": [1e-9], "lr_decay": None})
    [trial] = MlflowStore().find_runs({"nerdist.child": "0-2"})
    message = rf"trial 2 of LOC\+PER, which the search did not select.*parent run {result.run_id}.*: --set lr=1e-09$"
    with pytest.raises(nerdist.NerdistError, match=message):
        nerdist.merge(trial.info.run_id, output="merged")


def test_merging_merge_run_explains_cause(options):
    result = nerdist.train(**options)
    merged = nerdist.merge(result.run_id, output="merged")
    with pytest.raises(nerdist.NerdistError, match="the run of a merge"):
        nerdist.merge(merged.run_id, output="again")
