"""Formats the experiments' records as the tables of docs/results.md and docs/models.md."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import mean, stdev
from typing import Any, NamedTuple

from benchmarks.accuracy.experiments import EXPERIMENT_DEFINITIONS, EXPERIMENT_NAMES, PRETRAIN
from benchmarks.harness import ROOT
from benchmarks.report import format_markdown_table, update_page

RECORDS_PATH = Path(__file__).with_name("figures.json")

Record = dict[str, Any]  # as `collect_metrics` returns it
Records = dict[str, Record]  # by experiment name


class _SummaryRow(NamedTuple):
    title: str
    corpus: str
    published: str = ""
    metric: str = "test_f1"


_SUMMARY_ROWS = [
    _SummaryRow("CoNLL-2003", "conll2003", "91.07 (90.83 at one layer, 300d)"),
    _SummaryRow("CoNLL-2000", "conll2000", "95.12 (94.59 at one layer, 300d)"),
    _SummaryRow("Spanish", "spanish", "86.93"),
    _SummaryRow("Dutch", "dutch", "85.57"),
    _SummaryRow("GENIA, nested", "genia", "74.7 (layered)"),
    _SummaryRow("NKJP, nested", "nkjp", "88 (another split)"),
    _SummaryRow("PolEval 2018, official score", "nkjp", "86.6", "poleval_score"),
    _SummaryRow("PolEval 2018, exact F1", "nkjp", "82.6", "poleval_exact_f1"),
    _SummaryRow("LitBank, nested", "litbank"),
    _SummaryRow("GermEval 2014, nested", "germeval"),
    _SummaryRow("WNUT-17", "wnut17"),
]
_SUMMARY_RECIPES = ("aligned", "default", "frozen")


def _get_seed_records(records: Records, name: str) -> list[Record]:
    """Returns the records of an experiment and of its repetitions with other seeds, such as `name-1`."""
    return [record for key, record in records.items() if re.fullmatch(rf"{re.escape(name)}(-\d+)?", key)]


def _format_score(records: Sequence[Record], metric: str) -> str:
    """Formats `metric` as a percentage: for several records, their mean and standard deviation."""
    scores = [100 * record["metrics"][metric] for record in records if metric in record["metrics"]]
    if not scores:
        return ""
    return f"{mean(scores):.2f} ± {stdev(scores):.2f}" if len(scores) > 1 else f"{scores[0]:.2f}"


def _get_corpus_title(record: Record) -> str:
    return EXPERIMENT_DEFINITIONS["corpora"][record["corpus"]]["title"]


def _describe_recipe(name: str, record: Record) -> str:
    parts = [f"`{record['recipe']}`"]
    if "transformer" in record["set"]:
        parts.append(record["set"]["transformer"])
    if "language_model" in record["set"]:
        parts.append("language models")
    definition = EXPERIMENT_DEFINITIONS["experiments"][name]
    if "variant" in definition:
        parts.append(definition["variant"])
    return ", ".join(parts)


def _summarize_hardware(descriptions: Iterable[str]) -> str:
    """Merges results of `describe_hardware` into one phrase, without the torch versions."""
    instruction_sets: dict[str, set[str]] = {}
    for description in descriptions:
        processor, instruction_set, _ = description.rsplit(", ", 2)
        instruction_sets.setdefault(processor, set()).add(instruction_set)
    return " or ".join(f"{processor} ({' or '.join(sorted(names))})" for processor, names in instruction_sets.items())


def format_runs_table(records: Records) -> str:
    """Formats every experiment, for the console."""
    rows = [["Experiment", "Epochs", "Minutes", "Dev F1", "Test F1"]]
    for name, record in records.items():
        scores = [_format_score([record], metric) for metric in ("dev_f1", "test_f1")]
        rows.append([f"`{name}`", str(record["epochs"]), f"{record['seconds'] / 60:.1f}", *scores])
    return format_markdown_table(rows)


def _format_summary_table(records: Records) -> str:
    rows = [["Test F1", "Published", *(f"`{recipe}`" for recipe in _SUMMARY_RECIPES)]]
    for summary_row in _SUMMARY_ROWS:
        row = [summary_row.title, summary_row.published]
        for recipe in _SUMMARY_RECIPES:
            seed_records = _get_seed_records(records, f"{summary_row.corpus}-{recipe}")
            row.append(_format_score(seed_records, summary_row.metric))
        rows.append(row)
    hardware = _summarize_hardware(record["hardware"] for record in records.values())
    return f"{format_markdown_table(rows)}\n\nTrained on {hardware}."


def _format_other_recipes_table(records: Records) -> str:
    """Formats the experiments with a test F1 that the summary does not show."""
    rows = []
    for name, record in records.items():
        is_in_summary = re.fullmatch(rf"{record['corpus']}-({'|'.join(_SUMMARY_RECIPES)})(-\d+)?", name)
        if "test_f1" in record["metrics"] and not is_in_summary:
            test_f1 = _format_score([record], "test_f1")
            rows.append([_get_corpus_title(record), _describe_recipe(name, record), str(record["epochs"]), test_f1])
    return format_markdown_table([["Corpus", "Recipe", "Epochs", "Test F1"], *sorted(rows)])


def _format_perplexities_table(records: Records) -> str:
    rows = [["Dev perplexity per character", "Forward", "Backward", "Trigram model"]]
    for record in records.values():
        if record["recipe"] == PRETRAIN:
            values = [record["metrics"][f"{model}_dev_perplexity"] for model in ("forward", "backward", "trigram")]
            rows.append([_get_corpus_title(record), *(f"{value:.2f}" for value in values)])
    return format_markdown_table(rows)


def _format_speed_table(records: Records) -> str:
    """Formats the experiments whose prediction was timed."""
    timed_items = [(name, record) for name, record in records.items() if record["timed_on"]]
    timed_items.sort(key=lambda item: (item[1]["corpus"], -item[1]["metrics"]["test_f1"]))
    rows = [["Corpus", "Recipe", "Epochs", "Minutes to train", "Predicted tokens/s", "Test F1"]]
    for name, record in timed_items:
        rounded_rate = float(f"{record['metrics']['predicted_tokens_per_second']:.2g}")
        rows.append(
            [
                _get_corpus_title(record),
                _describe_recipe(name, record),
                str(record["epochs"]),
                f"{record['seconds'] / 60:.0f}",
                f"{rounded_rate:,.0f}",
                _format_score(_get_seed_records(records, name), "test_f1"),
            ]
        )
    training_hardware = _summarize_hardware(record["hardware"] for _, record in timed_items)
    prediction_hardware = _summarize_hardware(record["timed_on"] for _, record in timed_items)
    caption = f"Training ran on {training_hardware}, and prediction on {prediction_hardware}."
    return f"{format_markdown_table(rows)}\n\n{caption}"


def format_blocks(records: Records) -> dict[Path, dict[str, str]]:
    """Returns the generated blocks of each page, by name."""
    return {
        ROOT / "docs/results.md": {
            "summary": _format_summary_table(records),
            "other recipes": _format_other_recipes_table(records),
            "perplexities": _format_perplexities_table(records),
        },
        ROOT / "docs/models.md": {"recipes": _format_speed_table(records)},
    }


def write_pages(new_records: Records) -> None:
    """Updates figures.json and the pages. Experiments that `new_records` lacks keep their stored records."""
    stored_records = json.loads(RECORDS_PATH.read_text()) if RECORDS_PATH.exists() else {}
    merged_records = stored_records | new_records
    records = {name: merged_records[name] for name in EXPERIMENT_NAMES if name in merged_records}
    RECORDS_PATH.write_text(json.dumps(records, indent=1) + "\n")
    for path, blocks in format_blocks(records).items():
        update_page(path, blocks)
