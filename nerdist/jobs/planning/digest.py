"""The digest that decides whether a job resumes the checkpoints and MLflow runs of an earlier command."""

from typing import Any

from nerdist.config import LEGACY_DEFAULTS, Settings
from nerdist.hashing import compute_json_digest
from nerdist.jobs.planning.plan import Plan
from nerdist.model import format_part_name
from nerdist.model.tagger.decoder import AUTO_MIN_SCORE


def compute_plan_digest(plan: Plan) -> str:
    """Hashes everything that affects the trained model.

    The digest names stored checkpoints, so a change to the hashed structure restarts every unfinished job.
    """
    part_entries = []
    extra_entries: list[object] = []
    for groups in plan.trained_parts:
        settings = plan.resolver.get_settings(groups)
        resources = plan.resolver.load_resources(settings, groups)
        vectors_fingerprint = resources.vectors and resources.vectors.fingerprint
        part_entries.append((format_part_name(groups), _get_hashed_settings(settings), vectors_fingerprint))
        extra_entries += [embedder.fingerprint for embedder in resources.embedders]
        extra_entries += [word_list.tobytes().hex() for word_list in resources.word_lists]
        if settings.transformer:  # its context depends on the document boundaries
            extra_entries += [len(document.sentences) for document in (*plan.splits.train, *plan.splits.dev)]
    extra_entries += sorted(map(str, plan.retention.missing_members))
    if plan.pseudo_labels:
        extra_entries.append(plan.pseudo_labels.digest)

    search_settings = None
    if plan.search_spaces:
        search_settings = plan.settings.model_dump(include={"search", "trials", "search_minutes"})
    entries = [part_entries, search_settings, plan.splits.fingerprints, plan.warm_start.compute_digest()]
    return compute_json_digest([*entries, *extra_entries], length=16, sort_keys=True)


def _get_hashed_settings(settings: Settings) -> dict[str, Any]:
    stored_settings = settings.to_stored_dict()
    if settings.min_score == "auto":  # it trains as the number that was the default before it
        stored_settings["min_score"] = AUTO_MIN_SCORE
    return remove_legacy_defaults(stored_settings)


def remove_legacy_defaults(stored_settings: dict[str, Any]) -> dict[str, Any]:
    """Omits the values that older versions implied, so that a new setting does not change a digest."""
    return {
        key: value
        for key, value in stored_settings.items()
        if key not in LEGACY_DEFAULTS or value != LEGACY_DEFAULTS[key]
    }
