"""`map_chunks` on real Ray workers. The chunk functions are closures, which Ray sends by value."""

import os

import pytest
import ray

from nerdist.errors import NerdistError
from nerdist.jobs.distributed.cluster import connect_to_ray
from nerdist.jobs.inference import placement, ray_pool
from nerdist.jobs.inference.chunks import map_chunks, oversubscribe_workers, share_workers
from tests.jobs.in_process import RecordingReporter

pytestmark = pytest.mark.integration


class ProgressReporter(RecordingReporter):
    def __init__(self):
        super().__init__()
        self.fractions = []

    def report_progress(self, run, epoch, fraction):
        self.fractions.append(fraction)


def apply_function(function, chunks, weights=None, reporter=None, **options):
    """Yields `function(weights, chunk)` for each chunk."""
    options = {"chunk_count": 4, "device": "cpu", "name": "test"} | options
    return map_chunks(
        lambda weights, device: lambda chunk: function(weights, chunk),
        weights,
        chunks,
        reporter=reporter or RecordingReporter(),
        **options,
    )


@pytest.fixture(scope="module")
def connection(shared_ray, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, shared_ray.join():
        patch.setenv("NERDIST_STORAGE", str(tmp_path_factory.mktemp("storage")))
        with connect_to_ray(print):
            yield


def test_single_node_runs_in_driver(connection):
    assert list(apply_function(lambda weights, chunk: os.getpid(), [0])) == [os.getpid()]


@pytest.mark.usefixtures("workers")
class TestWorkers:
    @pytest.fixture(scope="class")
    @classmethod
    def workers(cls, connection):
        """One pool for all tests, although the driver's node is the only one."""
        with pytest.MonkeyPatch.context() as patch, share_workers():
            patch.setattr(placement, "_can_run_in_driver", lambda device, nodes: False)
            yield

    def test_progress_includes_completed_chunks(self):
        reporter = ProgressReporter()
        results = apply_function(max, [1, 5], 3, reporter, chunk_count=2, completed_count=2)
        assert list(results) == [3, 5]
        assert reporter.fractions == [0.5, 0.75, 1]

    def test_weights_are_loaded_once(self):
        def append_chunk(weights, chunk):
            weights.append(chunk)
            return list(weights)

        weights = []
        results = [*apply_function(append_chunk, "ab", weights), *apply_function(append_chunk, "c", weights)]
        assert results[-1] == ["a", "b", "c"]
        assert weights == []

    def test_read_ahead_is_bounded(self):
        chunks = iter(range(100))
        results = apply_function(max, chunks, 0)
        assert next(results) == 0
        results.close()
        assert next(chunks) == 2

    def test_error_is_a_message(self):
        with pytest.raises(NerdistError, match=r"^A worker failed with ZeroDivisionError: division by zero$"):
            list(apply_function(divmod, [1, 0], 1))

    def test_dead_worker_is_replaced(self, tmp_path):
        def exit_once(marker_path, chunk):
            if chunk == 1 and not marker_path.exists():
                marker_path.touch()
                os._exit(1)
            return chunk

        reporter = RecordingReporter()
        assert list(apply_function(exit_once, range(4), tmp_path / "marker", reporter)) == [0, 1, 2, 3]
        assert reporter.messages == ["A worker died. Its input goes to another."]

    def test_oversubscribed_worker_needs_no_free_cpu(self):
        list(apply_function(max, [0], 0))  # the shared worker now holds the only CPU
        with share_workers(), oversubscribe_workers():
            [resources] = apply_function(lambda *_: ray.get_runtime_context().get_assigned_resources(), [0])
        assert "CPU" not in resources

    def test_retries_are_limited(self, monkeypatch):
        monkeypatch.setattr(ray_pool, "MAX_RETRIES", 0)
        with pytest.raises(NerdistError, match="died on the same input"):
            list(apply_function(lambda weights, chunk: os._exit(1), [0]))
