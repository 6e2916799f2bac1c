"""The configuration, result types, timers and subprocess helpers that all suites share."""

import json
import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from typing import Any, Self

from nerdist.corpus import Sentence, get_sentences, read

ROOT = Path(__file__).parents[1]
Metrics = dict[str, Any]
Table = list[list[str]]  # the first row is the header

# The fields of `Measurement` whose keys in results.json differ.
_STORED_KEYS = {"workload": "work", "value": "ours", "peer_value": "theirs"}


@dataclass(frozen=True)
class BenchmarkConfig:
    """The command's options, as the suites receive them."""

    corpora_directory: Path
    english_vectors: str
    polish_vectors: str
    work_directory: Path  # holds the trained models and MLflow's store
    run_count: int
    spacy_minutes: float

    def get_conll_paths(self) -> list[Path]:
        """Returns the train, dev and test files of CoNLL-2003."""
        return [self.corpora_directory / "conll2003" / name for name in ("eng.train", "eng.testa", "eng.testb")]

    def get_jsonl_paths(self, corpus: str) -> list[Path]:
        """Returns the train, dev and test files of `corpus`."""
        return [self.corpora_directory / corpus / f"{split}.jsonl" for split in ("train", "dev", "test")]


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """One figure of nerdist. `goal` applies to `ratio` if there is a peer, and otherwise to `value`."""

    workload: str
    value: float
    unit: str
    goal: float
    at_most: bool = False  # whether `goal` is an upper bound
    peer: str = ""
    peer_value: float = 0
    ratio: float = 0

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        field_names = {key: name for name, key in _STORED_KEYS.items()}
        return cls(**{field_names.get(key, key): value for key, value in stored.items()})

    def to_json(self) -> dict[str, Any]:
        return {_STORED_KEYS.get(name, name): value for name, value in asdict(self).items()}

    @property
    def meets_goal(self) -> bool:
        figure = self.ratio if self.peer else self.value
        return figure <= self.goal if self.at_most else figure >= self.goal


@dataclass(frozen=True)
class SuiteResult:
    """A suite's measurements, and a table of its other figures."""

    measurements: list[Measurement] = field(default_factory=list)
    table: Table = field(default_factory=list)
    hardware: str = field(default_factory=lambda: describe_hardware())

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls([Measurement.from_json(entry) for entry in stored["targets"]], stored["table"], stored["hardware"])

    def to_json(self) -> dict[str, Any]:
        measurements = [measurement.to_json() for measurement in self.measurements]
        return {"targets": measurements, "table": self.table, "hardware": self.hardware}


def compare_runs(
    values: Sequence[float], peer_values: Sequence[float], *, inverse: bool = False, **fields: Any
) -> Measurement:
    """Summarizes interleaved runs by their medians and the median of their ratios.

    A ratio is nerdist's value over the peer's, or with `inverse` the peer's over nerdist's.
    """
    ratios = [peer_value / value if inverse else value / peer_value for value, peer_value in zip(values, peer_values)]
    return Measurement(value=median(values), peer_value=median(peer_values), ratio=median(ratios), **fields)


def format_percentage(fraction: float) -> str:
    return f"{100 * fraction:.2f}"


def read_sentences(path: Path | str) -> list[Sentence]:
    return get_sentences(read(path))


def count_tokens(sentences: Iterable[Sentence]) -> int:
    return sum(len(sentence.tokens) for sentence in sentences)


def get_core_count() -> int:
    return os.process_cpu_count() or 1


def describe_hardware() -> str:
    """Names the GPU if there is one, the CPU, its vector instruction set and torch's version."""
    import torch

    cpuinfo_path = Path("/proc/cpuinfo")
    cpuinfo = cpuinfo_path.read_text() if cpuinfo_path.exists() else ""
    match = re.search(r"model name\s*: (.*)", cpuinfo)
    cpu_name = match[1] if match else platform.machine()
    cores = "1 core" if get_core_count() == 1 else f"{get_core_count()} cores"
    parts = [f"{cores} of {cpu_name}", torch.backends.cpu.get_cpu_capability(), f"torch {torch.__version__}"]
    if torch.cuda.is_available():
        parts.insert(0, torch.cuda.get_device_name())
    return ", ".join(parts)


def measure_seconds(function: Callable[[], object]) -> float:
    """Times one call, including any work that it queued on the GPU."""
    start_time = time.perf_counter()
    function()
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start_time


def run_module(module: str, *arguments: object, cwd: Path = ROOT, **variables: str) -> str:
    """Runs `python -m module` with the extra environment `variables`, and returns its output. Exits if it fails."""
    environment = os.environ | variables
    # nerdist sets this for itself, and a peer runs with OpenMP's default.
    environment.pop("GOMP_SPINCOUNT", None)
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-m", module, *map(str, arguments)]
    process = subprocess.run(command, cwd=cwd, env=environment, text=True, capture_output=True)
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{process.stderr[-3000:]}")
    return process.stdout


def measure_module(module: str, *arguments: object, **options: Any) -> Metrics:
    """Runs a module of this package in a new process, and returns the metrics that its `dispatch` prints."""
    output = run_module(f"benchmarks.{module}", *arguments, **options)
    metrics = json.loads(output.splitlines()[-1])
    print(module, json.dumps(metrics), file=sys.stderr, flush=True)
    return metrics


def measure_interleaved(commands: Mapping[str, Sequence[Any]], run_count: int) -> dict[str, dict[str, list[float]]]:
    """Runs the `measure_module` commands in turn, `run_count` times. Returns the values by command and metric."""
    results: dict[str, dict[str, list[float]]] = {name: {} for name in commands}
    for _ in range(run_count):
        for name, command in commands.items():
            for metric, value in measure_module(*command).items():
                results[name].setdefault(metric, []).append(value)
    return results


def dispatch(*functions: Callable[..., Metrics]) -> None:
    """Calls the function that the command line names, and prints its metrics for `measure_module`."""
    name, *arguments = sys.argv[1:]
    functions_by_name = {function.__name__: function for function in functions}
    print(json.dumps(functions_by_name[name](*arguments)))
