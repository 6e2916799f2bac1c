"""Every use of Ray's private and developer APIs. tests/jobs/test_compat.py checks each against the installed Ray."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple, cast

import ray
from ray._private import ray_constants, utils, worker
from ray._private.node import Node
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]


@contextmanager
def _patch_attributes(target: object, **values: object) -> Iterator[None]:
    """For what Ray has no option for, or reads only on import, which the caller may have done already."""
    original_values = {name: getattr(target, name) for name in values}
    for name, value in values.items():
        setattr(target, name, value)
    try:
        yield
    finally:
        for name, value in original_values.items():
            setattr(target, name, value)


def limit_connection_retries(retry_count: int) -> AbstractContextManager[None]:
    """By default, `ray.init` tries a dead address for many minutes."""
    return _patch_attributes(ray_constants, NUM_REDIS_GET_RETRIES=retry_count)


def use_loopback_address() -> AbstractContextManager[None]:
    """Makes a node that this process starts take the loopback address."""
    return _patch_attributes(ray_constants, ENABLE_RAY_CLUSTER=False)


def redirect_error_messages(log: Callable[[str], None]) -> AbstractContextManager[None]:
    """Sends the cluster's error messages to `log`. Ray prints them even with `log_to_driver=False`."""

    def log_lines(message: dict[str, Any], ignore_prefix: bool) -> None:
        log("\n".join(message["lines"]))

    return _patch_attributes(worker, print_to_stdstream=log_lines)


@contextmanager
def isolate_auth_token() -> Iterator[None]:
    """Ray caches the first token that a process reads. This makes it read the token again, inside and afterwards."""
    loader = AuthenticationTokenLoader.instance()
    loader.reset_cache()
    try:
        yield
    finally:
        loader.reset_cache()


def get_cpu_limit() -> int:
    """The machine's CPU count or, in a container, its cgroup's quota."""
    return int(utils.get_num_cpus())


def skip_monitor_processes() -> AbstractContextManager[None]:
    """Makes a head that this process starts omit the autoscaler, and the process that streams logs to drivers."""
    return _patch_attributes(Node, start_monitor=lambda node: None, start_log_monitor=lambda node: None)


class _UnusedActor:
    """Replaces an actor's class and handle. Nothing is started, and calling a method of the actor raises."""

    def options(self, **options: object) -> _UnusedActor:
        return self

    def remote(self, **arguments: object) -> _UnusedActor:
        return self


def create_ray_trainer(train_loop: Callable[[dict[str, Any]], None], **options: Any) -> Any:
    """A Ray Train trainer for one worker, without four helper processes that each take seconds of CPU to start.

    - One feeds datasets, of which there are none.
    - One frees the placement group of a killed run, which Ray does anyway when the driver disconnects.
    - One requests nodes from the autoscaler, which the run's pending placement group does too.
    - One synchronizes workers in `ray.train.report`, which `train_loop` must therefore not call.
    """
    from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
    from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
    from ray.train.v2._internal.execution.scaling_policy import FixedScalingPolicy

    # TorchTrainer, its public subclass, would open a port on every interface even for one worker.
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    class LeanScalingPolicy(FixedScalingPolicy):
        def after_controller_start(self, train_run_context: Any) -> None:
            """Runs in the controller's process, which serves only this run."""
            from ray.train.v2._internal.execution.worker_group import state, worker_group

            vars(worker_group)["SynchronizationActor"] = _UnusedActor()
            vars(state)["_shutdown_sync_actor"] = lambda sync_actor: None

        def _maybe_send_resource_request(self) -> None:
            pass

    class LeanTrainer(DataParallelTrainer):
        def _create_default_callbacks(self) -> list[Any]:
            unused_types = (DatasetsCallback, PlacementGroupCleanerCallback)
            callbacks = super()._create_default_callbacks()
            return [callback for callback in callbacks if not isinstance(callback, unused_types)]

        def _initialize_and_run_controller(self, **arguments: Any) -> Any:
            # Ray annotates the trainer's attribute with the class of its first API version.
            arguments["scaling_policy"] = LeanScalingPolicy(cast(Any, self.scaling_config))
            return super()._initialize_and_run_controller(**arguments)

    return LeanTrainer(train_loop, **options)


class AutoscalerStatus(NamedTuple):
    """The autoscaler's latest report."""

    pending_node_count: int  # nodes that are requested or booting
    infeasible_bundles: list[dict[str, float]]  # of placement groups; only autoscaler v2 reports them


def has_autoscaler() -> bool:
    """Whether an autoscaler may manage the connected cluster."""
    # KubeRay and every v2 launcher set this label, even before the autoscaler's first report.
    if any("ray.io/node-group" in node["Labels"] for node in ray.nodes()):
        return True
    # The monitor of an unmanaged cluster invents a type for each node, named "node_" and the node's ID.
    node_types = _read_v1_report().get("active_nodes", {})
    return any(not node_type.startswith("node_") for node_type in node_types)


def get_autoscaler_status() -> AutoscalerStatus:
    from ray.autoscaler.v2.utils import is_autoscaler_v2
    from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply  # type: ignore[attr-defined]

    client = worker.global_worker.gcs_client  # type: ignore[attr-defined]
    if not is_autoscaler_v2(fetch_from_server=True, gcs_client=client):
        report = _read_v1_report()
        requested_count = sum(report.get("pending_launches", {}).values())
        return AutoscalerStatus(requested_count + len(report.get("pending_nodes", ())), [])

    state = GetClusterStatusReply.FromString(client.get_cluster_status()).autoscaling_state
    requested_count = sum(request.count for request in state.pending_instance_requests)
    infeasible_bundles = []
    for group in state.infeasible_gang_resource_requests:
        infeasible_bundles += [dict(request.resources_bundle) for request in group.requests]
    return AutoscalerStatus(requested_count + len(state.pending_instances), infeasible_bundles)


def _read_v1_report() -> dict[str, Any]:
    from ray.experimental.internal_kv import _internal_kv_get

    status = json.loads(_internal_kv_get(ray_constants.DEBUG_AUTOSCALING_STATUS) or "{}")
    return status.get("autoscaler_report") or {}
