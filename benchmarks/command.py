"""Measures the latency of commands and Python calls, with a model of CoNLL-2003."""

import json
import time
from functools import partial
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any

import nerdist
from benchmarks.accuracy.experiments import EXPERIMENT_DEFINITIONS
from benchmarks.harness import (
    BenchmarkConfig,
    Measurement,
    Metrics,
    SuiteResult,
    dispatch,
    measure_module,
    measure_seconds,
    read_sentences,
    run_module,
)
from nerdist.jobs.reporting import Reporter

if TYPE_CHECKING:
    from nerdist.training import EpochMetrics

# Label consistency is off, because the peers tag one sentence at a time.
_BENCHMARK_SETTINGS = EXPERIMENT_DEFINITIONS["low_regularization"] | {"votes": 0}


class _LearningCurveReporter(Reporter):
    """Records the wall-clock time and the dev F1 of each epoch."""

    def __init__(self) -> None:
        self.points: list[tuple[float, float | None]] = []

    def report_epoch(self, run: str, epoch: EpochMetrics) -> None:
        self.points.append((time.time(), epoch.dev_f1))


def measure_training(options_json: str) -> Metrics:
    """Calls `nerdist.train` with the keyword arguments in `options_json`."""
    reporter = _LearningCurveReporter()
    result: Any = nerdist.train(reporter=reporter, **json.loads(options_json))
    histories = [group.history for group in result.groups]
    return {
        "curve": reporter.points,
        "parts": len(histories),
        "epochs": [len(history) for history in histories],
        "training": max(history[-1].seconds for history in histories),
        "dev": result.dev.f1,
        "test": result.test.f1,
    }


def train_model(config: BenchmarkConfig, name: str, paths: list[Path], **settings: Any) -> Metrics:
    """Trains through Ray and MLflow, in a new process with a new store. Times count from that process's start.

    The model and its metrics stay in the work directory, and a later call with the same `name` reuses them.
    """
    directory = config.work_directory / name
    metrics_path = directory / "figures.json"
    if not metrics_path.exists():
        directory.mkdir(parents=True, exist_ok=True)
        splits = dict(zip(("train", "dev", "test"), map(str, paths)))
        options = splits | settings | _BENCHMARK_SETTINGS | {"output": "model"}
        start_time = time.time()
        metrics = measure_module("command", "measure_training", json.dumps(options), cwd=directory)
        metrics["seconds"] = time.time() - start_time
        metrics["curve"] = [(timestamp - start_time, f1) for timestamp, f1 in metrics["curve"]]
        metrics["model"] = str(directory / "model")
        metrics_path.write_text(json.dumps(metrics))
    return json.loads(metrics_path.read_text())


def train_on_conll(config: BenchmarkConfig, name: str = "conll", **settings: Any) -> Metrics:
    return train_model(config, name, config.get_conll_paths(), vectors=config.english_vectors, **settings)


def measure_prediction(model_directory: str, test_path: str) -> Metrics:
    """Measures tokens per second from token strings to scored spans, with no word cached."""
    # Fills the page cache. Memory-mapped vectors would otherwise be read from disk while timed, unlike spaCy's.
    for path in Path(model_directory).rglob("*.safetensors"):
        path.read_bytes()
    model = nerdist.load(model_directory)
    tokens = [sentence.tokens for sentence in read_sentences(test_path)]
    model.predict([["\0"]])
    return {"predict": sum(map(len, tokens)) / measure_seconds(lambda: model.predict(tokens))}


def measure_sentence_latency(model_directory: str, test_path: str) -> Metrics:
    """Measures the median seconds of a `predict` call on one sentence."""
    model = nerdist.load(model_directory)
    sentences = read_sentences(test_path)
    model.predict([["\0"]])
    return {"sentence": median(measure_seconds(partial(model.predict, [sentence.tokens])) for sentence in sentences)}


def _time_command(config: BenchmarkConfig, *arguments: object) -> float:
    return median(measure_seconds(lambda: run_module("nerdist", *arguments)) for _ in range(config.run_count))


def _time_training_overhead(config: BenchmarkConfig) -> float:
    """Returns the median seconds that `train` spends outside its epochs."""
    runs = [train_on_conll(config, f"overhead-{index}", epochs=1) for index in range(config.run_count)]
    return median(run["seconds"] - run["training"] for run in runs)


def run_suite(config: BenchmarkConfig) -> SuiteResult:
    training = train_on_conll(config)
    model_directory = training["model"]
    _, _, test_path = config.get_conll_paths()
    output_path = config.work_directory / "out.jsonl"
    sentence_path = config.work_directory / "sentence.jsonl"
    sentence_path.write_text(json.dumps({"tokens": read_sentences(test_path)[0].tokens}))

    overhead_seconds = _time_training_overhead(config)
    help_seconds = _time_command(config, "--help")
    sentence_seconds = _time_command(config, "predict", model_directory, sentence_path, output_path)
    file_seconds = _time_command(config, "predict", model_directory, test_path, output_path)
    call_seconds = measure_module("command", "measure_sentence_latency", model_directory, test_path)["sentence"]

    create_latency = partial(Measurement, unit="s", at_most=True)
    measurements = [
        create_latency(workload="`nerdist train` outside its epochs", value=overhead_seconds, goal=20),
        create_latency(workload="`nerdist --help`", value=help_seconds, goal=0.3),
        create_latency(workload="`nerdist predict` of one sentence", value=sentence_seconds, goal=2),
    ]
    table = [
        ["On CoNLL-2003", "Time"],
        ["`train`, from start to end", f"{training['seconds']:.0f} s for {training['epochs'][0]} epochs"],
        ["`nerdist predict` of the test file", f"{file_seconds:.1f} s"],
        ["`model.predict` of one new sentence", f"{1000 * call_seconds:.1f} ms"],
    ]
    return SuiteResult(measurements, table)


if __name__ == "__main__":
    dispatch(measure_training, measure_prediction, measure_sentence_latency)
