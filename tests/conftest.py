import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from nerdist.corpus.sample import write_sample

# Tests must never reach a developer's cluster or store.
_REMOVED_VARIABLES = (
    "RAY_ADDRESS",
    "MLFLOW_TRACKING_URI",
    "MLFLOW_REGISTRY_URI",
    "MLFLOW_EXPERIMENT_NAME",
    "NERDIST_STORAGE",
)
# The slowest first. xdist hands out whole files in order, so the short ones balance the workers at the end.
_SLOW_FILES = (
    "tests/jobs/test_faults.py",
    "tests/jobs/test_systems.py",
    "tests/jobs/test_train.py",
    "tests/cluster/test_nodes.py",
    "tests/jobs/test_tune.py",
    "tests/cluster/test_submit.py",
    "tests/cluster/test_network.py",
    "tests/jobs/test_distilled_command.py",
    "tests/cluster/test_autoscaling.py",
    "tests/test_readme.py",
)

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
for variable in _REMOVED_VARIABLES:
    os.environ.pop(variable, None)

settings.register_profile(
    "quick", max_examples=50, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """Orders the files: the slow ones, the others that have integration tests, and then the rest."""
    integration_paths = {item.path for item in items if item.get_closest_marker("integration")}

    def get_sort_key(item):
        file_name = item.nodeid.partition("::")[0]
        rank = _SLOW_FILES.index(file_name) if file_name in _SLOW_FILES else len(_SLOW_FILES)
        return rank, item.path not in integration_paths

    items.sort(key=get_sort_key)


@pytest.fixture(scope="module")
def single_thread():
    """Runs a module's tests on one thread. Tiny networks gain nothing from more, and xdist workers share the cores."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


@pytest.fixture(scope="session")
def corpora_directory():
    if not os.environ.get("NERDIST_CORPORA"):
        pytest.skip("NERDIST_CORPORA is unset")
    return Path(os.environ["NERDIST_CORPORA"])


@pytest.fixture(scope="session")
def sample_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sample")
    write_sample(directory)
    return directory


@pytest.fixture(scope="session")
def shared_ray(tmp_path_factory):
    """One Ray instance for all tests of this pytest process. Commands use it inside `with shared_ray.join():`."""
    from tests.shared_ray import start_shared_ray

    with start_shared_ray(tmp_path_factory.mktemp("ray")) as instance:
        yield instance
