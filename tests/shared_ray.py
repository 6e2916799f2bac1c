"""A Ray instance that many tests join, as starting one costs several seconds of CPU.

This file is also the program of the process that owns the instance. That process starts Ray as a command does, on
loopback only and behind a token. Each command then connects and disconnects, so Ray frees its actors and reservations,
and tests that do not join never see a connection.
"""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil
import ray

from nerdist.jobs.distributed import compat
from nerdist.jobs.distributed.cluster import connect_to_ray
from nerdist.runtime import override_environment

_SHUTDOWN_TIMEOUT_SECONDS = 60
_CONNECTION_VARIABLES = ("RAY_AUTH_MODE", "RAY_AUTH_TOKEN", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER")
# Each xdist worker has about one core. With one CPU, a search also starts one worker process and not several.
ONE_CPU_ENVIRONMENT = {"PYTHON_CPU_COUNT": "1"}


@dataclass(frozen=True)
class SharedRay:
    """A running instance with one CPU and no GPU."""

    owner_pid: int
    environment: dict[str, str]

    @contextmanager
    def join(self):
        """Points commands at the instance, both those of this process and those of new child processes."""
        sigterm_handler = signal.getsignal(signal.SIGTERM)
        try:
            with override_environment(self.environment), compat.isolate_auth_token(), compat.use_loopback_address():
                yield
        finally:
            signal.signal(signal.SIGTERM, sigterm_handler)  # `ray.init` replaces it

    def kill_train_worker(self):
        """Sends SIGKILL to the Ray Train worker, of which there must be exactly one."""
        workers = []
        for process in psutil.Process(self.owner_pid).children(recursive=True):
            with suppress(psutil.Error):
                if "ray::RayTrainWorker" in " ".join(process.cmdline()):
                    workers.append(process)
        [worker] = workers
        worker.kill()


@contextmanager
def start_shared_ray(directory):
    """Yields a `SharedRay` whose owner runs in `directory`. The owner exits when its standard input closes."""
    owner = subprocess.Popen(
        [sys.executable, "-P", __file__],  # without -P, this directory's packages would shadow installed ones
        cwd=directory,
        env=os.environ | ONE_CPU_ENVIRONMENT,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    try:
        line = owner.stdout.readline()
        assert line, "The shared Ray instance did not start."
        yield SharedRay(owner.pid, json.loads(line))
    finally:
        owner.communicate(timeout=_SHUTDOWN_TIMEOUT_SECONDS)


def _serve_instance():
    """Starts Ray, prints the environment variables that join it, and waits for the end of standard input."""
    with connect_to_ray(lambda message: None, use_gpu=False):
        environment = {name: os.environ[name] for name in _CONNECTION_VARIABLES if name in os.environ}
        environment["RAY_ADDRESS"] = ray.get_runtime_context().gcs_address
        print(json.dumps(environment), flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    _serve_instance()
