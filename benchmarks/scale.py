"""Times each step of training and prediction, from a small corpus to ten times NKJP, with 5 labels and with 100.

The corpora are generated from NKJP's training file. Each further copy of it has new rare words, so that the vocabulary
grows too. Training uses the `shared` recipe and stops early, so an epoch's time is extrapolated from the measured rate.
"""

import resource
import sys
import time
import zlib
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import wraps
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any
from unittest import mock

import numpy as np

import nerdist
from benchmarks.harness import (
    BenchmarkConfig,
    Metrics,
    SuiteResult,
    dispatch,
    measure_module,
    measure_seconds,
    read_sentences,
)
from nerdist.corpus import Document, Sentence, write
from nerdist.jobs.reporting import Reporter
from nerdist.runtime import configure_libraries

if TYPE_CHECKING:
    from nerdist.training import TrainingSpec

type _Function = Callable[..., Any]
type FunctionsByStep = dict[str, list[_Function]]

_SCALE_FACTORS = (0.01, 1, 10)
_LABEL_COUNTS = (5, 100)
# These and "other" are five labels that nest as NKJP's do. For more labels, each is split by an entity's first word.
_LABEL_PREFIXES = ("persName_", "persName", "orgName", "placeName")
_MAX_RARE_WORD_COUNT = 2
_TRAINING_MINUTES = 0.1
_MODEL_DIRECTORY = "model"


def get_training_steps() -> FunctionsByStep:
    """Returns the functions of `nerdist.train` that are timed."""
    from nerdist.corpus import compute_fingerprint, read
    from nerdist.model import read_vectors, save_model
    from nerdist.nesting import count_uncovered_entities, plan_groups
    from nerdist.tracking.parts import load_parts, log_parts
    from nerdist.tracking.registry import register_model
    from nerdist.tracking.run_logger import RunLogger
    from nerdist.training import TrainingData

    return {
        "train: reading": [read],
        "train: loading vectors": [read_vectors],
        "train: planning groups": [plan_groups, count_uncovered_entities],
        "train: encoding": [compute_fingerprint, TrainingData.__init__, TrainingData.create_spec],
        "train: logging to MLflow": [log_parts, RunLogger.flush],
        "train: merging and registering": [load_parts, save_model, register_model],
    }


def get_prediction_steps() -> FunctionsByStep:
    """Returns the functions of `nerdist.predict` that are timed."""
    from nerdist.corpus.chunking import parse_chunk
    from nerdist.jobs.loading import open_model
    from nerdist.jobs.prediction.chunk_store import ChunkStore
    from nerdist.model import NestedModel

    return {
        "predict: loading the model": [open_model],
        "predict: reading": [parse_chunk],
        "predict: tagging": [NestedModel.annotate],
        "predict: writing": [ChunkStore.save_chunk, ChunkStore.concatenate_chunks],
    }


@contextmanager
def _observe_calls(function: _Function, callback: Callable[[Any, float], None]) -> Iterator[None]:
    """Passes the result and the seconds of each call of a nerdist function or method to `callback`."""

    @wraps(function)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        start_time = time.perf_counter()
        result = function(*arguments, **options)
        callback(result, time.perf_counter() - start_time)
        return result

    class_name, _, name = function.__qualname__.rpartition(".")
    if class_name:
        namespaces = [getattr(sys.modules[function.__module__], class_name)]
    else:  # every module that has imported the function holds a reference of its own
        modules = [module for key, module in sys.modules.items() if key.startswith("nerdist.")]
        namespaces = [module for module in modules if vars(module).get(name) is function]
    with ExitStack() as stack:
        for namespace in namespaces:
            stack.enter_context(mock.patch.object(namespace, name, wrapper))
        yield


@contextmanager
def time_steps(steps: FunctionsByStep) -> Iterator[dict[str, float]]:
    """Yields a dictionary that accumulates the seconds spent in each step's functions."""
    seconds_by_step = dict.fromkeys(steps, 0.0)
    with ExitStack() as stack:
        for step, functions in steps.items():

            def add_seconds(result: Any, seconds: float, step: str = step) -> None:
                seconds_by_step[step] += seconds

            for function in functions:
                stack.enter_context(_observe_calls(function, add_seconds))
        yield seconds_by_step


def _get_peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def generate_corpus(source_path: str, scale_factor: str, label_count: str, output_path: str) -> Metrics:
    """Writes a corpus of `scale_factor` times the size of `source_path`, with `label_count` labels."""
    sentences = read_sentences(source_path)
    word_counts = Counter(token for sentence in sentences for token in sentence.tokens)
    labels_per_prefix = int(label_count) // (len(_LABEL_PREFIXES) + 1)

    def create_label(label: str, first_word: str) -> str:
        prefix = next((prefix for prefix in _LABEL_PREFIXES if label.startswith(prefix)), "other")
        return f"{prefix}{zlib.crc32(first_word.encode()) % labels_per_prefix}"

    def create_document(sentence: Sentence, suffix: str) -> Document:
        tokens = [token + suffix if word_counts[token] <= _MAX_RARE_WORD_COUNT else token for token in sentence.tokens]
        entities = [span._replace(label=create_label(span.label, tokens[span.start])) for span in sentence.entities]
        return Document([replace(sentence, tokens=tokens, entities=entities)])

    stride = max(1, round(1 / float(scale_factor)))
    copy_count = max(1, round(float(scale_factor)))
    documents = []
    for copy_index in range(copy_count):
        suffix = chr(ord("a") + copy_index - 1) if copy_index else ""
        documents += [create_document(sentence, suffix) for sentence in sentences[::stride]]
    write(documents, output_path)
    return {}


class _StartupTimer(Reporter):
    """Measures the time from the request for workers to their first progress report."""

    def __init__(self) -> None:
        self.request_time: float | None = None
        self.seconds: float | None = None

    def log_message(self, text: str) -> None:
        if text.startswith("Starting the workers"):
            self.request_time = time.perf_counter()

    def report_progress(self, run: str, epoch: int | None, fraction: float) -> None:
        if self.request_time is not None and self.seconds is None:
            self.seconds = time.perf_counter() - self.request_time


def _measure_worker_steps(spec: TrainingSpec) -> Metrics:
    """Repeats a worker's steps in this process, to time them."""
    from nerdist.kernels import warm_up_kernels
    from nerdist.training import create_trainer

    trainer = create_trainer(spec)
    weights = nerdist.load(_MODEL_DIRECTORY).parts[0].weights  # type: ignore[attr-defined]
    warm_up_kernels(trainer.kernels)

    def build_batches() -> None:
        _, batches = trainer.learner.create_batches(1, np.random.default_rng(0))
        deque(batches, maxlen=0)

    return {
        "an epoch: building its batches": measure_seconds(build_batches),
        "an epoch: dev evaluation": measure_seconds(lambda: trainer.evaluate(weights, 1)),
        "an epoch: checkpoint": measure_seconds(lambda: trainer.create_checkpoint().to_bytes()),
    }


def measure_training(train_path: str, dev_path: str, vectors: str) -> Metrics:
    """Trains a model in the current directory, and returns the seconds of each step."""
    from nerdist.training import TrainingData

    startup_timer = _StartupTimer()
    specs = []
    with (
        time_steps(get_training_steps()) as seconds_by_step,
        _observe_calls(TrainingData.create_spec, lambda spec, _: specs.append(spec)),
    ):
        result: Any = nerdist.train(
            "shared",
            train=train_path,
            dev=dev_path,
            output=_MODEL_DIRECTORY,
            reporter=startup_timer,
            set={"vectors": vectors, "language": "pl", "epochs": 1, "max_minutes": _TRAINING_MINUTES, "min_score": 0},
        )
    peak_megabytes = _get_peak_megabytes()
    spec = specs[0]
    return {
        **seconds_by_step,
        "train: starting Ray and a worker": startup_timer.seconds,
        "an epoch": len(spec.train_tags) / result.groups[0].history[0].tokens_per_second,
        **_measure_worker_steps(spec),
        "train: the driver's peak memory, MB": peak_megabytes,
    }


def measure_prediction(input_path: str) -> Metrics:
    """Predicts with the model in the current directory, and returns the seconds of each step."""
    with time_steps(get_prediction_steps()) as seconds_by_step:
        nerdist.predict(_MODEL_DIRECTORY, input_path, "predicted.jsonl", workers=0)
    return seconds_by_step | {"predict: peak memory, MB": _get_peak_megabytes()}


def _measure_corpus(config: BenchmarkConfig, scale_factor: float, label_count: int) -> Metrics:
    """Runs each stage in a process of its own, because a child process inherits its parent's peak memory."""
    train_path, dev_path, _ = config.get_jsonl_paths("nkjp")
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        measure_module("scale", "generate_corpus", train_path, scale_factor, label_count, directory / "train.jsonl")
        measure_module("scale", "generate_corpus", dev_path, 1, label_count, directory / "dev.jsonl")
        vectors = config.polish_vectors
        metrics = measure_module("scale", "measure_training", "train.jsonl", "dev.jsonl", vectors, cwd=directory)
        return metrics | measure_module("scale", "measure_prediction", "train.jsonl", cwd=directory)


def _format_value(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2f}"


def run_suite(config: BenchmarkConfig) -> SuiteResult:
    header = ["Seconds"]
    columns = []
    for label_count in _LABEL_COUNTS:
        for scale_factor in _SCALE_FACTORS:
            header.append(f"{scale_factor:g}×, {label_count} labels")
            columns.append(_measure_corpus(config, scale_factor, label_count))
    rows = [[step, *(_format_value(column[step]) for column in columns)] for step in columns[0]]
    return SuiteResult(table=[header, *rows])


if __name__ == "__main__":
    configure_libraries()
    dispatch(generate_corpus, measure_training, measure_prediction)
