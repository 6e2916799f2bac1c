"""Runs the `nerdist` command in a temporary directory, and inspects its processes and its MLflow store."""

import io
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.request
import uuid
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from mlflow import MlflowClient

from nerdist import cli, read, write
from nerdist.runtime import override_environment
from nerdist.tracking.database import create_database
from tests.support import TINY_SETTINGS

_COMMAND_TIMEOUT_SECONDS = 300
_SERVER_TIMEOUT_SECONDS = 120
_SANDBOX_ID_VARIABLE = "NERDIST_TEST_SANDBOX_ID"


def format_overrides(settings):
    """Returns a `--set` option for each of `settings`."""
    return [f"--set={key}={value}" for key, value in settings.items()]


TINY_OPTIONS = format_overrides(TINY_SETTINGS)


@dataclass(frozen=True)
class FlatCorpus:
    """The files of a corpus with one group, LOC+PER."""

    train: Path
    dev: Path

    @property
    def options(self):
        """The command-line options that train a tiny tagger on it."""
        return ["--train", self.train, "--dev", self.dev, *TINY_OPTIONS]


def write_flat_copy(input_path, output_path):
    """Copies a file of the sample without its ORG spans. The copy is flat, so it needs one Ray worker."""
    documents = []
    for document in read(input_path):
        sentences = []
        for sentence in document.sentences:
            entities = [span for span in sentence.entities if span.label != "ORG"]
            sentences.append(replace(sentence, entities=entities))
        documents.append(replace(document, sentences=sentences))
    write(documents, output_path)


class CliSandbox:
    """A working directory and environment for commands. On exit, it kills the processes that they left.

    `start` and `run` create a process. `invoke` saves the seconds of its imports, so use it unless the test is about
    the process.
    """

    def __init__(self, directory):
        self.directory = directory
        self.environment = {_SANDBOX_ID_VARIABLE: uuid.uuid4().hex}

    def __enter__(self):
        return self

    def __exit__(self, *exception_info):
        kill_processes(self._find_processes())

    def __truediv__(self, name):
        return self.directory / name

    def start(self, *arguments, module="nerdist"):
        """Starts `python -m module` in a new session, with its stdout and stderr on one pipe."""
        environment = os.environ | self.environment
        del environment["RAY_ENABLE_AUTO_CONNECT"]  # the command must set it itself
        return subprocess.Popen(
            [sys.executable, "-m", module, *map(str, arguments)],
            cwd=self.directory,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def run(self, *arguments, status=0):
        """Runs the command in a new process, checks its exit status, and returns its output."""
        return wait_for_exit(self.start(*arguments), status)

    def invoke(self, *arguments, status=0, triggers=None):
        """Runs the command in this process, checks its exit status, and returns its output.

        `triggers` maps a text to a function, which is called when the command first prints that text.
        """
        stream = _TriggerStream(triggers or {})
        with self.activate(), redirect_stdout(stream), redirect_stderr(stream):
            actual_status = _call_main(arguments)
        output = stream.getvalue()
        _check_exit(actual_status, status, output)
        assert not stream.pending_triggers, output
        return output

    @contextmanager
    def activate(self):
        """Gives this process the sandbox's working directory and environment."""
        with chdir(self.directory), override_environment(self.environment):
            yield

    def copy_empty_database(self, name="mlflow.db"):
        """Installs an MLflow database, which saves the command the seconds of MLflow's migrations."""
        (self / name).write_bytes(_create_empty_database())

    @property
    def mlflow(self):
        uri = self.environment.get("MLFLOW_TRACKING_URI", f"sqlite:///{self / 'mlflow.db'}")
        return MlflowClient(uri, uri)

    def get_runs(self):
        """Returns all MLflow runs, the oldest first."""
        experiment = self.mlflow.get_experiment_by_name("nerdist")
        return self.mlflow.search_runs([experiment.experiment_id])[::-1]

    def get_run_statuses(self):
        return [run.info.status for run in self.get_runs()]

    def get_child_runs(self, parent_run_id):
        return [run for run in self.get_runs() if run.data.tags.get("mlflow.parentRunId") == parent_run_id]

    def get_champion(self, name):
        return self.mlflow.get_model_version_by_alias(name, "champion")

    def _find_processes(self):
        """Returns the processes that commands started, by their environment or their working directory.

        Ray's workers overwrite their environment block with their process title. Commands start in new sessions, so
        the processes of pytest's session, such as the resource tracker of `multiprocessing`, are excluded.
        """
        processes = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, ProcessLookupError):
                has_id = process.environ().get(_SANDBOX_ID_VARIABLE) == self.environment[_SANDBOX_ID_VARIABLE]
                if (has_id or process.cwd() == str(self.directory)) and os.getsid(process.pid) != os.getsid(0):
                    processes.append(process)
        return processes


class _TriggerStream(io.StringIO):
    """A text buffer that calls a function when its trigger text is written."""

    def __init__(self, triggers):
        super().__init__()
        self.pending_triggers = dict(triggers)

    def write(self, text):
        character_count = super().write(text)
        for trigger_text in list(self.pending_triggers):
            if trigger_text in text:
                callback = self.pending_triggers.pop(trigger_text)
                callback()
        return character_count


def _call_main(arguments):
    """Calls the CLI's entry point, and returns the exit status that the interpreter would."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    try:
        cli.main(list(map(str, arguments)))
    except SystemExit as exit_request:
        if isinstance(exit_request.code, str):
            print(exit_request.code, file=sys.stderr)
            return 1
        return exit_request.code or 0
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return 0


@cache
def _create_empty_database():
    """Returns the bytes of an mlflow.db without runs."""
    with TemporaryDirectory() as directory, chdir(directory):
        path = Path(directory, "mlflow.db")
        create_database(path)
        # This adds MLflow's default experiment. nerdist would create a database without any rows again.
        MlflowClient(f"sqlite:///{path}").search_experiments()
        return path.read_bytes()


def _check_exit(actual_status, expected_status, output):
    assert actual_status == expected_status, output
    assert "Traceback" not in output, output


def wait_for_exit(command, status=0):
    """Checks the exit status of a started command, and returns its unread output."""
    output, _ = command.communicate(timeout=_COMMAND_TIMEOUT_SECONDS)
    _check_exit(command.returncode, status, output)
    return output


def read_until(command, text):
    """Returns the output of a started command, up to the first line that contains `text`."""
    output = ""
    for line in command.stdout:
        output += line
        if text in line:
            return output
    raise AssertionError(f"The command exited without printing {text!r}:\n{output}")


def get_descendants(command):
    return psutil.Process(command.pid).children(recursive=True)


def get_live_processes(processes):
    """Returns those of `processes` that still run after a grace period of ten seconds."""
    deadline = time.monotonic() + 10
    while (live_processes := list(filter(_is_alive, processes))) and time.monotonic() < deadline:
        time.sleep(0.05)
    return live_processes


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def kill_processes(processes):
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


def kill_process_tree(command):
    """Sends SIGKILL to a command and its descendants, so that none can clean up."""
    kill_processes([psutil.Process(command.pid), *get_descendants(command)])
    command.communicate()


def kill_process_group(command):
    with suppress(ProcessLookupError):
        os.killpg(command.pid, signal.SIGKILL)
    command.wait()


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def run_server(command, health_url):
    """Yields a started server command once `health_url` responds, and kills it on exit."""
    try:
        _wait_for_server(command, health_url)
        threading.Thread(target=command.stdout.read, daemon=True).start()  # a full pipe would block the server
        yield command
    finally:
        kill_process_group(command)


def _wait_for_server(command, health_url):
    deadline = time.monotonic() + _SERVER_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        assert command.poll() is None, command.stdout.read()
        with suppress(OSError), urllib.request.urlopen(health_url, timeout=5):
            return
        time.sleep(0.2)
    raise AssertionError(f"{health_url} did not respond within {_SERVER_TIMEOUT_SECONDS} seconds.")
