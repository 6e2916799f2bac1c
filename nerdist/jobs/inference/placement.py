"""Deciding where inference runs on a connected cluster."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import ray
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nerdist.jobs.distributed.allocation import Node, allocate_resources, parse_node


class WorkerPlacement(NamedTuple):
    """The size of a pool of inference workers, and the resources of each."""

    worker_count: int
    thread_count: int
    device: str
    actor_options: dict[str, Any]


def plan_placement(
    device: str, chunk_count: int, nodes: Sequence[Node], *, oversubscribe: bool
) -> WorkerPlacement | None:
    """Returns one worker per GPU, or without GPUs per core, and at most one per chunk. None selects the driver."""
    if _can_run_in_driver(device, nodes):
        return None
    if oversubscribe and (placement := _plan_unreserved_worker(device)):
        return placement
    worker_count = min(chunk_count, count_devices(device, nodes))
    allocation = allocate_resources(device, worker_count, nodes, max_runs_per_device=1)
    actor_options = {"num_cpus": allocation.cpus, "num_gpus": allocation.gpus}
    return WorkerPlacement(worker_count, allocation.thread_count, device if allocation.gpus else "cpu", actor_options)


def count_devices(device: str, nodes: Sequence[Node]) -> int:
    """Returns the number of GPUs that `device` can use or, without any, the number of cores."""
    gpu_count = 0 if device == "cpu" else sum(node.gpus for node in nodes if node.cpus)
    return gpu_count or sum(node.cpus for node in nodes)


def _plan_unreserved_worker(device: str) -> WorkerPlacement | None:
    """Returns one worker on the largest live node, whose GPUs it sees. None if no node can run one."""
    nodes = {node_id: node for node_id, node in _get_nodes_by_id().items() if node.cpus}
    if not nodes:
        return None
    node_id = max(nodes, key=lambda node_id: (nodes[node_id].gpus, nodes[node_id].cpus))
    node = nodes[node_id]
    if device == "cuda" and not node.gpus:
        return None
    # If that node dies, the worker's replacement runs on any other.
    strategy = NodeAffinitySchedulingStrategy(node_id, soft=True)
    actor_options = {"num_cpus": 0, "scheduling_strategy": strategy}
    return WorkerPlacement(1, node.cpus, device if node.gpus else "cpu", actor_options)


def _get_nodes_by_id() -> dict[str, Node]:
    """Returns each live node by its ID."""
    return {node["NodeID"]: parse_node(node["Resources"]) for node in ray.nodes() if node["Alive"]}


def _can_run_in_driver(device: str, nodes: Sequence[Node]) -> bool:
    """Whether the driver's node is the only one, and the driver process can use what a worker there would."""
    if len(nodes) > 1 or nodes != list(_get_nodes_by_id().values()):
        return False
    [node] = nodes
    needs_gpu = device == "cuda" or (device == "auto" and node.gpus > 0)
    return node.cpus > 0 and (not needs_gpu or torch.cuda.device_count() > 0)
