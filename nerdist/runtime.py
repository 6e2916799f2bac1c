"""Every process-wide setting that nerdist changes. Importing nerdist applies none of them: entry points call these.

An environment variable that the user has set is never overridden by a `configure_*` function.
"""

import atexit
import gc
import logging
import os
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

# By default an idle OpenMP thread spins for milliseconds. On a busy machine it takes the core from the thread that it
# waits for, which makes training several times slower.
_OPENMP_ENVIRONMENT = {"GOMP_SPINCOUNT": "2000"}
# Without these Ray reports usage to its makers.
_RAY_ENVIRONMENT = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "disabled://"}
# Without these MLflow contacts its makers' servers.
_MLFLOW_NETWORK_ENVIRONMENT = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "1", "MLFLOW_MODEL_CATALOG_URI": ""}
_MLFLOW_CLIENT_ENVIRONMENT = {
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",  # by default a call to a dead server retries for four minutes
}
# For a model without safetensors, transformers would otherwise ask a service on the hub to convert it.
_TRANSFORMERS_ENVIRONMENT = {"DISABLE_SAFETENSORS_CONVERSION": "true"}
# Without this ONNX Runtime sends telemetry to its makers.
_ONNX_RUNTIME_ENVIRONMENT = {"ORT_DISABLE_TELEMETRY": "1"}

# glibc's parameter numbers for mallopt.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def configure_libraries() -> None:
    """Configures OpenMP, Ray and MLflow. Call it before the imports of a job that uses them."""
    configure_openmp()
    configure_ray()
    configure_mlflow()


def configure_openmp() -> None:
    """Shortens OpenMP's spin wait, and lifts the thread limit that Ray's launchers leave.

    OpenMP reads the spin count once, when torch is first imported. spaCy imports torch too.
    """
    _set_environment_defaults(_OPENMP_ENVIRONMENT)
    _remove_launcher_thread_limit()


def configure_ray() -> None:
    """Turns Ray's usage reports off. Call it before `ray.init`; Ray may already be imported."""
    _set_environment_defaults(_RAY_ENVIRONMENT)


def configure_mlflow() -> None:
    """Turns MLflow's telemetry and console output off.

    The log level applies only if MLflow is not imported yet. The other variables are read at each use.
    """
    disable_mlflow_telemetry()
    _set_environment_defaults(_MLFLOW_CLIENT_ENVIRONMENT)
    # This logger prints the traceback of each database error, which MLflow then raises and nerdist reports.
    logging.getLogger("mlflow.store.db.utils").disabled = True


def disable_mlflow_telemetry() -> None:
    """Stops MLflow from contacting its makers' servers. MLflow may already be imported."""
    _set_environment_defaults(_MLFLOW_NETWORK_ENVIRONMENT)


def configure_transformers() -> None:
    """Stops transformers from requesting conversions from the Hugging Face hub."""
    _set_environment_defaults(_TRANSFORMERS_ENVIRONMENT)


def configure_onnx_runtime() -> None:
    """Turns ONNX Runtime's telemetry off. Call it before ONNX Runtime is imported."""
    _set_environment_defaults(_ONNX_RUNTIME_ENVIRONMENT)


def get_worker_environment() -> dict[str, str]:
    """Returns the `env_vars` of a Ray worker's `runtime_env`.

    A worker imports torch while it unpickles its task, before any function of nerdist runs in it.
    """
    defaults = _OPENMP_ENVIRONMENT | _RAY_ENVIRONMENT
    return {name: os.environ.get(name, default) for name, default in defaults.items()}


@contextmanager
def override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Sets environment variables for the duration of the block."""
    previous_values = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in previous_values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def isolate_imports() -> Iterator[None]:
    """Writes no bytecode during the block, and restores `sys.path` after it."""
    previous_path = list(sys.path)
    previous_dont_write_bytecode = sys.dont_write_bytecode
    sys.dont_write_bytecode = True
    try:
        yield
    finally:
        sys.path = previous_path
        sys.dont_write_bytecode = previous_dont_write_bytecode


def configure_malloc() -> None:
    """Makes glibc keep freed memory. Faulting a training step's buffers in again takes a tenth of the next step."""
    import ctypes
    import platform

    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)


@contextmanager
def disable_gc() -> Iterator[None]:
    """Pauses the garbage collector, for an entry point that creates many objects and little garbage."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def configure_cli_process() -> None:
    """Applies the settings that suit only a process that nerdist owns: signal handlers, stdout and exit."""
    configure_libraries()
    # A Ray call that is under way at Ctrl-C could otherwise start another Ray, with Ray's own network defaults.
    _set_environment_defaults({"RAY_ENABLE_AUTO_CONNECT": "0"})
    _handle_termination_as_interrupt()
    atexit.register(_skip_final_collection)
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")  # a label must not crash a terminal that cannot encode it


def get_cluster_config_path() -> Path:
    """Returns the path of the cluster file that `ray up` copies to the head."""
    return Path.home() / "ray_bootstrap_config.yaml"


def _set_environment_defaults(defaults: Mapping[str, str]) -> None:
    for name, value in defaults.items():
        os.environ.setdefault(name, value)


def _remove_launcher_thread_limit() -> None:
    """Removes OMP_NUM_THREADS=1 where Ray set it and the user did not.

    The driver embeds the corpus and scores the merged model, and would do both on one thread.
    """
    if os.environ.get("OMP_NUM_THREADS") != "1" or not _is_thread_limit_from_launcher():
        return
    del os.environ["OMP_NUM_THREADS"]
    if torch := sys.modules.get("torch"):  # it has read the variable already
        torch.set_num_threads(os.process_cpu_count() or 1)


def _is_thread_limit_from_launcher() -> bool:
    if any(argument.endswith("default_worker.py") for argument in sys.orig_argv):
        return False  # a Ray worker's limit matches the CPUs that it reserved
    job_config = os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR")
    if job_config is not None:
        # A job inherits the limit of its supervisor actor, unless its runtime_env sets one.
        return "OMP_NUM_THREADS" not in job_config
    # `ray submit`, `ray exec` and `ray up` export PYTHONWARNINGS together with the limit.
    return os.environ.get("PYTHONWARNINGS") == "ignore" and get_cluster_config_path().exists()


def _handle_termination_as_interrupt() -> None:
    """Makes SIGTERM and SIGHUP clean up as Ctrl-C does. A hang-up that nohup ignores stays ignored."""
    for name in ("SIGTERM", "SIGHUP"):
        signal_number = getattr(signal, name, None)
        if signal_number is not None and signal.getsignal(signal_number) is signal.SIG_DFL:
            signal.signal(signal_number, signal.default_int_handler)


def _skip_final_collection() -> None:
    """Saves the second that Python spends collecting the libraries' objects at exit."""
    if "triton" not in sys.modules:  # Triton reports leaks if it is left uncollected
        gc.freeze()
