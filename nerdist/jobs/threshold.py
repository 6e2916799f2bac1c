"""Gives the taggers with `min_score: auto` the threshold that is best for the merged model on dev."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from nerdist.corpus import Span
from nerdist.model import NestedModel, Part, Tagger
from nerdist.model.tagger.decoder import SELECTED_MIN_SCORE_KEY
from nerdist.nesting import Groups
from nerdist.scoring import AlignedSentence
from nerdist.scoring.threshold_selection import CANDIDATE_MIN_SCORES, select_min_score

type AlignFunction = Callable[[NestedModel], list[AlignedSentence]]


def apply_dev_threshold(
    parts: Mapping[Groups, Part], trained_parts: Collection[Groups], align_dev: AlignFunction
) -> tuple[dict[Groups, Part], float | None]:
    """Returns `parts` with the selected threshold, and that threshold, or None if the default decoding stays.

    All taggers get the same threshold, as a weak group's own best threshold would lower the F1 of the whole model.
    """
    input_groups = {group for part in parts.values() for group in part.input_groups}
    taggers = {}
    for groups in trained_parts:
        part = parts[groups]
        # Other parts were trained on the default decoding of their input groups.
        if type(part) is Tagger and _is_selectable(part) and input_groups.isdisjoint(groups):
            taggers[groups] = part
    if not taggers:
        return dict(parts), None

    def create_parts(min_score: float) -> dict[Groups, Part]:
        return {**parts, **{groups: with_selected_min_score(tagger, min_score) for groups, tagger in taggers.items()}}

    # A higher threshold returns a subset of the spans of the lowest, so one pass serves all of them.
    default_sentences = align_dev(NestedModel(list(parts.values())))
    candidate_sentences = align_dev(NestedModel(list(create_parts(min(CANDIDATE_MIN_SCORES)).values())))
    labels = {label for groups in taggers for group in groups for label in group.labels}
    min_score = select_min_score(
        [sentence.gold for sentence in default_sentences],
        [sentence.predicted for sentence in default_sentences],
        [_pin_other_labels(sentence.predicted, labels) for sentence in candidate_sentences],
    )
    return create_parts(min_score) if min_score else dict(parts), min_score


def _is_selectable(tagger: Tagger) -> bool:
    settings = tagger.metadata.settings
    return settings["min_score"] == "auto" and not settings["layered"] and not settings["train_on_dev"]


def with_selected_min_score(tagger: Tagger, min_score: float) -> Tagger:
    """Returns a copy of `tagger` whose default threshold on span marginals is `min_score`."""
    settings = tagger.metadata.settings | {SELECTED_MIN_SCORE_KEY: min_score}
    return replace(tagger, metadata=replace(tagger.metadata, settings=settings))


def _pin_other_labels(spans: Sequence[Span], labels: Collection[str]) -> list[Span]:
    """Gives a score of 1 to the spans without one of `labels`, as the threshold does not apply to them."""
    return [span if span.label in labels else span._replace(score=1.0) for span in spans]
