"""What jobs report to their caller: progress through a `Reporter`, and results."""

import os
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nerdist.errors import redact_credentials
from nerdist.scoring import Evaluation

if TYPE_CHECKING:
    from nerdist.training import EpochMetrics

_PACKAGE_PREFIX = f"{Path(__file__).parents[1]}{os.sep}"  # warnings name the first caller outside it


class Reporter:
    """Receives a job's progress. This base class ignores all but warnings; the command line's subclasses display it."""

    def log_message(self, text: str) -> None:
        """Reports an informational message."""

    def warn(self, text: str) -> None:
        """Reports a problem that makes a result misleading."""
        warnings.warn(text, skip_file_prefixes=(_PACKAGE_PREFIX,))

    def report_progress(self, run: str, epoch: int | None, fraction: float) -> None:
        """Reports the completed `fraction` of an epoch. `epoch` is None for work without epochs, such as embedding."""

    def report_epoch(self, run: str, epoch: "EpochMetrics") -> None:
        """Reports the metrics of a completed epoch."""

    def report_run_end(self, run: str) -> None:
        """Reports that the run named `run` makes no more progress."""

    def report_prediction_progress(self, token_count: int, fraction: float) -> None:
        """Reports that prediction has tagged `token_count` tokens, which are about `fraction` of its input."""


class JobReporter(Reporter):
    """Forwards one job's reports without credentials. `prefix` distinguishes them from those of concurrent jobs."""

    def __init__(self, reporter: Reporter, prefix: str | None = None) -> None:
        self._reporter = reporter
        self._prefix = f"{prefix}: " if prefix else ""

    def log_message(self, text: str) -> None:
        self._reporter.log_message(redact_credentials(self._prefix + text))

    def warn(self, text: str) -> None:
        self._reporter.warn(self._prefix + text)

    def report_progress(self, run: str, epoch: int | None, fraction: float) -> None:
        self._reporter.report_progress(self._prefix + run, epoch, fraction)

    def report_epoch(self, run: str, epoch: "EpochMetrics") -> None:
        self._reporter.report_epoch(self._prefix + run, epoch)

    def report_run_end(self, run: str) -> None:
        self._reporter.report_run_end(self._prefix + run)


@dataclass(frozen=True, kw_only=True)
class GroupResult:
    """The run that trained one part of a model, or one direction of a language model."""

    name: str
    run_id: str
    history: "list[EpochMetrics]" = field(default_factory=list, repr=False)  # empty for a part that was kept
    best_epoch: "EpochMetrics | None" = None
    stop_reason: str | None = None
    trial: int | None = None
    hyperparameters: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class ModelSummary:
    """The accuracy and speed of a teacher or a student."""

    name: str  # its directory or URI
    dev_f1: float
    test_f1: float | None
    tokens_per_second: float


@dataclass(frozen=True, kw_only=True)
class Result:
    """A model that is saved in `output` and registered in MLflow."""

    name: str
    version: str
    run_id: str
    output: Path
    promoted: bool
    promotion: str  # why it did or did not become the champion
    dev: Evaluation | None
    test: Evaluation | None = None
    groups: list[GroupResult] = field(default_factory=list)
    teachers: list[ModelSummary] = field(default_factory=list)
    student: ModelSummary | None = None  # set if it had teachers
    advice: list[str] = field(default_factory=list)  # what limits the scores of a small corpus, and what raises them

    @property
    def uri(self) -> str:
        """The registered version, which a later training into the same `output` does not replace."""
        return f"models:/{self.name}/{self.version}"

    def __repr__(self) -> str:
        lines = [f"{self.uri}, saved in {redact_credentials(str(self.output))}. {self.promotion}"]
        for split, scores in (("Dev", self.dev), ("Test", self.test)):
            if scores is not None:
                lines.append(f"{split} {scores.format_summary()}.")
        for teacher in self.teachers:
            lines.append(f"Teacher {teacher.name}: dev F1 {100 * teacher.dev_f1:.2f}.")
        return "\n".join([*lines, *self.advice])


@dataclass(frozen=True, kw_only=True)
class PretrainingResult:
    """A pair of language models that is saved in `output`."""

    output: Path
    run_id: str
    perplexities: dict[str, float]  # on dev, of "forward" and "backward"
    directions: list[GroupResult] = field(repr=False)
