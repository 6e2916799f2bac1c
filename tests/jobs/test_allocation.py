import pytest
from hypothesis import given
from hypothesis import strategies as st

from nerdist.errors import NerdistError
from nerdist.jobs.distributed.allocation import Node, ResourceAllocation, allocate_resources


@pytest.mark.parametrize(
    ("device", "run_count", "nodes", "expected"),
    [
        ("auto", 1, [Node(16, 0)], ResourceAllocation(16, 0, 1)),
        ("auto", 3, [Node(16, 0)], ResourceAllocation(5, 0, 3)),
        ("auto", 3, [Node(2, 0)], ResourceAllocation(0.66, 0, 3)),
        ("auto", 20, [Node(2, 0)], ResourceAllocation(0.25, 0, 8)),
        ("auto", 1, [Node(0, 0), Node(4, 0), Node(8, 0)], ResourceAllocation(8, 0, 1)),
        ("auto", 1, [Node(16, 4)], ResourceAllocation(16, 1, 4)),
        ("auto", 3, [Node(64, 0), Node(16, 1)], ResourceAllocation(5, 0.33, 3)),
        ("cpu", 2, [Node(16, 1)], ResourceAllocation(8, 0, 2)),
    ],
)
def test_resources_are_divided_equally(device, run_count, nodes, expected):
    assert allocate_resources(device, run_count, nodes, max_runs_per_device=4) == expected


@given(st.integers(1, 50), st.lists(st.builds(Node, st.integers(1, 96), st.integers(0, 8)), min_size=1, max_size=4))
def test_allocation_fits_a_node(run_count, nodes):
    allocation = allocate_resources("auto", run_count, nodes, max_runs_per_device=4)
    assert any(0 < allocation.cpus <= node.cpus and allocation.gpus <= node.gpus for node in nodes)


@pytest.mark.parametrize(
    ("device", "nodes", "message"), [("cuda", [Node(8, 0)], "no GPU"), ("auto", [Node(0, 1)], "no CPUs")]
)
def test_infeasible_allocation_is_rejected(device, nodes, message):
    with pytest.raises(NerdistError, match=message):
        allocate_resources(device, 1, nodes, max_runs_per_device=4)
