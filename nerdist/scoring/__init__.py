"""Scoring predicted entities against gold ones."""

from nerdist.scoring.alignment import AlignedSentence
from nerdist.scoring.evaluation import Evaluation, evaluate, evaluate_aligned
from nerdist.scoring.metrics import Counts, Scores, compute_scores

__all__ = ["AlignedSentence", "Counts", "Evaluation", "Scores", "compute_scores", "evaluate", "evaluate_aligned"]
