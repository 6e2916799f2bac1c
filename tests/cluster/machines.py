"""Machines made of Linux namespaces. Each has its own processes and /tmp, and no network interface but loopback."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from nerdist.corpus.sample import write_sample
from tests.jobs.harness import write_flat_copy

ROOT = Path(__file__).resolve().parents[2]
HOME = "/tmp/home"
TINY_OPTIONS = "--set word_hidden=16 --set char_hidden=8"
# For a Ray or MLflow that a test starts itself. They would otherwise try to reach outside addresses.
OFFLINE_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "1",
    "MLFLOW_MODEL_CATALOG_URI": "",
}

# The first argument is the new /tmp. The others are directories that must stay visible even if they are in the old one.
# The shell exits when its input closes, and the kernel then kills every other process of the machine.
_INIT_SCRIPT = """
set -e
ip link set lo up
mount -t tmpfs tmpfs /run
mkdir -p /run/old /run/sshd
mount --rbind /tmp /run/old
mount --bind "$1" /tmp
shift
for directory in "$@"; do
  case $directory in /tmp/*) mkdir -p "$directory"; mount --rbind "/run/old/${directory#/tmp/}" "$directory";; esac
done
umount --lazy /run/old
echo ready
read -r
"""
_UNSHARE = ["unshare", "--pid", "--fork", "--kill-child", "--mount", "--mount-proc"]
# Each option of nsenter, with its file in /proc/PID/ns.
_NAMESPACE_FILES = {"net": "net", "mount": "mnt", "pid": "pid_for_children"}
_SHUTDOWN_TIMEOUT_SECONDS = 60
_COMMAND_TIMEOUT_SECONDS = 480


def _skip_or_fail(reason):
    if os.environ.get("NERDIST_REQUIRE_CLUSTER_TESTS"):
        pytest.fail(reason)
    pytest.skip(reason)


def require_programs(*programs):
    missing_programs = [program for program in programs if not shutil.which(program)]
    if missing_programs:
        _skip_or_fail(f"needs {', '.join(missing_programs)}")


def _require_namespaces():
    require_programs("unshare", "nsenter", "ip", "mount")
    probe = subprocess.run([*_UNSHARE, "--net", "true"], capture_output=True, text=True)
    if probe.returncode:
        _skip_or_fail(f"needs permission to create namespaces: {probe.stderr.strip()}")


def wait_until(condition, timeout_seconds=360):
    """Polls `condition`, and returns its first true value."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"The condition is still false after {timeout_seconds} seconds."
        time.sleep(0.05)
    return value


class Machine:
    """New PID, mount and network namespaces, whose /tmp is `directory`.

    `home` is the machine's HOME as seen from outside. With `network_peer`, it shares that machine's network namespace.
    """

    def __init__(self, directory, environment=None, network_peer=None):
        _require_namespaces()
        self.directory = directory
        self.home = directory / "home"
        self.home.mkdir(parents=True)
        search_path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        self.environment = {"HOME": HOME, "PATH": search_path, "LANG": "C.UTF-8"} | (environment or {})
        self._commands = []

        if network_peer:
            unshare = ["nsenter", network_peer._get_namespace_option("net"), *_UNSHARE]
        else:
            unshare = [*_UNSHARE, "--net"]
        visible_directories = sorted({ROOT, Path(sys.prefix), Path(sys.base_prefix)})
        self._init_process = subprocess.Popen(
            [*unshare, "bash", "-c", _INIT_SCRIPT, "init", directory, *visible_directories],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._init_process.stdout.readline() == b"ready\n"

    def __enter__(self):
        return self

    def __exit__(self, *exception_info):
        self.kill()

    def kill(self):
        """Kills every process of the machine."""
        if self._init_process.returncode is not None:
            return
        self._init_process.communicate(timeout=_SHUTDOWN_TIMEOUT_SECONDS)
        for command in self._commands:
            command.process.wait(timeout=_SHUTDOWN_TIMEOUT_SECONDS)

    def start(self, script):
        """Starts a bash script in the machine's HOME."""
        nsenter = ["nsenter", *map(self._get_namespace_option, _NAMESPACE_FILES)]
        log_path = self.directory / f"command-{len(self._commands)}.log"
        command = Command([*nsenter, "bash", "-ec", f"cd\n{script}"], self.environment, log_path)
        self._commands.append(command)
        return command

    def run(self, script, status=0):
        """Runs a bash script, checks its exit status, and returns its output."""
        return self.start(script).wait_for_exit(status)

    def find_pids(self, title):
        """Returns the PIDs of the machine's processes whose command line starts with `title`."""
        rows = [line.split(maxsplit=1) for line in self.run("ps -eo pid=,args=").splitlines()]
        return [int(pid) for pid, command_line in rows if command_line.startswith(title)]

    def disable_cloud_detection(self):
        """Writes the file without which a Ray head queries cloud metadata addresses."""
        (self.home / "ray_bootstrap_config.yaml").write_text("{}")

    def call_mlflow(self, endpoint, body=None):
        """Returns the response of MLflow's REST API on port 5000. With a `body`, the request is a POST."""
        post_options = f"-H 'Content-Type: application/json' -d {shlex.quote(json.dumps(body))}" if body else ""
        return json.loads(self.run(f"curl -fsS {post_options} 'http://127.0.0.1:5000/api/2.0/mlflow/{endpoint}'"))

    def get_champion(self, name):
        return self.call_mlflow(f"registered-models/alias?name={name}&alias=champion")["model_version"]

    def get_run_statuses(self):
        experiment = self.call_mlflow("experiments/get-by-name?experiment_name=nerdist")["experiment"]
        runs = self.call_mlflow("runs/search", {"experiment_ids": [experiment["experiment_id"]]})["runs"]
        return {run["info"]["status"] for run in runs}

    def _get_namespace_option(self, namespace):
        return f"--{namespace}=/proc/{self._init_process.pid}/ns/{_NAMESPACE_FILES[namespace]}"


class Command:
    """A process whose stdout and stderr go to `log_path`."""

    def __init__(self, arguments, environment, log_path):
        self._log_path = log_path
        with log_path.open("wb") as log_file:
            self.process = subprocess.Popen(
                arguments, env=environment, stdin=subprocess.DEVNULL, stdout=log_file, stderr=subprocess.STDOUT
            )

    @property
    def output(self):
        return self._log_path.read_text(errors="replace")

    def wait_for_output(self, text):
        wait_until(lambda: text in self.output or self.process.poll() is not None)
        assert text in self.output, self.output

    def wait_for_exit(self, status=0):
        """Checks the exit status, and returns the output."""
        try:
            self.process.wait(timeout=_COMMAND_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            pytest.fail(f"The command still runs after {_COMMAND_TIMEOUT_SECONDS} seconds:\n{self.output}")
        assert self.process.returncode == status, self.output
        return self.output


def write_flat_corpus(directory):
    """Writes a flat copy of the sample's train.jsonl and dev.jsonl. It needs one tagger, and so one Ray worker."""
    write_sample(directory)
    for file_name in ("train.jsonl", "dev.jsonl"):
        write_flat_copy(directory / file_name, directory / file_name)
