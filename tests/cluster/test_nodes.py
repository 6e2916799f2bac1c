"""A head with no CPUs, an MLflow server, and worker nodes that cannot see the head's files."""

import re
import secrets
from contextlib import ExitStack
from itertools import count

import pytest

import nerdist
from nerdist.corpus import Document, get_sentences
from nerdist.model import save_model
from nerdist.model.evaluation import score_model
from tests.cluster.machines import (
    HOME,
    OFFLINE_ENVIRONMENT,
    ROOT,
    TINY_OPTIONS,
    Machine,
    require_programs,
    wait_until,
    write_flat_corpus,
)
from tests.jobs.in_process import remove_labels
from tests.support import FLAIR_FILES, get_tiny_model

pytestmark = pytest.mark.integration

CORPUS_OPTIONS = f"--train corpus/train.jsonl --dev corpus/dev.jsonl {TINY_OPTIONS}"
EPOCH_COUNT = 10  # enough that the run is still training when the test kills its worker after epoch 2
LONG_OPTIONS = f"--set epochs={EPOCH_COUNT} --set patience={EPOCH_COUNT}"
NODE_ENVIRONMENT = OFFLINE_ENVIRONMENT | {
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    "RAY_health_check_period_ms": "1000",  # so that Ray detects a dead node in seconds
}
HEAD_ENVIRONMENT = NODE_ENVIRONMENT | {"RAY_ADDRESS": "127.0.0.1:6379", "MLFLOW_TRACKING_URI": "http://127.0.0.1:5000"}
WORKER_ENVIRONMENT = NODE_ENVIRONMENT | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}  # or Ray refuses to join

# The command line, in a process in which no network can run, as each needs kernels.
GUARDED_COMMAND_SCRIPT = """
from unittest.mock import patch
from nerdist.cli import main

with patch("nerdist.kernels.selection._create_cpu_kernels", side_effect=SystemExit("A network ran in the driver.")):
    main()
"""
PRINT_ALLOCATION_SCRIPT = """
import ray
from nerdist.jobs.distributed.allocation import allocate_resources, get_cluster_nodes

ray.init()
print(allocate_resources("auto", 12, get_cluster_nodes(), max_runs_per_device=1))
"""
ALTERNATE_CONNECTIONS_SCRIPT = """
import ray
from nerdist.jobs.distributed.cluster import connect_to_ray

def connect_as_caller():
    with ray.init("127.0.0.1:6379"):
        print("caller:", len(ray.nodes()) > 0)

connect_as_caller()
with connect_to_ray(print):
    print("private:", len(ray.nodes()))
connect_as_caller()
"""


class Cluster:
    """A head and its worker nodes, which share one network namespace. `exit_stack` kills them."""

    def __init__(self, directory, exit_stack):
        self._directory = directory
        self._exit_stack = exit_stack
        self._node_numbers = count(2)
        self._workers = []
        self.head = exit_stack.enter_context(Machine(directory / "head", HEAD_ENVIRONMENT))
        self.head.disable_cloud_detection()
        write_flat_corpus(self.head.home / "corpus")
        (self.head.home / "guarded.py").write_text(GUARDED_COMMAND_SCRIPT)
        mlflow_server = self.head.start(
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false mlflow server --workers 1 --backend-store-uri sqlite:///mlflow.db"
        )
        self.head.run("ray start --head --num-cpus=0 --num-gpus=0 --include-dashboard=false")
        mlflow_server.wait_for_output("Application startup complete")

    def ensure_workers(self, min_count):
        """Starts worker nodes until at least `min_count` are alive, and returns all live ones."""
        commands = [self._start_worker() for _ in range(min_count - len(self._workers))]
        for command in commands:
            command.wait_for_exit()
        return list(self._workers)

    def kill_worker(self, worker):
        worker.kill()
        self._workers.remove(worker)

    def _start_worker(self):
        number = next(self._node_numbers)
        worker = Machine(self._directory / f"node-{number}", WORKER_ENVIRONMENT, network_peer=self.head)
        self._workers.append(self._exit_stack.enter_context(worker))
        return worker.start(
            f"test ! -e {HOME}/corpus; ray start --address=127.0.0.1:6379 --node-ip-address=127.0.0.{number} "
            "--num-cpus=1 --num-gpus=0 --dashboard-agent-listen-port=0 "
            f"--min-worker-port={20 + number}000 --max-worker-port={20 + number}999"
        )


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    require_programs("curl", "ps")
    with ExitStack() as exit_stack:
        yield Cluster(tmp_path_factory.mktemp("cluster"), exit_stack)


def get_resumed_epoch(output):
    """Returns the epoch after which a run that lost its worker resumed."""
    match = re.search(r"lost its worker\. Resuming after epoch (\d+)", output)
    assert match, output
    return int(match[1])


def test_unavailable_gpu_is_reported(cluster):
    cluster.ensure_workers(2)
    output = cluster.head.run(f"nerdist train {CORPUS_OPTIONS} --output on-gpu --set device=cuda", status=1)
    assert "device is cuda, but Ray has no GPU" in output
    assert "RUNNING" not in cluster.head.get_run_statuses()


@pytest.fixture(scope="module")
def failover_output(cluster):
    """The output of a `train` whose worker node is killed. Each node must fetch the head's cached embeddings."""
    workers = cluster.ensure_workers(2)
    language_model_option = f"--set 'language_model=[{','.join(FLAIR_FILES)}]'"
    command = cluster.head.start(
        f"python guarded.py train {CORPUS_OPTIONS} {LONG_OPTIONS} {language_model_option} --output failover"
    )
    command.wait_for_output("epoch 2,")
    [active_worker] = [worker for worker in workers if worker.find_pids("ray::RayTrainWorker")]
    cluster.kill_worker(active_worker)
    return command.wait_for_exit()


def test_training_resumes_on_other_node(failover_output):
    assert get_resumed_epoch(failover_output) >= 1
    assert failover_output.count("epoch 1,") == 1
    assert f"epoch {EPOCH_COUNT}," in failover_output


def test_failover_reports_device_once(failover_output):
    assert failover_output.count("Training on CPU.") == 1


def test_failover_finishes_mlflow_runs(cluster, failover_output):
    run_id = cluster.head.get_champion("failover")["run_id"]
    run = cluster.head.call_mlflow(f"runs/get?run_id={run_id}")["run"]
    assert run["info"]["status"] == "FINISHED"
    assert "RUNNING" not in cluster.head.get_run_statuses()


def test_worker_score_equals_local_score(cluster, failover_output):
    home = cluster.head.home
    run_id = cluster.head.get_champion("failover")["run_id"]
    metrics = cluster.head.call_mlflow(f"runs/get?run_id={run_id}")["run"]["data"]["metrics"]
    [actual_f1] = [metric["value"] for metric in metrics if metric["key"] == "dev_f1"]
    expected_f1 = score_model(nerdist.load(home / "failover"), nerdist.read(home / "corpus/dev.jsonl")).f1
    assert actual_f1 == pytest.approx(expected_f1, abs=0.005)
    assert actual_f1 > 0.1


def test_guard_detects_network_in_driver(cluster, failover_output):
    output = cluster.head.run("python guarded.py predict failover corpus/dev.jsonl guarded.jsonl", status=1)
    assert "A network ran in the driver." in output


def find_trial_processes(workers):
    """Returns the node and PID of each Ray Tune trial."""
    processes = []
    for worker in workers:
        processes += [(worker, pid) for pid in worker.find_pids("ray::ImplicitFunc")]
    return processes


@pytest.fixture(scope="module")
def search_output(cluster, failover_output):
    """The output of a `tune` whose worker is killed. It needs pseudo-labels, and is compared with a champion."""
    workers = cluster.ensure_workers(1)
    sentences = remove_labels(get_sentences(nerdist.read(cluster.head.home / "corpus/train.jsonl")), "LOC")
    nerdist.write([Document([sentence]) for sentence in sentences], cluster.head.home / "partial.jsonl")
    command = cluster.head.start(
        f"python guarded.py tune --train partial.jsonl --dev corpus/dev.jsonl {LONG_OPTIONS} --trials 1 "
        "--from failover --output searched --name failover"
    )
    command.wait_for_output("epoch 2,")
    [(worker, pid)] = wait_until(lambda: find_trial_processes(workers))
    worker.run(f"kill -KILL {pid}")
    return command.wait_for_exit()


def test_search_survives_killed_worker(cluster, search_output):
    assert get_resumed_epoch(search_output) >= 1
    assert "RUNNING" not in cluster.head.get_run_statuses()


def test_workers_label_and_rescore(search_output):
    assert re.search(r"The data has no LOC\. The earlier model finds [1-9]", search_output)
    assert re.search(r"its\s+F1\s+is", search_output)


def test_prediction_needs_no_shared_storage(cluster):
    cluster.ensure_workers(1)
    home = cluster.head.home
    save_model(get_tiny_model(), home / "tiny")
    assert "Tagging with" in cluster.head.run("nerdist predict tiny corpus/dev.jsonl actual.jsonl --workers 1")
    nerdist.predict(home / "tiny", home / "corpus/dev.jsonl", home / "expected.jsonl")
    assert (home / "actual.jsonl").read_bytes() == (home / "expected.jsonl").read_bytes()


def test_allocation_counts_unstarted_gpu_nodes(cluster):
    cluster.head.run(f"mkdir cloud && cp {ROOT}/cluster.yaml cloud/ray_bootstrap_config.yaml")
    (cluster.head.home / "print_allocation.py").write_text(PRINT_ALLOCATION_SCRIPT)
    output = cluster.head.run("HOME=$PWD/cloud python print_allocation.py")
    assert "ResourceAllocation(cpus=4, gpus=1, max_concurrency=4)" in output


def test_private_ray_preserves_caller_token(cluster):
    (cluster.head.home / "alternate.py").write_text(ALTERNATE_CONNECTIONS_SCRIPT)
    cluster.head.run('mkdir -p .ray; echo "$RAY_AUTH_TOKEN" > .ray/auth_token')
    output = cluster.head.run("env -u RAY_AUTH_TOKEN -u RAY_ADDRESS python alternate.py")
    assert re.findall(r"(?m)^(?:caller|private): .*", output) == ["caller: True", "private: 1", "caller: True"]
