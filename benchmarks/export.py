"""Compares an exported GENIA model, installed in a new environment, with the native one: speed, size and F1."""

import json
import subprocess
import sys
import time
import venv
from pathlib import Path
from statistics import median

import nerdist
from benchmarks.harness import (
    BenchmarkConfig,
    Measurement,
    Metrics,
    SuiteResult,
    Table,
    compare_runs,
    format_percentage,
    read_sentences,
    run_module,
)
from benchmarks.nested import train_on_corpus
from nerdist.corpus import Sentence, Span
from nerdist.scoring import compute_scores

_PACKAGE_NAME = "genia_ner"
_SCRIPT_PATH = Path(__file__).with_name("exported_model.py")
_VECTOR_LIMITS = (200_000, 100_000, 50_000, 20_000)


def _install_wheel(wheel_path: Path, directory: Path) -> Path:
    """Creates an environment that holds only the wheel and its dependencies, and returns its Python."""
    venv.create(directory, clear=True, symlinks=True)
    python = directory / "bin/python"
    run_module("pip", "--python", python, "install", "--quiet", wheel_path)
    return python


def _get_megabytes(directory: Path) -> float:
    return sum(path.lstat().st_size for path in directory.rglob("*") if path.is_file()) / 1e6


def _run_model(python: Path | str, *arguments: object) -> Metrics:
    """Runs exported_model.py in a new process, and returns its metrics."""
    start_time = time.time()
    metrics = json.loads(subprocess.check_output([python, "-P", _SCRIPT_PATH, *map(str, arguments)]))
    return metrics | {"first_result_seconds": metrics["first_result_time"] - start_time}


def _compute_f1(sentences: list[Sentence], metrics: Metrics) -> float:
    predicted = [[Span(*span) for span in spans] for spans in metrics["spans"]]
    return compute_scores([sentence.entities for sentence in sentences], predicted).f1


def _measure_vector_limits(model_directory: str, dev_path: Path, output_directory: Path) -> Table:
    """Returns the wheel's size and dev F1 without quantization, with it, and with each of _VECTOR_LIMITS."""
    model = nerdist.load(model_directory)
    options_by_name: dict[str, Metrics] = {"`--no-quantize`": {"quantize": False}, "none": {}}
    options_by_name |= {f"`--max-vectors {limit}`": {"max_vectors": limit} for limit in _VECTOR_LIMITS}
    table = [["Options", "Wheel", "Dev F1", "The model's dev F1"]]
    for name, options in options_by_name.items():
        result = nerdist.export(model, output_directory, dev=dev_path, **options)
        f1_scores = [format_percentage(scores.f1) for scores in (result.export_scores, result.model_scores)]
        table.append([name, f"{result.wheel_path.stat().st_size / 1e6:.0f} MB", *f1_scores])
    return table


def measure_installed_wheel(config: BenchmarkConfig, model_directory: str) -> list[Measurement]:
    """Exports the GENIA model in `model_directory` with the default options, installs it, and tags the test set."""
    wheel_path = nerdist.export(model_directory, config.work_directory / _PACKAGE_NAME).wheel_path
    environment_directory = config.work_directory / "export-environment"
    python = _install_wheel(wheel_path, environment_directory)
    (data_directory,) = environment_directory.glob(f"lib/*/site-packages/{_PACKAGE_NAME}/data")
    library_megabytes = _get_megabytes(environment_directory) - _get_megabytes(data_directory)

    _, _, test_path = config.get_jsonl_paths("genia")
    sentences = read_sentences(test_path)
    token_lists = [sentence.tokens for sentence in sentences]
    token_count = sum(map(len, token_lists))
    tokens_path = config.work_directory / "export-tokens.json"
    tokens_path.write_text(json.dumps(token_lists))
    exported_runs = []
    native_runs = []
    for _ in range(config.run_count):
        exported_runs.append(_run_model(python, _PACKAGE_NAME, tokens_path))
        native_runs.append(_run_model(sys.executable, "nerdist", tokens_path, model_directory))

    measurements = [
        compare_runs(
            [token_count / run[metric] for run in exported_runs],
            [token_count / run[metric] for run in native_runs],
            workload="exported `shared` prediction, GENIA",
            unit=unit,
            peer="native",
            goal=0.5,
        )
        for metric, unit in (("seconds", "tokens/s"), ("cpu_seconds", "tokens per CPU second"))
    ]
    first_result_seconds = median(run["first_result_seconds"] for run in exported_runs)
    f1_difference = 100 * abs(_compute_f1(sentences, exported_runs[0]) - _compute_f1(sentences, native_runs[0]))
    for workload, value, unit, goal in (
        ("an exported model's first result, from process start", first_result_seconds, "s", 1),
        ("its environment, less the model", library_megabytes, "MB", 200),
        ("its difference from the native test F1", f1_difference, "points", 0.1),
    ):
        measurements.append(Measurement(workload=workload, value=value, unit=unit, goal=goal, at_most=True))
    return measurements


def run_suite(config: BenchmarkConfig) -> SuiteResult:
    model_directory = train_on_corpus(config, "genia", "shared")["model"]
    _, dev_path, _ = config.get_jsonl_paths("genia")
    table = _measure_vector_limits(model_directory, dev_path, config.work_directory / _PACKAGE_NAME)
    return SuiteResult(measure_installed_wheel(config, model_directory), table)
