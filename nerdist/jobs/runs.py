"""The driver's record of one training run, and the interface of the callbacks that observe it."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nerdist.errors import NerdistError
from nerdist.jobs.events import LogMessage, WorkerStarted
from nerdist.jobs.reporting import GroupResult
from nerdist.training import AnyTrainingSpec, Checkpoint, EpochMetrics, EpochProgress, get_best_epoch, get_stop_reason
from nerdist.training.checkpoint import DamagedCheckpointError

if TYPE_CHECKING:
    from nerdist.jobs.job import JobContext

type AnyRun = Run[Any]


class RunCallback:
    """Observes runs in the driver's thread. Every hook does nothing by default."""

    def on_run_start(self, run: AnyRun) -> None:
        """The run was submitted or restored. Its history holds the epochs of earlier commands."""

    def on_worker_start(self, run: AnyRun, event: WorkerStarted) -> None:
        """A worker began training, for the first time or as a retry."""

    def on_worker_message(self, run: AnyRun, event: LogMessage) -> None:
        """A worker has a message for the user."""

    def on_progress(self, run: AnyRun, event: EpochProgress) -> None:
        """A worker completed a fraction of an epoch."""

    def on_epoch_end(self, run: AnyRun, epoch: EpochMetrics, checkpoint: bytes | None) -> None:
        """`epoch` is now the last of the run's history. `checkpoint` is None if the worker skipped it."""

    def on_run_end(self, run: AnyRun) -> None:
        """The run has its `stop_reason`."""

    def on_run_cancel(self, run: AnyRun) -> None:
        """The run stopped because its job failed. The next command resumes it."""


class Run[SpecT: AnyTrainingSpec]:
    """The training of one spec. It starts with the history of the checkpoint that an earlier command left, if any."""

    def __init__(
        self,
        context: JobContext,
        spec: SpecT,
        *,
        key: str,
        name: str,
        params: Mapping[str, Any],
        trial: int | None = None,
        hyperparameters: Mapping[str, Any] | None = None,
    ) -> None:
        """`key` identifies the run within its job, in checkpoint names and MLflow tags. `trial` counts from 1."""
        self.context = context
        self.spec = spec
        self.key = key
        self.name = name
        self.params = params
        self.trial = trial
        self.hyperparameters = dict(hyperparameters or {})
        self.checkpoint_name = f"{key}.safetensors"
        self.history: list[EpochMetrics] = []
        self.saved_epoch_count = 0
        self.worker_start_count = 0
        self.stop_reason: str | None = None  # the name of a setting, "pruned" or "failed"
        self.failure_message = ""
        self.had_damaged_checkpoint = False
        self._restore_history()

    @property
    def checkpoint_path(self) -> Path:
        return self.context.checkpoint_store.directory / self.checkpoint_name

    @property
    def reached_limit(self) -> str | None:
        """The setting that ends a run with this history, if one does."""
        return get_stop_reason(self.history, self.spec.settings)

    @property
    def best_epoch(self) -> EpochMetrics | None:
        """The best of the epochs that the checkpoint covers."""
        return get_best_epoch(self.history[: self.saved_epoch_count]) if self.saved_epoch_count else None

    def start(self) -> None:
        for callback in self.context.callbacks:
            callback.on_run_start(self)

    def record_event(self, event: WorkerStarted | LogMessage | EpochProgress) -> None:
        if isinstance(event, WorkerStarted):
            self.worker_start_count += 1
        for callback in self.context.callbacks:
            match event:
                case WorkerStarted():
                    callback.on_worker_start(self, event)
                case LogMessage():
                    callback.on_worker_message(self, event)
                case EpochProgress():
                    callback.on_progress(self, event)

    def record_epoch(self, epoch: EpochMetrics, checkpoint: bytes | None) -> None:
        self.history[epoch.number - 1 :] = [epoch]  # a retry repeats the epochs since its checkpoint
        for callback in self.context.callbacks:
            callback.on_epoch_end(self, epoch, checkpoint)
        if checkpoint is not None:
            self.saved_epoch_count = epoch.number

    def end(self, stop_reason: str, failure_message: str = "") -> None:
        self.stop_reason = stop_reason
        self.failure_message = failure_message
        for callback in self.context.callbacks:
            callback.on_run_end(self)

    def cancel(self) -> None:
        for callback in self.context.callbacks:
            callback.on_run_cancel(self)

    def resume(self) -> None:
        """Reports what an earlier command trained, and ends the run if nothing is left."""
        log = self.context.reporter.log_message
        if stop_reason := self.reached_limit:
            log(f"Resuming: {self.name} has finished already.")
            self.start()
            self.end(stop_reason)
        elif self.history:
            log(f"Resuming {self.name} after epoch {len(self.history)}.")

    def read_checkpoint(self) -> bytes | None:
        return self.context.checkpoint_store.read_file(self.checkpoint_name)

    def load_checkpoint(self) -> Checkpoint | None:
        content = self.read_checkpoint()
        return None if content is None else Checkpoint.from_bytes(content)

    def discard_checkpoint(self) -> None:
        self.context.checkpoint_store.remove_file(self.checkpoint_name)
        self.saved_epoch_count = 0

    def load_best_weights(self) -> dict[str, Any]:
        try:
            checkpoint = self.load_checkpoint()
        except DamagedCheckpointError as error:
            raise NerdistError(
                f"{self.checkpoint_path} is damaged ({error}). Run the same command again: it trains {self.name} again."
            ) from None
        if checkpoint is None:
            raise NerdistError(
                f"The checkpoint of {self.name} is missing from {self.checkpoint_path.parent}. Train again."
            )
        return checkpoint.best_weights

    def get_result(self, name: str) -> GroupResult:
        """The run's public summary. Its MLflow run must have been created."""
        return GroupResult(
            name=name,
            run_id=self.context.run_logger.run_ids[self.key],
            history=self.history,
            best_epoch=self.best_epoch,
            stop_reason=self.stop_reason,
            trial=self.trial,
            hyperparameters=self.hyperparameters,
        )

    def _restore_history(self) -> None:
        try:
            checkpoint = self.load_checkpoint()
        except DamagedCheckpointError as error:
            self.context.reporter.log_message(
                f"{self.checkpoint_path} is damaged ({error}), so {self.name} trains again from epoch 1."
            )
            self.had_damaged_checkpoint = True
            self.discard_checkpoint()
            return
        if checkpoint is not None:
            self.history = checkpoint.history
            self.saved_epoch_count = len(checkpoint.history)
