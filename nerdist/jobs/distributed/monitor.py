"""Submitting runs to workers, and dispatching the workers' events to them."""

import pickle
import time
from collections.abc import Iterable
from dataclasses import fields
from typing import Any

import ray

from nerdist.errors import NerdistError
from nerdist.jobs.distributed.allocation import ResourceAllocation, allocate_resources, get_cluster_nodes
from nerdist.jobs.distributed.coordinator import CoordinatorHandle, SerializedTask
from nerdist.jobs.distributed.worker import WorkerConfig
from nerdist.jobs.events import RunFailed
from nerdist.jobs.job import JobContext, JobErrors
from nerdist.jobs.reporting import Reporter
from nerdist.jobs.runs import AnyRun
from nerdist.training import EpochMetrics

_WORKER_WARNING_TIMEOUT_SECONDS = 90


class RunMonitor:
    """Tracks the runs of one stage. It adds the errors of their jobs to `errors`, and cancels those jobs' runs."""

    def __init__(self, coordinator: CoordinatorHandle, reporter: Reporter, errors: JobErrors) -> None:
        self._coordinator = coordinator
        self._reporter = reporter
        self._errors = errors
        self._active_runs: dict[str, AnyRun] = {}
        self._corpus_references: dict[object, Any] = {}
        self._last_event_time: float | None = time.monotonic()  # None once the delay has been reported

    @property
    def has_active_runs(self) -> bool:
        return bool(self._active_runs)

    def allocate_job_resources(
        self, contexts: Iterable[JobContext], run_count: int, *, max_runs_per_device: int
    ) -> dict[JobContext, ResourceAllocation]:
        """Returns the resources of each job's runs. A job that the cluster can never run fails, and is omitted."""
        contexts = list(dict.fromkeys(contexts))
        nodes_by_device = {}
        for device in sorted({context.device for context in contexts}):
            nodes_by_device[device] = get_cluster_nodes(device, run_count, self._reporter.log_message)
        self._last_event_time = time.monotonic()  # the autoscaler may have taken minutes
        allocations = {}
        for context in contexts:
            with self._errors.capture(context):
                nodes = nodes_by_device[context.device]
                allocations[context] = allocate_resources(
                    context.device, run_count, nodes, max_runs_per_device=max_runs_per_device
                )
        return allocations

    def submit_run(self, run: AnyRun, allocation: ResourceAllocation) -> WorkerConfig:
        """Starts tracking `run`, and returns the config of the worker that is to train it."""
        spec_fields = {field.name: getattr(run.spec, field.name) for field in fields(run.spec)}
        corpus = spec_fields.pop("encoded")
        if corpus not in self._corpus_references:
            self._corpus_references[corpus] = ray.put(corpus)  # the runs on one node then share a single copy
        task = SerializedTask(
            spec=pickle.dumps((type(run.spec), spec_fields)),
            corpus_reference=self._corpus_references[corpus],
            checkpoint=run.read_checkpoint(),
        )
        task_key = _get_task_key(run)
        self._coordinator.register_files.remote([array.path for array in corpus.files])
        ray.get(self._coordinator.submit_task.remote(task_key, task))
        self._active_runs[task_key] = run
        run.start()
        return WorkerConfig(coordinator=self._coordinator, task_key=task_key, allocation=allocation)

    def poll_events(self) -> None:
        """Handles the events that workers have reported since the last call."""
        for task_key, event, checkpoint in ray.get(self._coordinator.drain_events.remote()):
            self._last_event_time = time.monotonic()
            if run := self._active_runs.get(task_key):
                with self._errors.capture(run.context):
                    self._handle_event(run, pickle.loads(event), checkpoint)
        for run in list(self._active_runs.values()):
            if run.context in self._errors:
                self._cancel_task(run)
                run.cancel()
        if self._last_event_time and time.monotonic() - self._last_event_time > _WORKER_WARNING_TIMEOUT_SECONDS:
            self._last_event_time = None
            self._reporter.log_message(
                "Still waiting for a worker. A machine's first run compiles the kernels. "
                "On a cluster, `ray status` shows whether a run lacks a node."
            )

    def end_run(self, run: AnyRun, stop_reason: str, failure_message: str = "") -> None:
        """Ends `run` if it is active. A failure fails its job, unless the run is a trial after the first."""
        if _get_task_key(run) not in self._active_runs:
            return
        self._cancel_task(run)
        run.end(stop_reason, failure_message)
        if failure_message and run.trial in (None, 1):
            self._errors.setdefault(run.context, NerdistError(failure_message))

    def mark_failed(self, run: AnyRun, cause: object) -> None:
        """Fails `run` if it is still active although Ray has finished with it."""
        last_line = "".join(str(cause).strip().splitlines()[-1:])
        advice = "If memory ran out, lower batch_size. Run the same command again to resume."
        self.end_run(run, "failed", f"Ray could not finish {run.name}. {advice} Ray said: {last_line}")

    def cancel_runs(self) -> None:
        """Cancels every active run. A worker that is still training stops at its next event."""
        for run in list(self._active_runs.values()):
            self._cancel_task(run)

    def _handle_event(self, run: AnyRun, event: Any, checkpoint: bytes | None) -> None:
        match event:
            case EpochMetrics():
                run.record_epoch(event, checkpoint)
                if stop_reason := run.reached_limit:
                    self.end_run(run, stop_reason)
            case RunFailed(message):
                self.end_run(run, "failed", message)
            case _:
                run.record_event(event)

    def _cancel_task(self, run: AnyRun) -> None:
        task_key = _get_task_key(run)
        del self._active_runs[task_key]
        self._coordinator.cancel_task.remote(task_key)


def _get_task_key(run: AnyRun) -> str:
    """Identifies a run among those of all jobs."""
    return f"{run.context.output_id}/{run.key}"
