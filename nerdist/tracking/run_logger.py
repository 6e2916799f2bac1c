"""Recording one job in MLflow: a parent run, and a child run for each group or trial."""

import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from mlflow.entities import Metric, Param, Run, RunTag

from nerdist.errors import redact_credentials, redact_strings
from nerdist.tracking.store import MlflowStore, TrackingError

PARENT_TAG = "mlflow.parentRunId"
PARENT_RUN_KEY = ""
_OUTPUT_ID_TAG = "nerdist.place"
_JOB_DIGEST_TAG = "nerdist.job"
_RUN_KEY_TAG = "nerdist.child"
_RETRY_INTERVAL_SECONDS = 30
# MLflow's limits.
_MAX_VALUE_LENGTH = 6000
_MAX_RUN_NAME_LENGTH = 250


class RunLogger:
    """Writes a job's runs, each identified by a key.

    Writes are queued, so an outage never stops training, and loses nothing if it ends before the job does.
    """

    def __init__(
        self, store: MlflowStore, *, output_id: str, job_digest: str | None = None, resume: bool = True
    ) -> None:
        """`output_id` identifies the output directory, and `job_digest` the job's settings and data.

        The caller holds that directory's lock, so any of its runs that is RUNNING was left by a process that died.
        With `resume`, the runs of an unfinished job with the same digest are continued.
        """
        self.store = store
        self.run_ids: dict[str, str] = {}
        self._tags = {_OUTPUT_ID_TAG: output_id}
        if job_digest:
            self._tags[_JOB_DIGEST_TAG] = job_digest
        self._pending_writes: deque[Callable[[], object]] = deque()
        self._next_retry_time = 0.0
        self._open_run_keys: set[str] = set()
        self._last_logged_epochs: dict[str, float] = {}

        with store.translate_errors():
            previous_runs = store.find_runs({_OUTPUT_ID_TAG: output_id})
            for run in previous_runs:
                if run.info.status == "RUNNING":
                    store.client.set_terminated(run.info.run_id, "KILLED")
        if resume and job_digest:
            self._resume_runs(previous_runs, job_digest)

    def start_run(self, key: str, name: str, params: Mapping[str, Any]) -> None:
        """Creates the run, or reopens it if it is resumed, and logs its parameters."""
        self._submit_write(partial(self._write_run_start, key, name, params))

    def log_epoch(self, key: str, number: int, metrics: Mapping[str, float | None]) -> None:
        """Logs an epoch's metrics, unless the run has logged that epoch before it was resumed."""
        if number > self._last_logged_epochs.get(key, 0):
            self._last_logged_epochs[key] = number
            self.log_metrics(key, {**metrics, "epoch": number}, step=number)

    def log_metrics(
        self, key: str, metrics: Mapping[str, float | None], *, step: int = 0, tags: Mapping[str, str] | None = None
    ) -> None:
        """Logs `tags`, and the metrics that are not None."""
        timestamp = int(1000 * time.time())
        run_metrics = [Metric(name, value, timestamp, step) for name, value in metrics.items() if value is not None]
        run_tags = [RunTag(name, _format_value(value)) for name, value in (tags or {}).items()]
        self._submit_write(lambda: self.store.client.log_batch(self.run_ids[key], metrics=run_metrics, tags=run_tags))

    def log_artifact(self, name: str, content: bytes) -> None:
        """Adds a file to the parent run's artifacts."""
        self._submit_write(partial(self._write_artifact, name, content))

    def end_run(self, key: str, status: str = "FINISHED") -> None:
        self._submit_write(partial(self._write_run_end, key, status))

    def finish_job(self) -> None:
        """Ends the parent run. Raises TrackingError if any write is still failing."""
        self.end_run(PARENT_RUN_KEY)
        self.flush()

    def flush(self) -> None:
        """Performs the queued writes in order. One that fails stays queued, and raises TrackingError."""
        with self.store.translate_errors():
            while self._pending_writes:
                self._pending_writes[0]()
                self._pending_writes.popleft()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *error_details: object) -> None:
        """Ends every open run. If MLflow is unreachable, the next job with the same output directory does."""
        status = "FAILED" if error_type is None or issubclass(error_type, Exception) else "KILLED"
        with suppress(TrackingError):
            self.flush()
        with suppress(TrackingError), self.store.translate_errors():
            for key in list(self._open_run_keys):
                self._write_run_end(key, status)

    def _resume_runs(self, previous_runs: list[Run], job_digest: str) -> None:
        """Adopts the newest parent run and its children, if it is unfinished and has `job_digest`."""
        parent = next((run for run in previous_runs if PARENT_TAG not in run.data.tags), None)
        if parent is None or parent.info.status == "FINISHED" or parent.data.tags.get(_JOB_DIGEST_TAG) != job_digest:
            return
        for run in previous_runs:
            if parent.info.run_id in (run.info.run_id, run.data.tags.get(PARENT_TAG)):
                key = run.data.tags.get(_RUN_KEY_TAG, PARENT_RUN_KEY)
                self.run_ids[key] = run.info.run_id
                self._last_logged_epochs[key] = run.data.metrics.get("epoch", 0)

    def _submit_write(self, write: Callable[[], object]) -> None:
        self._pending_writes.append(write)
        if time.monotonic() >= self._next_retry_time:
            try:
                self.flush()
            except TrackingError:
                self._next_retry_time = time.monotonic() + _RETRY_INTERVAL_SECONDS

    def _write_run_start(self, key: str, name: str, params: Mapping[str, Any]) -> None:
        client = self.store.client
        if key in self.run_ids:
            client.update_run(self.run_ids[key], "RUNNING")
        else:
            self.run_ids[key] = self._create_run(key, name)
        self._open_run_keys.add(key)
        # A logged parameter cannot change, and a resumed job may spell a path differently.
        logged_params = client.get_run(self.run_ids[key]).data.params
        new_params = [
            Param(param_name, _format_value(value))
            for param_name, value in params.items()
            if param_name not in logged_params
        ]
        client.log_batch(self.run_ids[key], params=new_params)

    def _create_run(self, key: str, name: str) -> str:
        tags = dict(self._tags)
        if key != PARENT_RUN_KEY:
            tags[PARENT_TAG] = self.run_ids[PARENT_RUN_KEY]
            tags[_RUN_KEY_TAG] = key
        run = self.store.client.create_run(self.store.experiment_id, tags=tags, run_name=name[:_MAX_RUN_NAME_LENGTH])
        return run.info.run_id

    def _write_artifact(self, name: str, content: bytes) -> None:
        with TemporaryDirectory() as temporary_directory:
            path = Path(temporary_directory, name)
            path.write_bytes(content)
            self.store.client.log_artifact(self.run_ids[PARENT_RUN_KEY], str(path))

    def _write_run_end(self, key: str, status: str) -> None:
        self.store.client.set_terminated(self.run_ids[key], status)
        self._open_run_keys.discard(key)


def _format_value(value: Any) -> str:
    """Converts a parameter or tag to a string without credentials, truncated to MLflow's limit."""
    return redact_credentials(str(redact_strings(value)))[:_MAX_VALUE_LENGTH]
