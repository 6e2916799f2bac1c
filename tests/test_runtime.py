"""Process-wide settings: imports change none, and entry points apply them in time."""

import gc
import os
import subprocess
import sys

import pytest
import torch

from nerdist import NerdistError, runtime

SUBMITTED_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore"}
JOB_CONFIG_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"

# Libraries set variables of their own, so this lists only the writes that nerdist's code makes.
PRINT_VARIABLES_SET_BY_IMPORTS = """
import importlib, os, pkgutil, sys
names = []
def record_write(event, arguments):
    if event in ("os.putenv", "os.unsetenv"):
        frame = sys._getframe(1)
        while frame.f_globals["__name__"] in ("os", "collections.abc", "_collections_abc"):
            frame = frame.f_back
        if frame.f_globals["__name__"].startswith("nerdist"):
            names.append(os.fsdecode(arguments[0]))
sys.addaudithook(record_write)
import nerdist
for module in pkgutil.walk_packages(nerdist.__path__, "nerdist."):
    if module.name != "nerdist.__main__" and ".cuda." not in module.name:
        importlib.import_module(module.name)
print(names)
nerdist.runtime.configure_transformers()
print(names)
"""
PRINT_SPIN_COUNT_AT_TORCH_IMPORT = """
import os, sys
class TorchFinder:
    def find_spec(self, name, path, target=None):
        if name == "torch":
            print(os.environ.get("GOMP_SPINCOUNT"), flush=True)
            os._exit(0)
sys.meta_path.insert(0, TorchFinder())
import nerdist
"""
# The audit hook fails every connection and name look-up, so nothing leaves the process.
IMPORT_MLFLOW_OFFLINE = """
import sys
attempts = []
def block_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        attempts.append(arguments)
        raise OSError("the network is blocked")
sys.addaudithook(block_network)
import mlflow
from mlflow.telemetry import get_telemetry_client
assert get_telemetry_client() is not None
"""


def run_script(script, directory):
    """Runs `script` without this process's variables, and returns its output."""
    environment = {"HOME": str(directory), "PATH": os.environ["PATH"], "PYTHONPATH": os.pathsep.join(sys.path)}
    process = subprocess.run(
        [sys.executable, "-c", script], cwd=directory, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return process.stdout.strip()


@pytest.fixture
def environment(tmp_path, monkeypatch):
    """Replaces `os.environ` by that of a cluster's head node, with no variable but HOME."""
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path)})
    runtime.get_cluster_config_path().write_text("{}")
    thread_count = torch.get_num_threads()
    yield os.environ
    torch.set_num_threads(thread_count)


@pytest.mark.integration
def test_imports_set_no_variable(tmp_path):
    after_imports, after_explicit_call = run_script(PRINT_VARIABLES_SET_BY_IMPORTS, tmp_path).splitlines()
    assert after_imports == "[]"
    assert after_explicit_call == "['DISABLE_SAFETENSORS_CONVERSION']"


@pytest.mark.parametrize(
    "call",
    [
        "nerdist.load('model')",
        "nerdist.predict('model', 'text.jsonl', 'out.jsonl')",
        "nerdist.train(train='text.jsonl', output='out')",
        "nerdist.tune(train='text.jsonl', output='out')",
        "nerdist.pretrain('text.jsonl', output='out')",
        "nerdist.merge('model', output='out')",
        "nerdist.promote('model', 1)",
        "nerdist.read('text.jsonl')",
        "import nerdist.cli; nerdist.cli.main(['predict', 'model', 'text.jsonl', 'out.jsonl'])",
        "from nerdist.jobs.prediction.ray_workers import PredictionWorker; PredictionWorker([None], 1, 'cpu')",
        pytest.param(
            "from nerdist.tracking.pyfunc import NerdistModel; NerdistModel().load_context(None)",
            marks=pytest.mark.integration,
        ),
    ],
)
def test_spin_count_precedes_torch(tmp_path, call):
    (tmp_path / "text.jsonl").write_text('{"text": "Zora left."}\n')
    assert run_script(PRINT_SPIN_COUNT_AT_TORCH_IMPORT + call, tmp_path) == "2000"


@pytest.mark.integration
@pytest.mark.parametrize(
    "call",
    [
        "from nerdist.tracking.store import MlflowStore; MlflowStore()",
        """
from contextlib import suppress
from nerdist.tracking.pyfunc import NerdistModel
sys.modules["nerdist.model"] = None  # ends load_context before it loads anything
with suppress(ImportError):
    NerdistModel().load_context(None)
""",
    ],
    ids=["store", "pyfunc"],
)
def test_telemetry_stops_when_mlflow_is_imported_first(tmp_path, call):
    script = f"{IMPORT_MLFLOW_OFFLINE}\n{call}\nprint(get_telemetry_client(), attempts)"
    assert run_script(script, tmp_path) == "None []"


def test_ray_is_configured_when_imported_first(environment, tmp_path, monkeypatch):
    import ray

    from nerdist.jobs.distributed.cluster import connect_to_ray

    init_calls = []

    def fail_to_connect(address, *, runtime_env, **options):
        init_calls.append((dict(environment), runtime_env["env_vars"]))
        raise ConnectionError

    monkeypatch.setattr(ray, "init", fail_to_connect)
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    environment.update(RAY_ADDRESS="auto", NERDIST_STORAGE=str(tmp_path))
    with pytest.raises(NerdistError, match="Cannot join"), connect_to_ray(print):
        pass
    [(driver_environment, worker_environment)] = init_calls
    assert driver_environment["RAY_USAGE_STATS_ENABLED"] == "0"
    assert driver_environment["RAY_USAGE_STATS_REPORT_URL"] == "disabled://"
    assert worker_environment["GOMP_SPINCOUNT"] == "2000"


def test_user_variables_take_precedence(environment):
    environment.update(GOMP_SPINCOUNT="5", MLFLOW_LOGGING_LEVEL="INFO")
    runtime.configure_libraries()
    assert environment["MLFLOW_LOGGING_LEVEL"] == "INFO"
    assert environment["GOMP_SPINCOUNT"] == runtime.get_worker_environment()["GOMP_SPINCOUNT"] == "5"


def test_override_environment_restores_values(environment):
    original = dict(environment)
    with runtime.override_environment({"HOME": "other", "NEW": "1"}):
        assert environment == original | {"HOME": "other", "NEW": "1"}
    assert environment == original


def test_nested_disable_gc():
    with runtime.disable_gc():
        with runtime.disable_gc():
            pass
        assert not gc.isenabled()
    assert gc.isenabled()


def get_thread_limit(variables):
    """Returns OMP_NUM_THREADS after OpenMP is configured in an environment with `variables`."""
    os.environ.update(variables)
    runtime.configure_openmp()
    return os.environ.get("OMP_NUM_THREADS")


@pytest.mark.usefixtures("environment")
class TestLauncherThreadLimit:
    @pytest.mark.parametrize(
        "variables", [SUBMITTED_ENVIRONMENT, {"OMP_NUM_THREADS": "1", JOB_CONFIG_VARIABLE: '{"runtime_env": {}}'}]
    )
    def test_ray_limit_is_removed(self, variables):
        assert get_thread_limit(variables) is None

    @pytest.mark.parametrize(
        "variables",
        [
            {"OMP_NUM_THREADS": "1"},
            SUBMITTED_ENVIRONMENT | {"OMP_NUM_THREADS": "3"},
            SUBMITTED_ENVIRONMENT | {JOB_CONFIG_VARIABLE: '{"runtime_env": {"env_vars": {"OMP_NUM_THREADS": "1"}}}'},
        ],
    )
    def test_user_limit_is_kept(self, variables):
        assert get_thread_limit(variables) == variables["OMP_NUM_THREADS"]

    def test_imported_torch_gets_every_core(self):
        torch.set_num_threads(1)
        get_thread_limit(SUBMITTED_ENVIRONMENT)
        assert torch.get_num_threads() == os.process_cpu_count()

    def test_limit_is_kept_outside_cluster(self):
        runtime.get_cluster_config_path().unlink()
        assert get_thread_limit(SUBMITTED_ENVIRONMENT) == "1"

    def test_worker_limit_is_kept(self, monkeypatch):
        monkeypatch.setattr(sys, "orig_argv", ["python", "ray/_private/workers/default_worker.py"])
        assert get_thread_limit(SUBMITTED_ENVIRONMENT) == "1"
