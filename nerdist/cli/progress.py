"""Reporters for the console: progress bars on a terminal, and periodic log lines elsewhere."""

import math
import time
from typing import TYPE_CHECKING, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, ProgressColumn, TaskID, TextColumn, TimeElapsedColumn
from rich.table import Column

from nerdist.jobs.reporting import Reporter

if TYPE_CHECKING:
    from nerdist.training import EpochMetrics

_PREDICTION_LOG_INTERVAL_SECONDS = 10
_TRAINING_LOG_INTERVAL_SECONDS = 120
_EPOCH_BAR_TOTAL = 1.001  # above 1, as Rich stops the clock of a complete bar


class _ConsoleReporter(Reporter):
    """Writes to stderr. `columns` precede the bar."""

    def __init__(self, *columns: ProgressColumn) -> None:
        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
        self._last_log_time = time.monotonic()
        self._progress = Progress(
            *columns,
            BarColumn(bar_width=16),
            TextColumn("{task.fields[status]}"),
            TimeElapsedColumn(),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            disable=not self._console.is_terminal,
        )

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *error_details: object) -> None:
        self._progress.stop()

    def log_message(self, text: str) -> None:
        self._last_log_time = time.monotonic()
        self._console.print(text)

    def warn(self, text: str) -> None:
        self.log_message(f"Warning: {text}")

    def _should_log_progress(self, interval_seconds: float) -> bool:
        """Whether there is no progress bar, and nothing was logged for `interval_seconds`."""
        return not self._console.is_terminal and time.monotonic() - self._last_log_time >= interval_seconds


class PredictionReporter(_ConsoleReporter):
    """Shows one bar, with the token count and throughput."""

    def __init__(self) -> None:
        super().__init__()
        self._task_id = self._progress.add_task("", total=None, status="")
        self._start_time = time.monotonic()

    def report_prediction_progress(self, token_count: int, fraction: float) -> None:
        tokens_per_second = token_count / (time.monotonic() - self._start_time)
        status = f"{token_count:,} tokens, {tokens_per_second:,.0f} a second"
        self._progress.update(self._task_id, total=1, completed=min(fraction, 0.99), status=status)
        if self._should_log_progress(_PREDICTION_LOG_INTERVAL_SECONDS):
            self.log_message(status)


class TrainingReporter(_ConsoleReporter):
    """Shows a bar for each active run, with its epoch and latest dev score."""

    _throughput_unit = "tokens"

    def __init__(self) -> None:
        name_column = TextColumn("{task.description}", markup=False, table_column=Column(max_width=32, no_wrap=True))
        super().__init__(name_column, TextColumn("{task.fields[epoch]}"))
        self._task_ids: dict[str, TaskID] = {}

    def report_progress(self, run: str, epoch: int | None, fraction: float) -> None:
        epoch_label = f"epoch {epoch}" if epoch else ""
        if run not in self._task_ids:
            self._task_ids[run] = self._progress.add_task(run, total=_EPOCH_BAR_TOTAL, epoch=epoch_label, status="")
        self._progress.update(self._task_ids[run], completed=fraction, epoch=epoch_label)
        if self._should_log_progress(_TRAINING_LOG_INTERVAL_SECONDS):
            suffix = f" of {epoch_label}" if epoch_label else ""
            self.log_message(f"{run}: {fraction:.0%}{suffix}")

    def report_epoch(self, run: str, epoch: EpochMetrics) -> None:
        dev_score = self._format_dev_score(epoch)
        self._progress.update(self._task_ids[run], completed=1, status=dev_score)
        if not self._console.is_terminal:
            throughput = f"{epoch.tokens_per_second:,.0f} {self._throughput_unit}/s"
            self.log_message(f"{run}: epoch {epoch.number}, loss {epoch.loss:.4f}, {dev_score}, {throughput}")

    def report_run_end(self, run: str) -> None:
        if run in self._task_ids:
            self._progress.remove_task(self._task_ids.pop(run))

    def _format_dev_score(self, epoch: EpochMetrics) -> str:
        return f"dev loss {epoch.dev_loss:.4f}" if epoch.dev_f1 is None else f"dev F1 {100 * epoch.dev_f1:.2f}"


class PretrainingReporter(TrainingReporter):
    """Shows a bar for each direction of a language model, with its dev perplexity."""

    _throughput_unit = "characters"

    def _format_dev_score(self, epoch: EpochMetrics) -> str:
        return f"dev perplexity {math.exp(epoch.dev_loss):.3f}"
