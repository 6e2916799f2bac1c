"""Formats the experiments' records as the tables and the plot of docs/distillation.md."""

import json
from pathlib import Path
from statistics import mean
from typing import Any

from benchmarks.distillation.experiments import EXPERIMENTS
from benchmarks.harness import ROOT
from benchmarks.report import format_markdown_table, update_page

RECORDS_PATH = Path(__file__).with_name("figures.json")
PAGE_PATH = ROOT / "docs/distillation.md"

Record = dict[str, dict[str, Any]]  # by role, then by metric
Records = dict[str, Record]  # by experiment name

_ROLE_TITLES = {"default": "`default`", "student": "Student", "teacher": "Teacher"}
_ROLE_COLORS = {"default": "#8a8a8a", "student": "#2f7ed8", "teacher": "#d9822b"}


def average_samples(records: Records, metric: str) -> dict[str, dict[str, float]]:
    """Returns the mean of `metric` by title and role, over the samples that have it."""
    values: dict[str, dict[str, list[float]]] = {}
    for name, record in records.items():
        for role, metrics in record.items():
            if metric in metrics:
                values.setdefault(EXPERIMENTS[name].title, {}).setdefault(role, []).append(metrics[metric])
    return {title: {role: mean(samples) for role, samples in roles.items()} for title, roles in values.items()}


def format_f1_table(records: Records) -> str:
    rows = [["Test F1", *_ROLE_TITLES.values()]]
    for title, scores in average_samples(records, "test_f1").items():
        rows.append([title, *(f"{100 * scores[role]:.1f}" if role in scores else "" for role in _ROLE_TITLES)])
    return format_markdown_table(rows)


def _format_speed_table(records: Records) -> str:
    rows = [["Tokens/s", *_ROLE_TITLES.values()]]
    for title, speeds in average_samples(records, "tokens_per_second").items():
        rows.append([title, *(f"{float(f'{speeds[role]:.2g}'):,.0f}" for role in _ROLE_TITLES)])
    hardware = {record["student"].get("timed_on") for record in records.values()} - {None}
    return f"{format_markdown_table(rows)}\n\nMeasured on {'; '.join(sorted(hardware))}."


def format_blocks(records: Records) -> dict[str, str]:
    return {"f1": format_f1_table(records), "speed": _format_speed_table(records)}


def _plot_f1_against_speed(records: Records) -> None:
    from matplotlib.figure import Figure

    scores = average_samples(records, "test_f1")
    speeds = average_samples(records, "tokens_per_second")
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    for axes, title in zip(figure.subplots(1, len(speeds), squeeze=False)[0], speeds):
        for role, speed in speeds[title].items():
            f1 = 100 * scores[title][role]
            axes.scatter(speed, f1, s=70, color=_ROLE_COLORS[role])
            axes.annotate(f"{role} {f1:.1f}", (speed, f1), xytext=(0, 8), textcoords="offset points", ha="center")
        axes.set(title=title, xscale="log", xlabel="tokens per second", ylabel="test F1")
        axes.margins(0.2)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(PAGE_PATH.with_suffix(".png"), dpi=100)


def write_page(new_records: Records) -> None:
    """Updates figures.json, the page and the plot. Experiments that `new_records` lacks keep their stored records."""
    stored_records = json.loads(RECORDS_PATH.read_text()) if RECORDS_PATH.exists() else {}
    merged_records = stored_records | new_records
    records = {name: merged_records[name] for name in EXPERIMENTS if name in merged_records}
    RECORDS_PATH.write_text(json.dumps(records, indent=1) + "\n")
    update_page(PAGE_PATH, format_blocks(records))
    _plot_f1_against_speed(records)
