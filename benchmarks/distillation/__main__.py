"""Runs the distillation experiments through Ray and MLflow, and writes their results into the docs.

Run it again after an interruption: finished experiments are kept, and an unfinished one resumes.
"""

import json
import sys
from pathlib import Path
from statistics import median

import nerdist
from benchmarks.accuracy.command_line import create_parser, start_benchmark
from benchmarks.accuracy.experiments import BenchmarkPaths
from benchmarks.distillation import page
from benchmarks.distillation.experiments import EXPERIMENTS, Experiment, resolve_vectors
from benchmarks.harness import describe_hardware, measure_interleaved
from nerdist.cli.progress import TrainingReporter

_TIMING_RUN_COUNT = 5


def train_models(name: str, experiment: Experiment, paths: BenchmarkPaths) -> page.Record:
    """Returns the dev and test F1 of the student, its teacher and the baseline."""
    corpora = experiment.load_corpora(paths)
    with TrainingReporter() as reporter:
        result = nerdist.train(
            "distilled",
            output=_get_model_directory(name, "student", paths),
            set=resolve_vectors(experiment.settings | experiment.student_settings, paths),
            reporter=reporter,
            **corpora,
        )
    summaries = {"student": result.student, "teacher": result.teachers[0]}
    record = {role: {"dev_f1": summary.dev_f1, "test_f1": summary.test_f1} for role, summary in summaries.items()}
    if experiment.has_baseline:
        del corpora["unlabelled"]
        output = _get_model_directory(name, "default", paths)
        baseline = nerdist.train(output=output, set=resolve_vectors(experiment.settings, paths), **corpora)
        record["default"] = {"dev_f1": baseline.dev.f1, "test_f1": baseline.test.f1}
    return record


def time_models(name: str, experiment: Experiment, record: page.Record, paths: BenchmarkPaths) -> None:
    """Adds each model's prediction speed on the corpus's dev file to `record`."""
    dev_path = experiment.get_split_path("dev", paths)
    commands = {
        role: ("accuracy.timing", "measure_prediction", _get_model_directory(name, role, paths), dev_path)
        for role in record
    }
    for role, metrics in measure_interleaved(commands, _TIMING_RUN_COUNT).items():
        record[role] |= {"tokens_per_second": round(median(metrics["predict"])), "timed_on": describe_hardware()}


def _get_model_directory(name: str, role: str, paths: BenchmarkPaths) -> Path:
    return paths.get_model_directory({"student": name, "teacher": f"{name}.teacher"}.get(role, f"{name}-{role}"))


def main() -> None:
    parser = create_parser("python -m benchmarks.distillation", __doc__)
    options, names, paths = start_benchmark(parser, EXPERIMENTS)
    record_paths = {name: paths.work_directory / f"{name}.json" for name in EXPERIMENTS}
    for name in names:
        print(f"== {name}", file=sys.stderr, flush=True)
        path = record_paths[name]
        record = json.loads(path.read_text()) if path.exists() else train_models(name, EXPERIMENTS[name], paths)
        if options.time:
            time_models(name, EXPERIMENTS[name], record, paths)
        path.write_text(json.dumps(record))

    records = {name: json.loads(path.read_text()) for name, path in record_paths.items() if path.exists()}
    print(page.format_f1_table(records))
    if options.write:
        page.write_page(records)


if __name__ == "__main__":
    main()
