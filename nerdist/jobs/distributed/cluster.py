"""Connecting to the Ray cluster at RAY_ADDRESS, or starting a local one."""

import logging
import os
import secrets
import signal
import site
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil
import ray
import torch

from nerdist.errors import NerdistError
from nerdist.jobs.distributed import compat
from nerdist.jobs.distributed.allocation import get_usable_core_count
from nerdist.jobs.storage.checkpoint_store import get_storage_directory
from nerdist.runtime import configure_ray, get_cluster_config_path, get_worker_environment, override_environment

_LOGGING_OPTIONS: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.INFO}
_LOGGER_NAMES = ("ray", "ray.train", "ray.tune", "ray.data")
_CONNECTION_RETRY_COUNT = 2
_opened_log_paths: set[Path] = set()


@contextmanager
def connect_to_ray(log: Callable[[str], None], *, use_gpu: bool = True) -> Iterator[None]:
    """Connects to Ray, unless the caller has already. Ray's messages go to ray.log in the storage directory.

    Without `use_gpu`, a local cluster does not look for GPUs.
    """
    configure_ray()
    address = os.environ.get("RAY_ADDRESS") or "local"
    connection: AbstractContextManager[None]
    if ray.is_initialized():
        connection = nullcontext()
    elif address == "local":
        connection = _start_local_cluster(use_gpu)
    else:
        connection = _join_cluster(address)
    log("Starting the workers.")
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    with _redirect_logs(get_storage_directory() / "ray.log"), connection:
        if callable(sigterm_handler) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, sigterm_handler)  # replaces Ray's handler, which prints a stack trace
        with translate_ray_errors():
            yield


@contextmanager
def translate_ray_errors() -> Iterator[None]:
    """Raises the block's Ray error as a NerdistError."""
    try:
        yield
    except ray.exceptions.RayError as error:
        cause = str(error).strip().partition("\n")[0]
        raise NerdistError(f"Ray failed: {cause} Run the same command again to resume.") from error


@contextmanager
def _join_cluster(address: str) -> Iterator[None]:
    if "://" in address:
        raise NerdistError(
            "RAY_ADDRESS must be 'auto' or the head's HOST:PORT, on a machine of the cluster. "
            "From elsewhere, use: ray job submit -- nerdist ..."
        )
    # `ray.init` rejects a variable that the runtime_env of a submitted job sets too.
    job_config = os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "")
    variables = {name: value for name, value in get_worker_environment().items() if name not in job_config}
    try:
        with compat.limit_connection_retries(_CONNECTION_RETRY_COUNT):
            ray.init(address, runtime_env={"env_vars": variables}, **_LOGGING_OPTIONS)
    except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
        message = f"Cannot join the Ray cluster at RAY_ADDRESS={address}: {error}"
        raise NerdistError(message.splitlines()[0]) from None
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def _start_local_cluster(use_gpu: bool) -> Iterator[None]:
    """Runs a cluster that listens on loopback only and requires a token. Its processes are killed on exit."""
    driver_process = psutil.Process()
    existing_children = set(driver_process.children())
    ray_processes = None
    environment = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback only, on Linux too
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32),
        "RAY_worker_niceness": "0",  # by default, any other busy program would starve the training
        # A prestarted worker lacks the job's runtime_env, so Ray would never use it.
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
    }
    with (
        compat.isolate_auth_token(),
        override_environment(environment),
        compat.use_loopback_address(),
        compat.skip_monitor_processes(),
        TemporaryDirectory() as home_directory,
    ):
        try:
            _init_local_ray(home_directory, use_gpu)
            ray_processes = set(driver_process.children()) - existing_children
            yield
        finally:
            if ray_processes is None:  # the start-up was interrupted
                ray_processes = set(driver_process.children()) - existing_children
            _shut_down_local_ray(ray_processes)


def _init_local_ray(home_directory: str, use_gpu: bool) -> None:
    """Starts Ray with `home_directory` as its home. Workers get the user's home back."""
    # The head queries cloud metadata addresses, unless its home directory has this file.
    Path(home_directory, get_cluster_config_path().name).write_text("{}")
    runtime_env = {"env_vars": get_worker_environment() | {"HOME": str(Path.home())}}
    with override_environment({"HOME": home_directory, "PYTHONUSERBASE": site.getuserbase()}):
        ray.init(
            "local",
            runtime_env=runtime_env,
            num_cpus=min(get_usable_core_count(), compat.get_cpu_limit()),
            num_gpus=torch.cuda.device_count() if use_gpu else 0,
            include_dashboard=False,
            **_LOGGING_OPTIONS,
        )


def _shut_down_local_ray(root_processes: Iterable[psutil.Process]) -> None:
    """Shuts Ray down, and kills its agents and workers, which would otherwise outlive it by seconds."""
    processes = []
    for root_process in root_processes:
        processes.append(root_process)
        with suppress(psutil.Error):
            processes += root_process.children(recursive=True)
    try:
        ray.shutdown()
    finally:
        for process in processes:
            with suppress(psutil.Error):
                process.kill()


@contextmanager
def _redirect_logs(path: Path) -> Iterator[None]:
    """Sends Ray's logs to `path`. Import Ray's libraries first, as each adds a handler to its logger on import."""
    # A job on a cluster connects several times, and only the first connection replaces an earlier command's log.
    handler = logging.FileHandler(path, "a" if path in _opened_log_paths else "w", encoding="utf-8", delay=True)
    _opened_log_paths.add(path)
    original_states = {}
    for logger in map(logging.getLogger, _LOGGER_NAMES):
        original_states[logger] = logger.handlers, logger.propagate
        logger.handlers = [handler]
        logger.propagate = False
    try:
        with compat.redirect_error_messages(logging.getLogger("ray").warning):
            yield
    finally:
        for logger, original_state in original_states.items():
            logger.handlers, logger.propagate = original_state
        with suppress(OSError):
            handler.close()
