"""Advice on a trained model whose corpus is small: how far to trust its dev score, and what would raise it."""

from collections import Counter

from nerdist.jobs.leakage import overlaps_training_data
from nerdist.jobs.planning.plan import Plan
from nerdist.scoring import Scores

_MIN_DEV_ENTITY_COUNT = 500  # with fewer, sampling alone moves an F1 of 80 by over 3 points
_MIN_LABEL_EXAMPLE_COUNT = 20
_MAX_LISTED_LABEL_COUNT = 8
_SMALL_CORPUS_TOKEN_COUNT = 50_000


def collect_advice(plan: Plan, dev_scores: Scores | None) -> list[str]:
    """Returns the messages that apply to the model of `plan`. There are none for a large corpus."""
    advice = _assess_dev(plan, dev_scores)
    if plan.request.from_model is None:  # otherwise the model has seen more data, and its embeddings are fixed
        advice += describe_rare_labels(plan.splits.label_counts)
        advice += _suggest_pretrained_resources(plan)
    return advice


def describe_rare_labels(label_counts: Counter[str]) -> list[str]:
    """Returns a message about the labels that have too few training examples, if any does."""
    rare_labels = sorted((count, label) for label, count in label_counts.items() if count < _MIN_LABEL_EXAMPLE_COUNT)
    if not rare_labels:
        return []
    listing = ", ".join(f"{label} ({count})" for count, label in rare_labels[:_MAX_LISTED_LABEL_COUNT])
    if len(rare_labels) > _MAX_LISTED_LABEL_COUNT:
        listing += f" and {len(rare_labels) - _MAX_LISTED_LABEL_COUNT} more"
    return [
        f"Too few examples to learn from (under {_MIN_LABEL_EXAMPLE_COUNT}): {listing}. "
        "Annotate more of them, or merge labels."
    ]


def _assess_dev(plan: Plan, dev_scores: Scores | None) -> list[str]:
    """Returns the reasons to distrust the dev F1 that the plan's own warnings do not cover."""
    if dev_scores is None or plan.settings.train_on_dev:
        return []
    reasons = []
    if dev_scores.gold < _MIN_DEV_ENTITY_COUNT:
        reasons.append(f"Dev is too small to trust: its F1 rests on an entity count of {dev_scores.gold}.")
    if plan.request.dev is None and overlaps_training_data(plan.splits.dev, plan.splits.train):
        reasons.append("Over a tenth of the held-out dev data is repeated in the training data, which inflates its F1.")
    if reasons and plan.request.from_model is None:
        reasons[-1] += " For a more reliable score, run `nerdist cross-validate`."
    return reasons


def _suggest_pretrained_resources(plan: Plan) -> list[str]:
    token_count = sum(len(sentence.tokens) for sentence in plan.data.train)
    part_settings = [plan.resolver.get_settings(groups) for groups in plan.trained_parts]
    uses_transformer = any(settings.transformer for settings in part_settings) or plan.has_teacher
    if token_count >= _SMALL_CORPUS_TOKEN_COUNT or uses_transformer or plan.settings.learner != "crf":
        return []
    if any(settings.vectors for settings in part_settings):
        return [
            "With unlabelled text, the `distilled` recipe raised F1 from 80 to 87 on 500 sentences of English news, "
            "at the same prediction speed: nerdist train distilled --unlabelled PATH ..."
        ]
    return [
        "Word vectors raised F1 by 18 points on 1,000 sentences of Dutch news (--set vectors=PATH), and the "
        "`distilled` recipe by 27 on 500, with unlabelled text (nerdist train distilled --unlabelled PATH ...)."
    ]
