"""The result of cross-validation."""

from dataclasses import dataclass
from typing import Any

from nerdist.scoring.annotation_errors import SuspectedError
from nerdist.scoring.evaluation import Evaluation
from nerdist.scoring.metrics import Counts


@dataclass(frozen=True, kw_only=True)
class FoldResult:
    """The data of one fold, and its model's scores on its test data."""

    number: int  # from 1
    train_sentence_count: int
    dev_sentence_count: int
    test_sentence_count: int
    scores: Counts
    run_ids: list[str]  # of the MLflow run of each part

    def to_dict(self) -> dict[str, Any]:
        return {
            "fold": self.number,
            **self.scores.to_dict(),
            "train_sentences": self.train_sentence_count,
            "dev_sentences": self.dev_sentence_count,
            "test_sentences": self.test_sentence_count,
            "run_ids": self.run_ids,
        }


@dataclass(frozen=True, kw_only=True)
class LearningCurvePoint:
    """The out-of-fold F1 with `fraction` of each fold's training data."""

    fraction: float
    train_sentence_count: int  # the mean over the folds
    f1: float
    interval: tuple[float, float]

    def to_dict(self) -> dict[str, Any]:
        return {
            "fraction": self.fraction,
            "train_sentences": self.train_sentence_count,
            "f1": self.f1,
            "interval": self.interval,
        }


@dataclass(frozen=True, kw_only=True, repr=False)
class CrossValidationResult(Evaluation):
    """The scores of all out-of-fold predictions together."""

    folds: list[FoldResult]
    suspected_errors: list[SuspectedError]  # the most likely first
    learning_curve: list[LearningCurvePoint]  # by ascending size; empty unless it was requested
    advice: list[str]
    run_id: str  # of the parent MLflow run

    def __repr__(self) -> str:
        summary = f"{len(self.folds)} folds. Suspected annotation errors: {len(self.suspected_errors):,}."
        return "\n".join([super().__repr__(), summary, *self.advice])

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {
            "folds": [fold.to_dict() for fold in self.folds],
            "learning_curve": [point.to_dict() for point in self.learning_curve],
            "advice": self.advice,
            "run_id": self.run_id,
            "suspected_errors": [error.to_dict() for error in self.suspected_errors],
        }
