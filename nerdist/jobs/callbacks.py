"""The callbacks through which the driver writes checkpoints, MLflow runs and progress. Workers write none of these."""

from collections.abc import Callable
from dataclasses import asdict

from nerdist.jobs.events import LogMessage, WorkerStarted
from nerdist.jobs.reporting import Reporter
from nerdist.jobs.runs import AnyRun, RunCallback
from nerdist.jobs.storage.checkpoint_store import CheckpointStore
from nerdist.tracking.run_logger import RunLogger
from nerdist.training import EpochMetrics, EpochProgress, get_best_epoch

# Maps a run's history to the MLflow metrics of its last epoch.
type MetricsFunction = Callable[[list[EpochMetrics]], dict[str, float | None]]

_UNLOGGED_FIELDS = ("number", "steps", "is_distillation")  # of `EpochMetrics`


def compute_epoch_metrics(history: list[EpochMetrics]) -> dict[str, float | None]:
    best_epoch = get_best_epoch(history)
    # MLflow's comparison page opens on the metric that was logged first.
    metrics = {"best_dev_f1": best_epoch.dev_f1, "best_dev_loss": best_epoch.dev_loss, "best_epoch": best_epoch.number}
    return metrics | {name: value for name, value in asdict(history[-1]).items() if name not in _UNLOGGED_FIELDS}


class CheckpointCallback(RunCallback):
    """Stores each checkpoint that a worker sends."""

    def __init__(self, checkpoint_store: CheckpointStore) -> None:
        self._checkpoint_store = checkpoint_store

    def on_epoch_end(self, run: AnyRun, epoch: EpochMetrics, checkpoint: bytes | None) -> None:
        if checkpoint is not None:
            self._checkpoint_store.write_file(run.checkpoint_name, checkpoint)


class MlflowCallback(RunCallback):
    """Records each run as a child of the job's MLflow run."""

    def __init__(self, run_logger: RunLogger, compute_metrics: MetricsFunction) -> None:
        self._run_logger = run_logger
        self._compute_metrics = compute_metrics

    def on_run_start(self, run: AnyRun) -> None:
        self._run_logger.start_run(run.key, run.name, run.params)
        for epoch in run.history:
            self._log_epoch(run, epoch.number)

    def on_worker_start(self, run: AnyRun, event: WorkerStarted) -> None:
        self._run_logger.log_metrics(run.key, {}, tags={"device": event.device, "hardware": event.hardware})

    def on_epoch_end(self, run: AnyRun, epoch: EpochMetrics, checkpoint: bytes | None) -> None:
        self._log_epoch(run, epoch.number)

    def on_run_end(self, run: AnyRun) -> None:
        self._run_logger.log_metrics(run.key, {}, tags={"stopped_by": run.failure_message or str(run.stop_reason)})
        self._run_logger.end_run(run.key, "FAILED" if run.failure_message else "FINISHED")

    def _log_epoch(self, run: AnyRun, epoch_number: int) -> None:
        self._run_logger.log_epoch(run.key, epoch_number, self._compute_metrics(run.history[:epoch_number]))


class ProgressCallback(RunCallback):
    """Forwards the progress of runs to a reporter."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._logged_messages: set[str] = set()

    def on_worker_start(self, run: AnyRun, event: WorkerStarted) -> None:
        self._log_once(f"Training on {event.device}.")
        self._reporter.report_progress(run.name, event.completed_epoch_count + 1, 0)
        if run.worker_start_count > 1:
            self._reporter.log_message(
                f"{run.name} lost its worker. Resuming after epoch {event.completed_epoch_count}."
            )

    def on_worker_message(self, run: AnyRun, event: LogMessage) -> None:
        self._log_once(event.text)

    def on_progress(self, run: AnyRun, event: EpochProgress) -> None:
        self._reporter.report_progress(run.name, event.epoch, event.fraction)

    def on_epoch_end(self, run: AnyRun, epoch: EpochMetrics, checkpoint: bytes | None) -> None:
        self._reporter.report_epoch(run.name, epoch)
        ends_distillation = epoch.is_distillation and epoch.number == run.spec.settings.distillation_epochs
        if ends_distillation and not run.reached_limit and run.trial in (None, 1):
            self._log_once(f"{run.name}: from epoch {epoch.number + 1}, it trains on the gold data alone.")

    def on_run_end(self, run: AnyRun) -> None:
        self._reporter.report_run_end(run.name)

    def on_run_cancel(self, run: AnyRun) -> None:
        self._reporter.report_run_end(run.name)

    def _log_once(self, message: str) -> None:
        """Logs a message that every worker of the job may send."""
        if message not in self._logged_messages:
            self._logged_messages.add(message)
            self._reporter.log_message(message)
