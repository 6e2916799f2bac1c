"""Deciding which version of a registered model is its champion."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from nerdist.corpus import Document, Span
from nerdist.errors import NerdistError
from nerdist.jobs.inference.model_runner import ModelRunner
from nerdist.model import NestedModel
from nerdist.scoring import AlignedSentence, compute_scores
from nerdist.scoring.metrics import get_span_keys
from nerdist.tracking.registry import (
    check_model_name,
    check_version,
    download_model,
    get_champion_version,
    set_champion_alias,
)
from nerdist.tracking.store import MlflowStore, TrackingError

# For a label that dev does not annotate, the champion's predictions from this score substitute for gold entities.
_MIN_REFERENCE_SCORE = 0.8
# A label is lost if the candidate finds under this fraction of what the champion does...
_MIN_RETAINED_FRACTION = 0.5
# ...and that is at least this many fewer, or the candidate never predicts the label.
_MIN_LOST_COUNT = 3


class Decision(NamedTuple):
    promoted: bool
    reason: str


def promote_version(name: str, version: str) -> str | None:
    """Makes `version` the champion of `name`, with no comparison. Returns the previous champion's version, if any."""
    store = MlflowStore()
    check_model_name(name)
    store.check_exists()
    check_version(store, name, version)
    download_model(store, f"models:/{name}/{version}")  # the alias must not move to a version that does not load
    previous_version = get_champion_version(store, name)
    set_champion_alias(store, name, version)
    return previous_version


def decide_promotion(
    candidate: NestedModel,
    dev: Sequence[Document],
    dev_pairs: Sequence[AlignedSentence],
    store: MlflowStore,
    name: str,
    runner: ModelRunner,
) -> Decision:
    """Whether `candidate` replaces the champion of `name`. `dev_pairs` has the candidate's predictions on `dev`."""
    version = get_champion_version(store, name)
    if version is None:
        return Decision(True, f"{name} had none")
    dev_labels = {span.label for pair in dev_pairs for span in pair.gold}
    if not dev_labels:
        return Decision(False, f"there are no dev entities on which to compare it with version {version}; give --dev")
    try:
        champion = download_model(store, f"models:/{name}/{version}")
    except TrackingError:
        raise
    except NerdistError as error:
        return Decision(False, f"version {version} could not be rescored ({error})")

    if absent_labels := sorted(set(champion.labels) - set(candidate.labels)):
        return Decision(False, f"it lacks labels that version {version} has: {', '.join(absent_labels)}")
    for model, subject in ((candidate, "it"), (champion, f"version {version}")):
        if model.was_trained_on(dev):
            advice = "give a --dev new to both"
            return Decision(False, f"{subject} was trained on this dev data, so the two were not compared; {advice}")

    champion_pairs = runner.align_predictions(champion, dev)
    if lost_labels := _describe_lost_labels(dev_pairs, champion_pairs, dev_labels):
        return Decision(False, f"on this dev data it no longer finds {lost_labels}, where version {version} does")
    candidate_f1 = _compute_f1(dev_pairs, dev_labels)
    champion_f1 = _compute_f1(champion_pairs, dev_labels)
    scope = "" if dev_labels.issuperset(candidate.labels) else f" ({', '.join(sorted(dev_labels))} only)"
    comparison = f"its F1 is {100 * candidate_f1:.2f}, and version {version}'s {100 * champion_f1:.2f}"
    return Decision(candidate_f1 >= champion_f1, f"on this dev data{scope} {comparison}")


def _compute_f1(pairs: Sequence[AlignedSentence], labels: Collection[str]) -> float:
    predicted = ([span for span in pair.predicted if span.label in labels] for pair in pairs)
    return compute_scores((pair.gold for pair in pairs), predicted).f1


def _describe_lost_labels(
    candidate_pairs: Sequence[AlignedSentence], champion_pairs: Sequence[AlignedSentence], dev_labels: Collection[str]
) -> str:
    """The labels that the champion finds and the candidate does not, each with both counts. Empty if there is none."""
    references = [_select_reference_spans(pair, dev_labels) for pair in champion_pairs]
    champion_counts = _count_matches(references, champion_pairs)
    candidate_counts = _count_matches(references, candidate_pairs)
    predicted_labels = {span.label for pair in candidate_pairs for span in pair.predicted}
    descriptions = []
    for label, champion_count in sorted(champion_counts.items()):
        candidate_count = candidate_counts[label]
        is_significant = champion_count - candidate_count >= _MIN_LOST_COUNT or label not in predicted_labels
        if candidate_count < _MIN_RETAINED_FRACTION * champion_count and is_significant:
            descriptions.append(f"{label} ({candidate_count:,} against {champion_count:,})")
    return ", ".join(descriptions)


def _select_reference_spans(champion_pair: AlignedSentence, dev_labels: Collection[str]) -> list[Span]:
    unannotated = [span for span in champion_pair.predicted if span.label not in dev_labels]
    return champion_pair.gold + [span for span in unannotated if (span.score or 0) >= _MIN_REFERENCE_SCORE]


def _count_matches(references: Sequence[list[Span]], pairs: Sequence[AlignedSentence]) -> Counter[str]:
    """By label, how many of the reference spans are predicted."""
    counts = Counter[str]()
    for reference, pair in zip(references, pairs, strict=True):
        counts.update(label for _, _, label in get_span_keys(reference) & get_span_keys(pair.predicted))
    return counts
