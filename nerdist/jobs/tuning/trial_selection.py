"""The outcome of a job's searches: the trials to merge, their settings as a recipe, and a plot."""

from collections.abc import Sequence
from typing import Any

import yaml

from nerdist.config import build_teacher_settings
from nerdist.errors import redact_strings
from nerdist.jobs.planning.plan import Plan
from nerdist.jobs.tagger_job import TaggerJob, TaggerRun
from nerdist.jobs.tuning.search import HyperparameterSearch
from nerdist.model import NestedModel, format_part_name
from nerdist.report.search_plot import TrialCurve, plot_searches
from nerdist.scoring import compute_scores
from nerdist.tracking.run_logger import PARENT_RUN_KEY

RECIPE_ARTIFACT = "best.yaml"
PLOT_ARTIFACT = "search.png"


def select_trials(job: TaggerJob[Any], searches: Sequence[HyperparameterSearch]) -> list[TaggerRun]:
    """Returns each search's best trial, unless the first trials merge into a better model. Logs the selection."""
    for search in searches:
        for run in search.interrupted_runs:  # `search_minutes` ran out before they were resumed
            run.start()
            run.end("search_minutes")
    first_runs = [search.runs[0] for search in searches]
    selected_runs = [search.get_best_run() for search in searches]
    untuned_f1 = _compute_dev_f1(job, first_runs)
    tuned_f1 = untuned_f1 if selected_runs == first_runs else _compute_dev_f1(job, selected_runs)
    log = job.context.reporter.log_message
    if selected_runs == first_runs or tuned_f1 < untuned_f1:
        selected_runs = first_runs
        log(f"No trials beat the recipe's own settings, which score {100 * untuned_f1:.2f} dev F1.")
    else:
        log(f"The best trials score {100 * tuned_f1:.2f} dev F1, and the recipe's own settings {100 * untuned_f1:.2f}.")

    recipe = redact_strings(_build_recipe(job.plan, selected_runs))
    curves = {search.name: _build_curves(search.runs, selected_runs) for search in searches}
    run_logger = job.context.run_logger
    run_logger.log_metrics(PARENT_RUN_KEY, {"untuned_dev_f1": untuned_f1})
    run_logger.log_artifact(RECIPE_ARTIFACT, yaml.safe_dump(recipe, sort_keys=False, allow_unicode=True).encode())
    run_logger.log_artifact(PLOT_ARTIFACT, plot_searches(curves))
    return selected_runs


def _compute_dev_f1(job: TaggerJob[Any], runs: Sequence[TaggerRun]) -> float:
    model = NestedModel(list(job.build_parts(runs).values()))
    pairs = job.align_dev(model)
    return compute_scores((pair.gold for pair in pairs), (pair.predicted for pair in pairs)).f1


def _build_curves(runs: Sequence[TaggerRun], selected_runs: Sequence[TaggerRun]) -> list[TrialCurve]:
    curves = []
    for run in runs:
        scores = [epoch.selection_score for epoch in run.history]
        curves.append(TrialCurve(redact_strings(run.hyperparameters), scores, run in selected_runs))
    return curves


def _build_recipe(plan: Plan, runs: Sequence[TaggerRun]) -> dict[str, Any]:
    """Returns the recipe with which `train` uses the hyperparameters of `runs`."""
    per_group = dict(plan.settings.per_group)
    for run in runs:
        name = format_part_name(run.spec.groups)
        per_group[name] = per_group.get(name, {}) | run.hyperparameters
    recipe = plan.dump_settings()
    if plan.settings.teacher is not None:  # it would inherit the planned groups, and so be trained again
        recipe["teacher"] |= {"groups": build_teacher_settings(plan.settings).groups}
    if len(plan.parts) == 1:
        return recipe | per_group[format_part_name(plan.parts[0])] | {"per_group": {}}
    return recipe | {"per_group": per_group}
