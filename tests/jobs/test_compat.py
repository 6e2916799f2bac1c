"""Ray's private APIs still behave as `compat` assumes. tests/cluster covers those that need a running cluster."""

import inspect
import os
import re
from dataclasses import fields
from pathlib import Path

import pytest
from ray._private import services, worker
from ray._private.node import Node
from ray._raylet import AuthenticationTokenLoader
from ray.autoscaler._private.autoscaler import AutoscalerSummary
from ray.autoscaler._private.util import format_readonly_node_type
from ray.core.generated.autoscaler_pb2 import AutoscalingState
from ray.train import RunConfig
from ray.train.v2._internal.execution.scaling_policy import FixedScalingPolicy
from ray.train.v2._internal.execution.worker_group import state, worker_group
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

import nerdist
from nerdist.jobs.distributed import compat

PRIVATE_API = re.compile(r"\bray\.(?:\w+\.)*(?:_\w+|v2|experimental|core)\b")


def test_only_compat_uses_private_apis():
    paths = Path(nerdist.__file__).parent.rglob("*.py")
    assert [path.name for path in paths if PRIVATE_API.search(path.read_text())] == ["compat.py"]


def test_retry_limit_is_read_on_connection():
    assert "ray_constants.NUM_REDIS_GET_RETRIES" in inspect.getsource(Node)
    with compat.limit_connection_retries(2):
        assert compat.ray_constants.NUM_REDIS_GET_RETRIES == 2
    assert compat.ray_constants.NUM_REDIS_GET_RETRIES != 2


def test_node_address_is_loopback():
    assert "ray_constants.ENABLE_RAY_CLUSTER" in inspect.getsource(services)
    with compat.use_loopback_address():
        assert compat.ray_constants.ENABLE_RAY_CLUSTER is False


def test_error_messages_are_redirected():
    assert "print_to_stdstream(" in inspect.getsource(worker.listen_error_messages)
    assert list(inspect.signature(worker.print_to_stdstream).parameters) == ["data", "ignore_prefix"]
    messages = []
    with compat.redirect_error_messages(messages.append):
        worker.print_to_stdstream({"lines": ["a", "b"]}, ignore_prefix=False)
    assert messages == ["a\nb"]


def test_auth_token_is_read_again(monkeypatch):
    def read_token(value):
        monkeypatch.setenv("RAY_AUTH_TOKEN", value)
        return AuthenticationTokenLoader.instance().get_raw_token(ignore_auth_mode=True)

    with compat.isolate_auth_token():
        assert read_token("before") == "before"
        with compat.isolate_auth_token():
            assert read_token("inside") == "inside"
        assert read_token("after") == "after"


def test_cpu_limit_is_within_the_machine():
    assert 1 <= compat.get_cpu_limit() <= os.cpu_count()


def test_monitors_are_skipped():
    assert "self.start_monitor()" in inspect.getsource(Node.start_head_processes)
    assert "self.start_log_monitor()" in inspect.getsource(Node.start_ray_processes)
    with compat.skip_monitor_processes():
        assert Node.start_monitor(None) is None
    assert Node.start_monitor.__qualname__ == "Node.start_monitor"


def test_scaling_policy_is_replaceable():
    assert "scaling_policy=" in inspect.getsource(DataParallelTrainer.fit)
    assert "self._initialize_and_run_controller(" in inspect.getsource(DataParallelTrainer.fit)
    assert "self._maybe_send_resource_request()" in inspect.getsource(FixedScalingPolicy)


def test_synchronization_actor_is_replaceable():
    assert "SynchronizationActor.options(" in inspect.getsource(worker_group.WorkerGroup)
    assert "_shutdown_sync_actor(" in inspect.getsource(state.WorkerGroupState)


def test_trainer_omits_two_callbacks(tmp_path):
    trainer = compat.create_ray_trainer(lambda config: None, run_config=RunConfig(storage_path=str(tmp_path)))
    default_names = {type(callback).__name__ for callback in DataParallelTrainer._create_default_callbacks(trainer)}
    actual_names = {type(callback).__name__ for callback in trainer._create_default_callbacks()}
    assert default_names - actual_names == {"DatasetsCallback", "PlacementGroupCleanerCallback"}


def test_v1_report_fields():
    assert {"active_nodes", "pending_nodes", "pending_launches"} <= {field.name for field in fields(AutoscalerSummary)}
    assert format_readonly_node_type("ab") == "node_ab"


@pytest.mark.parametrize(
    "name", ["pending_instance_requests", "pending_instances", "infeasible_gang_resource_requests"]
)
def test_v2_report_fields(name):
    assert name in AutoscalingState.DESCRIPTOR.fields_by_name
