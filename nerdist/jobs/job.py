"""The interfaces between the driver, its jobs and its executors, and the services that every job uses."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from safetensors import SafetensorError

from nerdist.errors import NerdistError
from nerdist.jobs.callbacks import (
    CheckpointCallback,
    MetricsFunction,
    MlflowCallback,
    ProgressCallback,
    compute_epoch_metrics,
)
from nerdist.jobs.reporting import Reporter
from nerdist.jobs.runs import RunCallback
from nerdist.jobs.storage.checkpoint_store import CheckpointStore
from nerdist.tracking.run_logger import PARENT_RUN_KEY, RunLogger
from nerdist.tracking.store import MlflowStore


@dataclass(frozen=True, kw_only=True, eq=False)
class JobContext:
    """The identity and the services that the runs of one job share."""

    output_id: str
    device: str
    reporter: Reporter
    checkpoint_store: CheckpointStore
    run_logger: RunLogger
    callbacks: Sequence[RunCallback]


class Job[TaskT, ResultT](Protocol):
    """Produces one output from stages of tasks. A task is a run for Ray Train, or a search for Ray Tune."""

    @property
    def context(self) -> JobContext: ...

    @property
    def stage_count(self) -> int: ...

    def create_tasks(self, stage_index: int) -> Sequence[TaskT]:
        """Returns the tasks of a stage that an earlier command has not finished. The earlier stages are complete."""

    def finish(self) -> ResultT:
        """Saves and logs the output, once every stage is complete."""


class JobErrors(dict[JobContext, NerdistError]):
    """The first error of each job that failed."""

    @contextmanager
    def capture(self, context: JobContext) -> Iterator[None]:
        """Records an error of the block as that of the job, so that other jobs continue."""
        try:
            yield
        except NerdistError as error:
            self.setdefault(context, error)
        except (OSError, SafetensorError) as error:
            message = (
                f"Cannot write: {error}. The last checkpoints are intact in {context.checkpoint_store.directory}. "
                "Free disk space or fix the cause, then run the same command again: it resumes from them."
            )
            self.setdefault(context, NerdistError(message))


class Executor[TaskT](Protocol):
    def execute(self, tasks: Sequence[TaskT]) -> JobErrors:
        """Runs `tasks` concurrently until each has ended or its job has failed."""


@contextmanager
def open_job_context(
    store: MlflowStore,
    reporter: Reporter,
    *,
    output_id: str,
    job_digest: str,
    device: str,
    name: str,
    params: Mapping[str, Any],
    description: Sequence[str],
    compute_metrics: MetricsFunction = compute_epoch_metrics,
) -> Iterator[JobContext]:
    """Opens a job's checkpoints and its parent MLflow run, resuming both if `job_digest` is unchanged.

    The caller must hold the lock of `output_id`. MLflow runs that are still open on exit end as failed or killed.
    """
    checkpoint_store = CheckpointStore(output_id, job_digest)
    damaged_file = checkpoint_store.damaged_record_file
    with RunLogger(store, output_id=output_id, job_digest=job_digest, resume=not damaged_file) as run_logger:
        for line in description:
            reporter.log_message(line)
        if checkpoint_store.replaced_other_job:
            reporter.log_message("Starting afresh: the settings or data differ from those of the unfinished run.")
        if damaged_file:
            reporter.log_message(f"Starting afresh: {damaged_file} is damaged.")
        run_logger.start_run(PARENT_RUN_KEY, name, params)
        run_logger.flush()  # raises before training if the store rejects writes
        # In this order, an epoch is on disk before it is logged or displayed.
        callbacks = (
            CheckpointCallback(checkpoint_store),
            MlflowCallback(run_logger, compute_metrics),
            ProgressCallback(reporter),
        )
        yield JobContext(
            output_id=output_id,
            device=device,
            reporter=reporter,
            checkpoint_store=checkpoint_store,
            run_logger=run_logger,
            callbacks=callbacks,
        )
