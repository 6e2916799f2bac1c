"""Dividing the cluster's CPUs and GPUs among runs."""

import math
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import yaml

from nerdist.errors import NerdistError
from nerdist.jobs.distributed.autoscaling import find_fitting_nodes, get_live_resources, request_nodes
from nerdist.jobs.distributed.compat import has_autoscaler
from nerdist.runtime import get_cluster_config_path


class Node(NamedTuple):
    cpus: int
    gpus: int


class ResourceAllocation(NamedTuple):
    """The resources that each run reserves."""

    cpus: float
    gpus: float
    max_concurrency: int  # how many such runs the cluster holds

    @property
    def resources(self) -> dict[str, float]:
        """The allocation as a Ray resource bundle."""
        return {"CPU": self.cpus, "GPU": self.gpus} if self.gpus else {"CPU": self.cpus}

    @property
    def thread_count(self) -> int:
        return max(1, int(self.cpus))


def get_usable_core_count() -> int:
    return os.process_cpu_count() or 1


def get_cluster_nodes(
    device: str = "auto", run_count: int = 1, log: Callable[[str], None] = lambda message: None
) -> list[Node]:
    """Returns the nodes available to `run_count` runs on `device`, including those that an autoscaler will start."""
    config = _read_launcher_config()
    if "provider" in config:
        return max(_get_live_nodes(), _get_configured_nodes(config), key=_count_gpus_and_cpus)

    # In order of preference.
    bundles: list[dict[str, float]] = []
    if device != "cpu":
        bundles.append({"CPU": 1, "GPU": 1})
    if device != "cuda":
        bundles.append({"CPU": 1})
    pending_nodes: list[Node] = []
    for bundle in bundles:
        if not find_fitting_nodes(bundle) and has_autoscaler():
            pending_nodes = list(map(parse_node, request_nodes(bundle, run_count, log)))
        if find_fitting_nodes(bundle):
            break
    return _get_live_nodes() + pending_nodes


def allocate_resources(
    device: str, run_count: int, nodes: Sequence[Node], *, max_runs_per_device: int
) -> ResourceAllocation:
    """Divides `nodes` equally among `run_count` runs.

    Up to `max_runs_per_device` runs time-share one core or GPU, and the others wait.
    """
    cpu_nodes = [node for node in nodes if node.cpus]
    gpu_nodes = [node for node in cpu_nodes if node.gpus and device != "cpu"]
    if not cpu_nodes:
        raise NerdistError("The Ray cluster has no CPUs to train on, and cannot start any. Add a worker node.")
    if device == "cuda" and not gpu_nodes:
        raise NerdistError(
            "device is cuda, but Ray has no GPU that torch can use, and cannot start one. "
            "Add a GPU, or set device to auto."
        )
    if gpu_nodes:
        return _allocate_gpus(run_count, gpu_nodes, max_runs_per_device)
    return _allocate_cpus(run_count, cpu_nodes, max_runs_per_device)


def _allocate_gpus(run_count: int, nodes: Sequence[Node], max_runs_per_gpu: int) -> ResourceAllocation:
    gpu_count = sum(node.gpus for node in nodes)
    runs_per_gpu = min(math.ceil(run_count / gpu_count), max_runs_per_gpu)
    cpus_per_run = min(node.cpus / min(node.gpus * runs_per_gpu, run_count) for node in nodes)
    return ResourceAllocation(_round_request(cpus_per_run), _round_request(1 / runs_per_gpu), gpu_count * runs_per_gpu)


def _allocate_cpus(run_count: int, nodes: Sequence[Node], max_runs_per_cpu: int) -> ResourceAllocation:
    for cpus_per_run in range(max(node.cpus for node in nodes), 0, -1):
        max_concurrency = sum(node.cpus // cpus_per_run for node in nodes)
        if max_concurrency >= run_count:
            return ResourceAllocation(cpus_per_run, 0, max_concurrency)
    cpu_count = sum(node.cpus for node in nodes)
    max_concurrency = min(run_count, cpu_count * max_runs_per_cpu)
    return ResourceAllocation(_round_request(cpu_count / max_concurrency), 0, max_concurrency)


def _round_request(amount: float) -> float:
    """Rounds down to an amount that Ray accepts: a whole number, or a fraction below one."""
    return int(amount) or math.floor(100 * amount) / 100


def _count_gpus_and_cpus(nodes: Sequence[Node]) -> tuple[int, int]:
    return sum(node.gpus for node in nodes), sum(node.cpus for node in nodes)


def parse_node(resources: dict[str, float]) -> Node:
    return Node(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)))


def _get_live_nodes() -> list[Node]:
    return list(map(parse_node, get_live_resources()))


def _read_launcher_config() -> dict[str, Any]:
    """Reads the cluster file that `ray up` leaves on the head, which lists the node types. Empty on other clusters."""
    path = get_cluster_config_path()
    is_local_cluster = os.environ.get("RAY_ADDRESS", "") in ("", "local")
    if is_local_cluster or not path.exists():
        return {}
    return yaml.safe_load(path.read_bytes())


def _get_configured_nodes(config: dict[str, Any]) -> list[Node]:
    nodes: list[Node] = []
    for node_type in config.get("available_node_types", {}).values():
        node_count = min(node_type.get("max_workers", math.inf), config.get("max_workers", 0))
        nodes += [parse_node(node_type.get("resources") or {})] * node_count
    return nodes
