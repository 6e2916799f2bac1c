"""Training under signals, a full disk, killed processes and an MLflow outage.

Every command pays for new Ray workers, so the scenarios are chains of fixtures in which one command's recovery is the
next one's fault. Each fixture returns a snapshot, and a test never reads state that a later fixture changes.
"""

import errno
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

import pytest

from nerdist.jobs.storage.checkpoint_store import CheckpointStore
from tests.jobs.harness import (
    CliSandbox,
    find_free_port,
    format_overrides,
    get_descendants,
    get_live_processes,
    kill_process_group,
    kill_process_tree,
    read_until,
    run_server,
    wait_for_exit,
)
from tests.shared_ray import ONE_CPU_ENVIRONMENT

pytestmark = pytest.mark.integration

EPOCH_COUNT = 12
LONG_OPTIONS = format_overrides({"epochs": EPOCH_COUNT, "patience": 99})
ENDLESS_OPTIONS = format_overrides({"epochs": 999, "patience": 999})


@dataclass(frozen=True)
class Snapshot:
    """What a command printed and left behind."""

    output: str
    run_statuses: list[str] = field(default_factory=list)
    live_processes: list = field(default_factory=list)
    weights: bytes | None = None


def read_weights(model_directory):
    return (model_directory / "parts/0/weights.safetensors").read_bytes()


def get_job_runs(sandbox, name):
    """Returns the parent runs called `name`, each followed by its child runs."""
    runs = []
    for run in sandbox.get_runs():
        if run.info.run_name == name:
            runs += [run, *sandbox.get_child_runs(run.info.run_id)]
    return runs


def get_job_statuses(sandbox, name):
    return [run.info.status for run in get_job_runs(sandbox, name)]


@pytest.fixture(scope="module")
def signal_sandbox(tmp_path_factory):
    with CliSandbox(tmp_path_factory.mktemp("signals")) as sandbox:
        sandbox.environment |= ONE_CPU_ENVIRONMENT
        yield sandbox


@pytest.fixture(scope="module")
def interrupted(signal_sandbox, flat_corpus):
    """Snapshots by command: of a `tune` after SIGTERM, and of a `train` after Ctrl-C.

    They start together without an MLflow database, so both try to create it.
    """
    # A shell's background job ignores SIGINT, and child processes would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    options = [*flat_corpus.options, *ENDLESS_OPTIONS]
    tuning = signal_sandbox.start("tune", *options, "--trials=1", "--output=tune")
    training = signal_sandbox.start("train", *options, "--output=train")

    def interrupt(name, command, send_signal):
        read_until(command, "epoch 2,")
        descendants = get_descendants(command)
        send_signal()
        output = wait_for_exit(command, status=130)
        return Snapshot(output, get_job_statuses(signal_sandbox, name), get_live_processes(descendants))

    with ThreadPoolExecutor() as executor:
        futures = {
            "tune": executor.submit(interrupt, "tune", tuning, partial(os.kill, tuning.pid, signal.SIGTERM)),
            "train": executor.submit(interrupt, "train", training, partial(os.killpg, training.pid, signal.SIGINT)),
        }
    return {name: future.result() for name, future in futures.items()}


@pytest.fixture(scope="module")
def restarted(signal_sandbox, interrupted, flat_corpus, shared_ray):
    """The interrupted `train`, run again with other settings. It trains from the start without any fault."""
    parent_run = get_job_runs(signal_sandbox, "train")[0]
    signal_sandbox.mlflow.update_run(parent_run.info.run_id, "RUNNING")  # as SIGKILL would have left it
    with shared_ray.join():
        output = signal_sandbox.invoke("train", *flat_corpus.options, *LONG_OPTIONS, "--output=train")
    return Snapshot(output, get_job_statuses(signal_sandbox, "train"), weights=read_weights(signal_sandbox / "train"))


@pytest.mark.parametrize("command", ["tune", "train"])
def test_signal_prints_how_to_resume(interrupted, command):
    assert interrupted[command].output.endswith("Run the same command again to resume.\n")
    assert "SIG" not in interrupted[command].output


@pytest.mark.parametrize("command", ["tune", "train"])
def test_signal_leaves_no_process(interrupted, command):
    assert interrupted[command].live_processes == []


@pytest.mark.parametrize("command", ["tune", "train"])
def test_signal_marks_runs_killed(interrupted, command):
    assert interrupted[command].run_statuses == ["KILLED"] * 2


def test_changed_settings_restart_training(restarted):
    assert "Starting afresh" in restarted.output
    assert "epoch 1," in restarted.output


def test_restart_closes_stale_runs(restarted):
    assert restarted.run_statuses == ["KILLED"] * 2 + ["FINISHED"] * 2


@pytest.fixture(scope="module")
def crash_sandbox(tmp_path_factory):
    with CliSandbox(tmp_path_factory.mktemp("crashes")) as sandbox:
        sandbox.environment |= ONE_CPU_ENVIRONMENT
        sandbox.copy_empty_database()
        yield sandbox


@pytest.fixture(scope="module")
def train_arguments(flat_corpus):
    return ["train", *flat_corpus.options, *LONG_OPTIONS, "--output=model"]


@pytest.fixture(scope="module")
def disk_full(crash_sandbox, train_arguments, shared_ray):
    """The first attempt, whose disk is full after one checkpoint."""
    write_file = CheckpointStore.write_file

    def write_only_once(store, name, content):
        if store.read_file(name):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write_file(store, name, content)

    with shared_ray.join(), pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(CheckpointStore, "write_file", write_only_once)
        output = crash_sandbox.invoke(*train_arguments, status=1)
    return Snapshot(output, crash_sandbox.get_run_statuses())


@pytest.fixture(scope="module")
def driver_killed(crash_sandbox, train_arguments, disk_full):
    """The second attempt, which gets SIGKILL together with its private Ray."""
    command = crash_sandbox.start(*train_arguments)
    output = read_until(command, "epoch 3,")
    kill_process_tree(command)
    return Snapshot(output)


@pytest.fixture(scope="module")
def worker_killed(crash_sandbox, train_arguments, driver_killed, shared_ray):
    """The third attempt, which loses its worker and finishes."""
    with shared_ray.join():
        output = crash_sandbox.invoke(*train_arguments, triggers={"epoch 6,": shared_ray.kill_train_worker})
    return Snapshot(output, crash_sandbox.get_run_statuses(), weights=read_weights(crash_sandbox / "model"))


def test_full_disk_fails_with_advice(disk_full):
    error_line = disk_full.output.splitlines()[-1]
    assert error_line.startswith("Error: ")
    assert "No space left" in error_line
    assert "same command again" in error_line
    assert disk_full.run_statuses == ["FAILED"] * 2


def test_full_disk_keeps_last_checkpoint(driver_killed):
    assert "Resuming LOC+PER after epoch 1." in driver_killed.output


def test_killed_driver_resumes(worker_killed):
    assert "Resuming LOC+PER after epoch" in worker_killed.output
    assert "epoch 1," not in worker_killed.output
    assert "epoch 2," not in worker_killed.output


def test_killed_worker_resumes(worker_killed):
    assert "lost its worker. Resuming after epoch" in worker_killed.output


def test_faults_do_not_change_weights(worker_killed, restarted):
    assert worker_killed.weights == restarted.weights


def test_resumed_runs_log_each_epoch_once(crash_sandbox, worker_killed):
    assert worker_killed.run_statuses == ["FINISHED"] * 2
    [child_run] = crash_sandbox.get_child_runs(crash_sandbox.get_champion("model").run_id)
    history = crash_sandbox.mlflow.get_metric_history(child_run.info.run_id, "loss")
    assert [metric.step for metric in history] == list(range(1, EPOCH_COUNT + 1))


def test_mlflow_outage_loses_no_training(sandbox, flat_corpus, shared_ray):
    port = find_free_port()
    sandbox.environment |= {
        "MLFLOW_TRACKING_URI": f"http://me:secret@127.0.0.1:{port}",
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    sandbox.copy_empty_database("server.db")
    arguments = ["train", *flat_corpus.options, "--set=epochs=3", "--output=model"]

    def start_server():
        options = ["--backend-store-uri=sqlite:///server.db", "--workers=1", f"--port={port}"]
        return run_server(sandbox.start("server", *options, module="mlflow"), f"http://127.0.0.1:{port}/health")

    with start_server() as server, shared_ray.join():
        output = sandbox.invoke(*arguments, status=1, triggers={"epoch 1,": partial(kill_process_group, server)})
    assert "run the same command again" in output
    assert "secret" not in output
    saved_weights = read_weights(sandbox / "model")

    with start_server(), shared_ray.join():
        output = sandbox.invoke(*arguments)
        assert "has finished already" in output
        assert "epoch 1," not in output
        assert sandbox.get_run_statuses() == ["FINISHED"] * 2
        assert sandbox.get_runs()[1].data.metrics["epoch"] == 3
        sandbox.invoke("predict", "models:/model@champion", flat_corpus.dev, "out.jsonl")
    assert read_weights(sandbox / "model") == saved_weights
