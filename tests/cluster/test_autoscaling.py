"""Scaling from zero workers without `ray up`, as under KubeRay, with Ray's fake node provider."""

import sqlite3
from contextlib import closing

import pytest
import yaml

from tests.cluster.machines import OFFLINE_ENVIRONMENT, TINY_OPTIONS, Machine, write_flat_corpus

pytestmark = pytest.mark.integration

HEAD_NODE_ID = "f" * 51 + "00000"  # the fake provider expects this ID
ENVIRONMENT = OFFLINE_ENVIRONMENT | {
    "RAY_ADDRESS": "127.0.0.1:6379",
    "RAY_FAKE_CLUSTER": "1",
    "AUTOSCALER_UPDATE_INTERVAL_S": "1",
    "CUDA_VISIBLE_DEVICES": "99",  # Ray assigns this GPU, and torch cannot open it
    "PYTHONWARNINGS": "ignore",
}
AUTOSCALER_V2_VARIABLES = (
    f"RAY_enable_autoscaler_v2=1 RAY_NODE_TYPE_NAME=ray.head.default RAY_CLOUD_INSTANCE_ID={HEAD_NODE_ID} "
    f"RAY_OVERRIDE_NODE_ID_FOR_TESTING={HEAD_NODE_ID}"
)
CLUSTER_CONFIG = {
    "cluster_name": "fake",
    "max_workers": 1,
    "provider": {
        "type": "external",  # the type "fake_multinode" needs a defaults file that Ray's wheel omits
        "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
    },
    "auth": {},
    "head_node_type": "ray.head.default",
    "available_node_types": {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "worker": {"resources": {"CPU": 1, "GPU": 1}, "node_config": {}, "min_workers": 0, "max_workers": 1},
    },
    "idle_timeout_minutes": 5,
    "file_mounts": {},
    "cluster_synced_files": [],
    "initialization_commands": [],
    "setup_commands": [],
    "head_setup_commands": [],
    "worker_setup_commands": [],
    "head_start_ray_commands": [],
    "worker_start_ray_commands": [],
}


def start_head(machine):
    """Starts a head without CPUs, whose autoscaler can add one worker node with a GPU."""
    (machine.home / "fake.yaml").write_text(yaml.safe_dump(CLUSTER_CONFIG))
    machine.disable_cloud_detection()
    machine.run('mkdir .ray; head -c 32 /dev/urandom | od -An -tx1 | tr -d " \\n" > .ray/auth_token')
    machine.run(
        f"{AUTOSCALER_V2_VARIABLES} ray start --head --num-cpus=0 --num-gpus=0 --include-dashboard=false "
        "--autoscaling-config=fake.yaml"
    )


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    with Machine(tmp_path_factory.mktemp("autoscaling"), ENVIRONMENT) as machine:
        yield machine


@pytest.fixture(scope="module")
def training_output(machine):
    write_flat_corpus(machine.home)
    start_head(machine)
    return machine.run(f"nerdist train --train dev.jsonl --output model --set epochs=1 {TINY_OPTIONS}")


def test_unusable_gpu_falls_back_to_cpu(training_output):
    assert "Running on the CPU, because torch cannot use the GPU: " in training_output
    assert "Training on CPU." in training_output


def test_new_worker_device_is_logged(machine, training_output):
    with closing(sqlite3.connect(machine.home / "mlflow.db")) as database:
        assert database.execute("SELECT value FROM tags WHERE key = 'device'").fetchall() == [("CPU",)]
