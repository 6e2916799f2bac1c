"""Formats results as Markdown tables and a plot, and writes them into docs/performance.md."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.harness import ROOT, Measurement, SuiteResult

RESULTS_PATH = ROOT / "benchmarks/results.json"
PAGE_PATH = ROOT / "docs/performance.md"
PLOT_PATH = ROOT / "docs/performance.png"

ResultsBySuite = Mapping[str, SuiteResult]


def format_markdown_table(table: Sequence[Sequence[str]]) -> str:
    if not table:
        return ""
    header, *rows = [f"| {' | '.join(row)} |" for row in table]
    separator = "|" + "---|" * len(table[0])
    return "\n".join([header, separator, *rows])


def _format_quantity(value: float, unit: str) -> str:
    if value >= 100:
        return f"{value:,.0f} {unit}"
    return f"{value:.1f} {unit}" if value >= 1 else f"{value:.2f} {unit}"


def _format_comparison(measurement: Measurement) -> list[str]:
    """Returns the cells with the peer's figure and the ratio."""
    if not measurement.peer:
        return ["", ""]
    ratio = f"{measurement.ratio:.2f}" if measurement.ratio < 1 else f"{measurement.ratio:.1f}"
    return [
        f"{measurement.peer}: {_format_quantity(measurement.peer_value, measurement.unit)}",
        f"{ratio}× the time" if measurement.at_most else f"{ratio}× the speed",
    ]


def _format_goal(measurement: Measurement) -> list[str]:
    """Returns the cells with the goal and whether it is met."""
    goal = f"{measurement.goal:g}×" if measurement.peer else f"{measurement.goal:g} {measurement.unit}"
    return [f"at most {goal}" if measurement.at_most else goal, "yes" if measurement.meets_goal else "**no**"]


def format_measurements(results: ResultsBySuite, *, show_goals: bool) -> str:
    """Formats all suites' measurements as one table, followed by the hardware. The docs do not show goals."""
    header = ["Suite", "Workload", "nerdist", "Baseline", "Ratio"]
    rows = [[*header, "Target", "Met"] if show_goals else header]
    for suite, result in results.items():
        for measurement in result.measurements:
            value = _format_quantity(measurement.value, measurement.unit)
            row = [f"`{suite}`", measurement.workload, value, *_format_comparison(measurement)]
            rows.append(row + _format_goal(measurement) if show_goals else row)
    hardware = dict.fromkeys(result.hardware for result in results.values())
    return f"{format_markdown_table(rows)}\n\nMeasured on {'; '.join(hardware)}."


def replace_blocks(page: str, blocks: Mapping[str, str]) -> str:
    """Returns `page` with each block between the comment `<!-- name -->` and the next `<!-- end -->`."""
    for name, block in blocks.items():
        marker = f"<!-- {name} -->"
        page = re.sub(f"{marker}.*?<!-- end -->", f"{marker}\n{block}\n<!-- end -->", page, flags=re.DOTALL)
    return page


def update_page(path: Path, blocks: Mapping[str, str]) -> None:
    path.write_text(replace_blocks(path.read_text(), blocks))


def format_blocks(results: ResultsBySuite, device: str) -> dict[str, str]:
    """Returns the generated blocks of docs/performance.md for `device`, "cpu" or "gpu"."""
    blocks = {f"{device} {suite}": format_markdown_table(result.table) for suite, result in results.items()}
    blocks[f"{device} summary"] = format_measurements(results, show_goals=False)
    return blocks


def write_results(new_results: ResultsBySuite, *, on_gpu: bool) -> None:
    """Updates results.json, the page and the plot. Suites that did not run keep their stored results."""
    device = "gpu" if on_gpu else "cpu"
    stored = json.loads(RESULTS_PATH.read_text()) if RESULTS_PATH.exists() else {}
    stored_suites = stored.setdefault(device, {})
    stored_suites.update({suite: result.to_json() for suite, result in new_results.items()})
    RESULTS_PATH.write_text(json.dumps(stored, indent=1) + "\n")

    results = {suite: SuiteResult.from_json(entry) for suite, entry in stored_suites.items()}
    update_page(PAGE_PATH, format_blocks(results, device))
    if not on_gpu:
        _plot_speedups(results)


def _plot_speedups(results: ResultsBySuite) -> None:
    """Plots the comparisons with other libraries."""
    from matplotlib.figure import Figure

    suites = [results[suite] for suite in ("network", "crf", "against_spacy", "embeddings") if suite in results]
    measurements = [measurement for result in suites for measurement in result.measurements]
    labels = [f"{measurement.workload} / {measurement.peer}".replace("`", "") for measurement in measurements]
    figure = Figure(figsize=(9, 1 + 0.32 * len(measurements)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(labels, [measurement.ratio for measurement in measurements], color="#4c8dc9")
    axes.bar_label(bars, fmt="%.1f×", padding=4)
    axes.set(xlabel="nerdist's speed as a multiple of the baseline's")
    axes.margins(x=0.1)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(PLOT_PATH, dpi=100)
