"""The Ray Train executor: each run is one single-worker Ray Train run."""

import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import ray
import ray.data  # Ray Train imports it later, which would undo the redirection of its logger
from ray.train import FailureConfig, RunConfig, ScalingConfig

from nerdist.jobs.distributed.cluster import connect_to_ray
from nerdist.jobs.distributed.compat import create_ray_trainer
from nerdist.jobs.distributed.coordinator import CoordinatorHandle, start_coordinator
from nerdist.jobs.distributed.monitor import RunMonitor
from nerdist.jobs.distributed.worker import MAX_RETRIES, WorkerConfig, run_train_worker
from nerdist.jobs.job import JobErrors
from nerdist.jobs.reporting import Reporter
from nerdist.jobs.runs import AnyRun
from nerdist.runtime import override_environment

# Three runs finish sooner when they time-share two cores than when one runs alone at the end.
_MAX_RUNS_PER_DEVICE = 4
_POLL_SECONDS = 0.1
# How long to wait for Ray Train to release its actors and placement groups. Disconnecting releases them too, so the
# long timeout applies only to a connection that outlives the executor.
_SHUTDOWN_TIMEOUT_SECONDS = 3
_SHARED_CONNECTION_SHUTDOWN_TIMEOUT_SECONDS = 60
_ENVIRONMENT = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
}


class TrainExecutor:
    """Trains runs concurrently. Each Ray Train run blocks one thread, and the calling thread handles all events."""

    def __init__(self, coordinator: CoordinatorHandle, reporter: Reporter, storage_path: str) -> None:
        self._coordinator = coordinator
        self._reporter = reporter
        self._storage_path = storage_path
        self._threads: list[threading.Thread] = []

    def execute(self, tasks: Sequence[AnyRun]) -> JobErrors:
        errors = JobErrors()
        monitor = RunMonitor(self._coordinator, self._reporter, errors)
        try:
            allocations = monitor.allocate_job_resources(
                (run.context for run in tasks), len(tasks), max_runs_per_device=_MAX_RUNS_PER_DEVICE
            )
            futures = {}
            for run in tasks:
                if run.context not in errors:
                    with errors.capture(run.context):
                        futures[run] = self._start_trainer(run, monitor.submit_run(run, allocations[run.context]))
            while monitor.has_active_runs:
                time.sleep(_POLL_SECONDS)
                exited_runs = [run for run, future in futures.items() if future.done()]
                monitor.poll_events()  # after the line above, so that a run which succeeded is no longer active
                for run in exited_runs:
                    monitor.mark_failed(run, futures[run].exception())
        finally:
            monitor.cancel_runs()
        return errors

    def join_threads(self, timeout_seconds: float) -> None:
        """Waits for every Ray Train run to release its resources."""
        deadline = time.monotonic() + timeout_seconds
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _start_trainer(self, run: AnyRun, config: WorkerConfig) -> Future[None]:
        trainer = create_ray_trainer(
            run_train_worker,
            train_loop_config=config.to_ray_config(),
            scaling_config=ScalingConfig(
                num_workers=1, use_gpu=config.has_gpu, resources_per_worker=config.allocation.resources
            ),
            run_config=RunConfig(
                name=f"nerdist-{run.context.output_id}-{run.key}",
                storage_path=self._storage_path,
                failure_config=FailureConfig(max_failures=MAX_RETRIES),
            ),
        )
        future: Future[None] = Future()

        def fit_trainer() -> None:
            try:
                trainer.fit()
                future.set_result(None)
            except BaseException as error:
                # The traceback refers to Ray Train's controller actor, and would keep it alive.
                future.set_exception(error.with_traceback(None))

        # A daemon thread, unlike those of a pool, does not delay the exit after Ctrl-C.
        thread = threading.Thread(target=fit_trainer, name=f"nerdist-train-{run.key}", daemon=True)
        thread.start()
        self._threads.append(thread)
        return future


@contextmanager
def open_train_executor(reporter: Reporter, *, use_gpu: bool) -> Iterator[TrainExecutor]:
    """Connects to Ray. On exit, it releases the actors, placement groups and threads of all stages."""
    timeout_seconds = _SHARED_CONNECTION_SHUTDOWN_TIMEOUT_SECONDS if ray.is_initialized() else _SHUTDOWN_TIMEOUT_SECONDS
    with (
        TemporaryDirectory(ignore_cleanup_errors=True) as storage_path,
        override_environment(_ENVIRONMENT),
        connect_to_ray(reporter.log_message, use_gpu=use_gpu),
        start_coordinator() as coordinator,
    ):
        executor = TrainExecutor(coordinator, reporter, storage_path)
        try:
            yield executor
        finally:
            executor.join_threads(timeout_seconds)
