"""Compares nerdist with spaCy's `ner` on CoNLL-2003 and its `spancat` on GENIA, with the same vectors."""

import json
from pathlib import Path

from benchmarks.command import train_on_conll
from benchmarks.harness import (
    BenchmarkConfig,
    Measurement,
    Metrics,
    SuiteResult,
    compare_runs,
    format_percentage,
    measure_interleaved,
    measure_module,
)
from benchmarks.nested import train_on_corpus

_DEV_F1_THRESHOLD = 0.91  # on CoNLL-2003


def _train_spacy(config: BenchmarkConfig, component: str, train_path: Path, dev_path: Path) -> Metrics:
    """Trains until dev F1 reaches the threshold or the time limit expires. A later run reuses the model."""
    directory = config.work_directory / f"spacy-{component}"
    metrics_path = directory / "figures.json"
    if not metrics_path.exists():
        inputs = (component, train_path, dev_path, config.english_vectors)
        limits = (config.spacy_minutes, _DEV_F1_THRESHOLD)
        metrics = measure_module("peers.spacy_pipeline", "train_pipeline", *inputs, directory, *limits)
        metrics_path.write_text(json.dumps(metrics | {"model": str(directory)}))
    return json.loads(metrics_path.read_text())


def _get_seconds_to_threshold(training: Metrics) -> float | None:
    return next((seconds for seconds, f1 in training["curve"] if f1 >= _DEV_F1_THRESHOLD), None)


def _compare_time_to_threshold(training: Metrics, spacy_training: Metrics, peer: str) -> list[Measurement]:
    """Returns no measurement if nerdist did not reach the threshold."""
    seconds = _get_seconds_to_threshold(training)
    if seconds is None:
        return []
    if _get_seconds_to_threshold(spacy_training) is None:
        peer += ", stopped before reaching it"
    spacy_seconds, _ = spacy_training["curve"][-1]
    workload = f"reaching {100 * _DEV_F1_THRESHOLD:.1f} dev F1"
    return [compare_runs([seconds], [spacy_seconds], inverse=True, workload=workload, unit="s", peer=peer, goal=10)]


def run_suite(config: BenchmarkConfig) -> SuiteResult:
    cases = [
        ("CoNLL-2003", "ner", config.get_conll_paths(), train_on_conll(config), 12),
        ("GENIA", "spancat", config.get_jsonl_paths("genia"), train_on_corpus(config, "genia", "default"), 5),
    ]
    measurements = []
    table = [["Corpus", "nerdist's test F1", "spaCy's test F1", "spaCy's best dev F1", "spaCy's training seconds"]]
    for corpus, component, (train_path, dev_path, test_path), training, goal in cases:
        spacy_training = _train_spacy(config, component, train_path, dev_path)
        commands = {
            "nerdist": ["command", "measure_prediction", training["model"], test_path],
            "spacy": ["peers.spacy_pipeline", "measure_prediction", spacy_training["model"], test_path],
        }
        runs = measure_interleaved(commands, config.run_count)
        peer = f"spaCy `{component}`"
        measurements.append(
            compare_runs(
                runs["nerdist"]["predict"],
                runs["spacy"]["predict"],
                workload=f"`default` prediction, {corpus}",
                unit="tokens/s",
                peer=peer,
                goal=goal,
            )
        )
        if component == "ner":
            measurements += _compare_time_to_threshold(training, spacy_training, peer)
        spacy_seconds, _ = spacy_training["curve"][-1]
        spacy_dev_f1 = max(f1 for _, f1 in spacy_training["curve"])
        f1_scores = [training["test"], runs["spacy"]["f1"][0], spacy_dev_f1]
        table.append([corpus, *map(format_percentage, f1_scores), f"{spacy_seconds:,.0f}"])
    return SuiteResult(measurements, table)
