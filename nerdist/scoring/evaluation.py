"""Scoring whole corpora."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from nerdist.corpus import Document, ReadOptions, read, read_conlleval
from nerdist.errors import NerdistError, validate_choice
from nerdist.files import PathLike
from nerdist.runtime import disable_gc
from nerdist.scoring import breakdown, matching, poleval
from nerdist.scoring.alignment import AlignedSentence, align_sentences
from nerdist.scoring.metrics import Counts, Scores, compute_scores, get_span_keys

Corpus = PathLike | Sequence[Document]
# The matcher of each F1 score that a metric consists of. The first one gives the counts.
_MATCHERS = {
    "exact": [matching.match_exact],
    "overlap": [matching.match_overlap],
    "poleval": [matching.match_poleval, matching.match_exact],
}
METRIC_NAMES = {"exact": "F1", "overlap": "Overlap F1", "poleval": "PolEval score"}
_MIN_BOOTSTRAP_DOCUMENT_COUNT = 20  # with fewer documents, the bootstrap resamples sentences


@dataclass(frozen=True, repr=False)
class Evaluation(Scores):
    """The scores of a corpus. For PolEval, the counts are those of its overlap score, and `f1` is the final score."""

    metric: str
    interval: tuple[float, float]  # the 95% confidence interval of `f1`
    # These three use exact matching for every metric.
    depths: dict[str, Counts]
    lengths: dict[str, Counts]
    exact: Counts
    aligned_sentences: list[AlignedSentence] = field(repr=False, compare=False)

    @property
    def overlap(self) -> Counts:
        return Counts(self.gold, self.predicted, self.correct)

    @property
    def f1(self) -> float:
        if self.metric != "poleval":
            return super().f1
        overlap_weight, exact_weight = poleval.SCORE_WEIGHTS
        return overlap_weight * self.overlap.f1 + exact_weight * self.exact.f1

    def __repr__(self) -> str:
        label_lines = [
            f"  {label}: F1 {100 * counts.f1:.2f}, precision {100 * counts.precision:.2f}, "
            f"recall {100 * counts.recall:.2f}, {counts.gold:,} gold"
            for label, counts in self.labels.items()
        ]
        return "\n".join([self.format_summary(), *label_lines])

    def format_summary(self) -> str:
        """Returns the overall scores in one line, as percentages."""
        lower_bound, upper_bound = self.interval
        return (
            f"{METRIC_NAMES[self.metric]} {100 * self.f1:.2f} (95% interval {100 * lower_bound:.2f} to "
            f"{100 * upper_bound:.2f}), precision {100 * self.precision:.2f}, recall {100 * self.recall:.2f}"
        )

    def to_dict(self) -> dict[str, Any]:
        result = super().to_dict()
        result["metric"] = self.metric
        result["interval"] = self.interval
        result["depths"] = {depth: counts.to_dict() for depth, counts in self.depths.items()}
        result["lengths"] = {length: counts.to_dict() for length, counts in self.lengths.items()}
        if self.metric != "exact":
            result["overlap"] = self.overlap.to_dict()
            result["exact"] = self.exact.to_dict()
        return result


@disable_gc()
def evaluate(
    gold: Corpus,
    predicted: Corpus | None = None,
    *,
    metric: str = "exact",
    language: str = "xx",
    **read_options: Any,
) -> Evaluation:
    """Scores `predicted` against `gold`. Each is a path or a list of documents.

    Without `predicted`, `gold` is a file with the gold and the predicted tags in its last two columns.
    """
    metric = validate_choice(_MATCHERS, metric, "metric")

    def load_documents(corpus: Corpus) -> Sequence[Document]:
        return read(corpus, language=language, **read_options) if isinstance(corpus, str | os.PathLike) else corpus

    sentences = None
    if predicted is None:
        if not isinstance(gold, str | os.PathLike):
            raise NerdistError("`predicted` is required if `gold` is a list of documents.")
        sentences = align_sentences(*read_conlleval(gold, **read_options))
    elif isinstance(gold, str | os.PathLike) and isinstance(predicted, str | os.PathLike):
        options = ReadOptions(**read_options)
        reader = poleval.PolevalReader(encoding=options.encoding, format=options.format, language=language)
        sentences = reader.read_aligned_sentences(gold, predicted, official=metric == "poleval")
    if sentences is None:
        sentences = align_sentences(load_documents(gold), load_documents(predicted or []))
    if not any(aligned.gold for aligned in sentences):
        gold_name = gold if isinstance(gold, str | os.PathLike) else "The gold data"
        raise NerdistError(f"{gold_name} has no gold entities to score against. Check it with: nerdist inspect FILE")
    return evaluate_aligned(sentences, metric)


def evaluate_aligned(sentences: list[AlignedSentence], metric: str = "exact") -> Evaluation:
    """Scores aligned `sentences` by `metric`, with a confidence interval and breakdowns."""
    matchers = _MATCHERS[metric]
    gold = [aligned.gold for aligned in sentences]
    predicted = [aligned.predicted for aligned in sentences]
    scores = compute_scores(gold, predicted, matchers[0])
    weights = poleval.SCORE_WEIGHTS if metric == "poleval" else (1,)
    return Evaluation(
        **vars(scores),
        metric=metric,
        interval=breakdown.bootstrap_f1_interval(_count_by_bootstrap_unit(sentences, matchers), weights),
        depths=breakdown.count_by_depth(sentences),
        lengths=breakdown.count_by_length(sentences),
        exact=scores if metric == "exact" else compute_scores(gold, predicted),
        aligned_sentences=sentences,
    )


def _count_by_bootstrap_unit(
    sentences: Sequence[AlignedSentence], matchers: Sequence[matching.Matcher]
) -> list[list[int]]:
    """Returns each document's or sentence's gold plus predicted count, followed by each matcher's correct count."""
    document_count = len({aligned.document_id for aligned in sentences})
    resamples_documents = document_count >= _MIN_BOOTSTRAP_DOCUMENT_COUNT
    counts_by_unit = defaultdict[int, list[int]](lambda: [0] * (1 + len(matchers)))
    for sentence_index, aligned in enumerate(sentences):
        gold = get_span_keys(aligned.gold)
        predicted = get_span_keys(aligned.predicted)
        counts = counts_by_unit[aligned.document_id if resamples_documents else sentence_index]
        counts[0] += len(gold) + len(predicted)
        for column, matcher in enumerate(matchers, start=1):
            counts[column] += len(matcher(gold, predicted))
    return list(counts_by_unit.values())
