"""A plot of each group's search: the trials' learning curves, and their best scores against each setting."""

import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

_SELECTED_TRIAL = "selected"
_RECIPE_TRIAL = "recipe"
_OTHER_TRIAL = "other trials"
# The style of each legend label.
_TRIAL_STYLES: dict[str, dict[str, Any]] = {
    _SELECTED_TRIAL: {"color": "#d62728", "zorder": 3},
    _RECIPE_TRIAL: {"color": "#1f77b4", "zorder": 3},
    _OTHER_TRIAL: {"color": "#9e9e9e", "zorder": 2},
}
_MAX_TITLE_LENGTH = 60  # characters


class TrialCurve(NamedTuple):
    """The searched settings of one trial, and its learning curve."""

    settings: Mapping[str, Any]
    selection_scores: list[float]  # by epoch: dev F1, or the negated dev loss if there is none
    is_selected: bool


def plot_searches(searches: Mapping[str, Sequence[TrialCurve]]) -> bytes:
    """Returns a PNG with a row of plots for each group. A group's first trial has the recipe's settings."""
    row_count = len(searches)
    column_count = 1 + max(len(trials[0].settings) for trials in searches.values())
    figure = Figure(figsize=(4 * column_count, 3.2 * row_count), layout="constrained")
    axes_grid = figure.subplots(row_count, column_count, squeeze=False)
    for row, (group_name, trials) in zip(axes_grid, searches.items()):
        _plot_search(row, trials)
        row[0].set_title(group_name[:_MAX_TITLE_LENGTH], loc="left", parse_math=False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()


def _plot_search(row: Sequence[Axes], trials: Sequence[TrialCurve]) -> None:
    """Plots the learning curves in the first axes of `row`, and one setting in each of the others."""
    curve_axes, *setting_axes = row
    recipe_trial = trials[0]
    axes_by_setting = dict(zip(recipe_trial.settings, setting_axes))
    uses_f1 = max(recipe_trial.selection_scores) > 0
    for trial in trials:
        if not trial.selection_scores:
            continue
        legend_label = _get_legend_label(trial, recipe_trial)
        style = _TRIAL_STYLES[legend_label]
        scores = [100 * max(score, 0) if uses_f1 else score for score in trial.selection_scores]
        curve_axes.plot(range(1, len(scores) + 1), scores, marker=".", label=legend_label, **style)
        for setting_name, axes in axes_by_setting.items():
            value = trial.settings[setting_name]
            is_numeric = all(type(other.settings[setting_name]) in (int, float) for other in trials)
            axes.scatter(value if is_numeric else str(value), max(scores), **style)

    metric_name = "dev F1" if uses_f1 else "negated dev loss"
    _format_curve_axes(curve_axes, metric_name)
    for setting_name, axes in axes_by_setting.items():
        _format_setting_axes(axes, setting_name, metric_name)
    for axes in setting_axes[len(axes_by_setting) :]:
        axes.set_visible(False)


def _get_legend_label(trial: TrialCurve, recipe_trial: TrialCurve) -> str:
    if trial.is_selected:
        return _SELECTED_TRIAL
    return _RECIPE_TRIAL if trial is recipe_trial else _OTHER_TRIAL


def _format_curve_axes(axes: Axes, metric_name: str) -> None:
    axes.set(xlabel="epoch", ylabel=metric_name)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    handles, labels = axes.get_legend_handles_labels()
    handles_by_label = dict(zip(labels, handles))  # one legend entry for each label
    axes.legend(handles_by_label.values(), handles_by_label.keys())


def _format_setting_axes(axes: Axes, setting_name: str, metric_name: str) -> None:
    axes.set(xlabel=setting_name, ylabel=f"best {metric_name}")
    if setting_name == "lr":
        axes.set_xscale("log", subs=[2, 3, 5])
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("{x:g}")
