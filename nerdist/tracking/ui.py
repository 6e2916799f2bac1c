"""Serving MLflow's web interface for the store."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable

from nerdist.errors import NerdistError, redact_credentials
from nerdist.tracking.store import MlflowStore

_HOST = "127.0.0.1"
_POLL_INTERVAL_SECONDS = 0.2


def serve_ui(port: int, on_ready: Callable[[str], object]) -> None:
    """Calls `on_ready` with the interface's URL, and serves until interrupted.

    A tracking server has its own interface, so for one this returns after the call.
    """
    store = MlflowStore()
    if store.uri.startswith(("http://", "https://")):
        on_ready(redact_credentials(store.uri))
        return
    store.check_exists()
    if _is_port_open(port):
        raise NerdistError(f"Port {port} is in use. Choose another with --port.")
    with store.translate_errors():
        url = f"http://{_HOST}:{port}/#/experiments/{store.experiment_id}/runs?workflowType=machine_learning"
    with _start_server(store.uri, port) as server:
        try:
            while server.poll() is None and not _is_port_open(port):
                time.sleep(_POLL_INTERVAL_SECONDS)
            if server.poll() is None:
                on_ready(url)
            if server.wait():
                raise NerdistError(f"MLflow's server exited with status {server.returncode}.")
        finally:
            server.terminate()


def _start_server(store_uri: str, port: int) -> subprocess.Popen[bytes]:
    environment = os.environ | {
        "MLFLOW_BACKEND_STORE_URI": store_uri,  # not an argument, where other users could read its password
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "PYTHONWARNINGS": "ignore",
    }
    options = ["--host", _HOST, "--port", str(port), "--workers", "1", "--uvicorn-opts", "--log-level error"]
    return subprocess.Popen([sys.executable, "-m", "mlflow", "server", *options], env=environment)


def _is_port_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0
