"""Compares raw text with tokens, and Ray Data with one process on ten million tokens. The model is `shared` on NKJP."""

import json
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

import nerdist
from benchmarks.harness import (
    BenchmarkConfig,
    Measurement,
    Metrics,
    SuiteResult,
    Table,
    compare_runs,
    count_tokens,
    dispatch,
    format_percentage,
    measure_interleaved,
    measure_module,
    measure_seconds,
    read_sentences,
    run_module,
)
from benchmarks.nested import train_on_corpus
from nerdist.corpus import Document, Sentence, Span
from nerdist.model.evaluation import score_model

_COPY_COUNT = 9  # of NKJP's training file
_LABEL_COUNT = 5
_MEMORY_SAMPLE_INTERVAL_SECONDS = 10


def _join_sentences(document: Document) -> Sentence:
    """Returns the document as one passage of raw text, so that prediction must segment it again."""
    text = ""
    tokens: list[str] = []
    offsets = []
    entities: list[Span] = []
    for sentence in document.sentences:
        entities += [span.shift(len(tokens)) for span in sentence.entities]
        attached_indices = sentence.extra.get("no_space_before", ())
        for index, token in enumerate(sentence.tokens):
            text += token if index in attached_indices else f" {token}"
            tokens.append(token)
            offsets.append((len(text) - len(token), len(text)))
    return replace(Sentence(tokens, entities), text=text, offsets=offsets)


def measure_raw_text(model_directory: str, test_path: str) -> Metrics:
    """Measures prediction from raw text, with no word cached. The rate counts the corpus's gold tokens."""
    model = nerdist.load(model_directory)
    passages = [_join_sentences(document) for document in nerdist.read(test_path)]
    model.predict(["\0"])
    seconds = measure_seconds(lambda: model.predict([passage.text or "" for passage in passages]))
    return {"predict": count_tokens(passages) / seconds, "f1": score_model(model, passages).f1}


def _profile_command(*arguments: object, cwd: Path) -> tuple[float, list[float]]:
    """Runs a nerdist command. Returns its seconds, and periodic samples of the megabytes of all its processes."""
    start_time = time.perf_counter()
    memory_samples = []
    command = psutil.Popen([sys.executable, "-m", "nerdist", *map(str, arguments)], cwd=cwd, stdout=sys.stderr)
    while command.returncode is None:
        with suppress(psutil.Error):
            processes = [command, *command.children(recursive=True)]
            memory_samples.append(sum(process.memory_full_info().pss for process in processes) / 1e6)
        with suppress(psutil.TimeoutExpired):
            command.wait(_MEMORY_SAMPLE_INTERVAL_SECONDS)
    if command.returncode:
        sys.exit(f"nerdist {arguments} failed with exit status {command.returncode}")
    return time.perf_counter() - start_time, memory_samples


def _score_poleval(model_directory: str, poleval_directory: Path, output_directory: Path) -> list[str]:
    """Returns the table row of the PolEval 2018 scores."""
    input_path = poleval_directory / "poleval_test_ner_2018.json"
    gold_path = poleval_directory / "POLEVAL-NER_GOLD.json"
    output_path = output_directory / "answers.json"
    run_module("nerdist", "predict", model_directory, input_path, output_path, "--to", "poleval")
    scores = json.loads(run_module("nerdist", "evaluate", gold_path, output_path, "--metric", "poleval", "--json"))
    final_score = 100 * scores["f1"]
    overlap_f1 = 100 * scores["overlap"]["f1"]
    exact_f1 = 100 * scores["exact"]["f1"]
    return [
        "PolEval 2018: final score, overlap F1 and exact F1",
        f"{final_score:.1f}, {overlap_f1:.1f} and {exact_f1:.1f}",
    ]


def _measure_large_job(model_directory: str, source_path: Path, directory: Path) -> tuple[Measurement, Table]:
    """Compares Ray Data with one process. Also returns the table rows of their peak memory."""
    input_path = directory / "large.jsonl"
    measure_module("scale", "generate_corpus", source_path, _COPY_COUNT, _LABEL_COUNT, input_path)
    token_count = _COPY_COUNT * count_tokens(read_sentences(source_path))
    rates = []
    rows = []
    for name, options in (("on Ray Data", []), ("in one process", ["--workers", 0])):
        seconds, samples = _profile_command(
            "predict", model_directory, input_path, "out.jsonl", *options, cwd=directory
        )
        rates.append([token_count / seconds])
        middle = len(samples) // 2
        peaks = f"{max(samples[:middle]):,.0f} and {max(samples[middle:]):,.0f} MB"
        rows.append([f"peak memory {name}, in the job's first and second half", peaks])
    workload = f"{token_count / 1e6:.0f} million tokens on Ray Data"
    return compare_runs(*rates, workload=workload, unit="tokens/s", peer="one process", goal=0.8), rows


def run_suite(config: BenchmarkConfig) -> SuiteResult:
    training = train_on_corpus(config, "nkjp", "shared")
    model_directory = training["model"]
    train_path, _, test_path = config.get_jsonl_paths("nkjp")
    commands = {
        "raw": ["batch", "measure_raw_text", model_directory, test_path],
        "tokens": ["command", "measure_prediction", model_directory, test_path],
    }
    runs = measure_interleaved(commands, config.run_count)
    raw_text_measurement = compare_runs(
        runs["raw"]["predict"],
        runs["tokens"]["predict"],
        workload="prediction from raw text",
        unit="tokens/s",
        peer="from tokens",
        goal=0.7,
    )
    table = [
        ["`shared` on NKJP", ""],
        ["test F1 from gold tokens", format_percentage(training["test"])],
        ["test F1 from raw text, a string for each document", format_percentage(runs["raw"]["f1"][0])],
    ]
    with TemporaryDirectory() as directory:
        table.append(_score_poleval(model_directory, config.corpora_directory / "poleval2018", Path(directory)))
        large_job_measurement, memory_rows = _measure_large_job(model_directory, train_path, Path(directory))
    return SuiteResult([raw_text_measurement, large_job_measurement], table + memory_rows)


if __name__ == "__main__":
    dispatch(measure_raw_text)
