"""Scaling a cluster up from zero workers.

Ray does not tell a driver which nodes its autoscaler may start. So the driver creates placement groups, which every
autoscaler treats as demand, and observes which nodes start.
"""

import time
from collections.abc import Callable

import ray
from ray.util import placement_group, remove_placement_group

from nerdist.jobs.distributed.compat import get_autoscaler_status

# An autoscaler updates every 5 s. One that has launched nothing for this long has refused the request.
_LAUNCH_TIMEOUT_SECONDS = 30
_POLL_SECONDS = 0.5
_MAX_BUNDLE_COUNT = 100


def get_live_resources() -> list[dict[str, float]]:
    """The resources of each live node."""
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def request_nodes(bundle: dict[str, float], bundle_count: int, log: Callable[[str], None]) -> list[dict[str, float]]:
    """Requests capacity for `bundle_count` bundles, and waits until one fits or the autoscaler refuses.

    Returns the expected resources of the nodes that are still starting, which are taken to equal the first one's.
    """
    groups = [placement_group([bundle]) for _ in range(min(bundle_count, _MAX_BUNDLE_COUNT))]
    try:
        launched_count = _wait_for_node(bundle, len(groups), log)
    finally:
        for group in groups:
            remove_placement_group(group)
    live_resources = find_fitting_nodes(bundle)
    return live_resources[:1] * (launched_count - len(live_resources))


def find_fitting_nodes(bundle: dict[str, float]) -> list[dict[str, float]]:
    """The resources of each live node that is large enough for `bundle`."""

    def is_fitting(resources: dict[str, float]) -> bool:
        return all(resources.get(name, 0) >= amount for name, amount in bundle.items())

    return list(filter(is_fitting, get_live_resources()))


def _wait_for_node(bundle: dict[str, float], bundle_count: int, log: Callable[[str], None]) -> int:
    """Returns the largest number of nodes that were starting at once."""
    launched_count = 0
    deadline = time.monotonic() + _LAUNCH_TIMEOUT_SECONDS
    while not find_fitting_nodes(bundle) and time.monotonic() < deadline:
        status = get_autoscaler_status()
        if status.infeasible_bundles.count(bundle) >= bundle_count:
            break
        if status.pending_node_count:
            if not launched_count:
                log("Waiting for the autoscaler to start a worker node.")
            launched_count = max(launched_count, status.pending_node_count)
            deadline = time.monotonic() + _LAUNCH_TIMEOUT_SECONDS
        time.sleep(_POLL_SECONDS)
    return launched_count
