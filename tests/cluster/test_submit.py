"""`ray up`, `ray submit` and `ray down` on cluster-ssh.yaml, with one machine as both client and head."""

import json
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from tests.cluster.machines import HOME, OFFLINE_ENVIRONMENT, ROOT, TINY_OPTIONS, Machine, require_programs

pytestmark = pytest.mark.integration

SSHD = "/usr/sbin/sshd"
UBUNTU_BASHRC = "case $- in *i*) ;; *) return;; esac\n"
RAY = f"cd {shlex.quote(str(ROOT))}; ray"  # the cluster file's mounts are relative to the repository
PRINT_THREAD_LIMIT_SCRIPT = """
import os
from nerdist.runtime import configure_openmp

configure_openmp()
print("limit:", os.environ.get("OMP_NUM_THREADS"))
"""


@dataclass(frozen=True)
class ClusterSession:
    """The output of the commands that ran while the cluster was up."""

    submit_output: str
    thread_limit_output: str


def create_cluster_config():
    """Returns the shipped cluster file, filled in, and linked to this environment in place of a new installation."""
    text = (ROOT / "cluster-ssh.yaml").read_text()
    placeholders = {"HEAD_IP": "127.0.0.1", "WORKER_IPS": "", "USER": "tester", "KEY_FILE": f"{HOME}/key"}
    for name, value in placeholders.items():
        text = text.replace(f"FILL_IN_{name}", value)
    config = yaml.safe_load(text)
    assert "pip install" in config["setup_commands"].pop()
    config["setup_commands"].append(f"ln -s {shlex.quote(sys.prefix)} ~/nerdist-venv")
    config["file_mounts"]["~/data"] = f"{HOME}/no-corpora"
    return yaml.safe_dump(config)


def start_sshd(machine):
    """Starts sshd for one user, who has the machine's HOME and only the variable that keeps Ray on loopback."""
    (machine.home / "passwd").write_text(f"tester:*:0:0::{HOME}:/bin/bash\n{Path('/etc/passwd').read_text()}")
    (machine.home / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1\nHostKey {HOME}/host_key\nAuthorizedKeysFile {HOME}/key.pub\n"
        "StrictModes no\nPasswordAuthentication no\nPidFile none\nSetEnv RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0\n"
    )
    machine.run("mount --bind passwd /etc/passwd")
    machine.run("for key in key host_key; do ssh-keygen -qt ed25519 -N '' -f $key; done")
    machine.run("mount -t tmpfs tmpfs /var/log")  # where sshd records logins
    machine.start(f"{SSHD} -De -f sshd_config").wait_for_output("Server listening")


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    require_programs(SSHD, "ssh", "ssh-keygen", "rsync", "curl")
    with Machine(tmp_path_factory.mktemp("submit"), OFFLINE_ENVIRONMENT) as machine:
        (machine.home / "no-corpora").mkdir()
        (machine.home / ".bashrc").write_text(UBUNTU_BASHRC)
        (machine.home / "cluster.yaml").write_text(create_cluster_config())
        (machine.home / "print_thread_limit.py").write_text(PRINT_THREAD_LIMIT_SCRIPT)
        start_sshd(machine)
        yield machine


@pytest.fixture(scope="module", autouse=True)
def session(machine):
    """Starts the cluster, submits a search, and stops the cluster. The tests inspect what remains."""
    machine.run(f"{RAY} up --yes ~/cluster.yaml")
    options = f"--trials 2 --set epochs=1 {TINY_OPTIONS}"
    submit_output = machine.run(f"{RAY} submit ~/cluster.yaml tune/conll.py -- {options}")
    thread_limit_output = machine.run(f"{RAY} exec ~/cluster.yaml 'python print_thread_limit.py'")
    machine.run(f"{RAY} down --yes ~/cluster.yaml")
    return ClusterSession(submit_output, thread_limit_output)


def test_source_is_copied_to_head(machine):
    assert (machine.home / "src/nerdist/nerdist/recipes/conll.yaml").exists()


def test_script_falls_back_to_sample(session):
    assert "Tuning on the bundled synthetic sample" in session.submit_output


def test_script_joins_running_cluster(machine):
    assert len(list((machine.directory / "ray").glob("session_2*"))) == 1


def test_launcher_thread_limit_is_removed(session):
    assert "limit: None" in session.thread_limit_output


def test_mlflow_listens_on_loopback(machine):
    local_addresses = [line.split()[3] for line in machine.run("ss -Hltn sport = :5000").splitlines()]
    assert local_addresses == ["127.0.0.1:5000"]


def test_ray_down_stops_ray(machine):
    assert "gcs_server" not in machine.run("ps -eo comm=")


def test_mlflow_outlives_cluster(machine):
    assert machine.get_champion("sample")["version"] == "1"
    assert machine.get_run_statuses() == {"FINISHED"}
    assert {"mlflow.db", "artifacts", "models"} <= {path.name for path in machine.home.glob("nerdist-storage/*")}


def test_registered_model_predicts_over_ssh(machine):
    (machine.home / "in.jsonl").write_text('{"tokens": ["Anna", "left", "."]}\n')
    ssh = "ssh -i key -o StrictHostKeyChecking=no tester@127.0.0.1"
    machine.run(f"{ssh} nerdist predict models:/sample@champion in.jsonl out.jsonl")
    assert "entities" in json.loads((machine.home / "out.jsonl").read_text())
