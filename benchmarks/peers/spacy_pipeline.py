"""spaCy's `ner` and `spancat`, with the config that `spacy init config --optimize accuracy` writes."""

import multiprocessing
import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from tempfile import TemporaryDirectory
from typing import Any

import spacy
from spacy.cli.init_config import init_config
from spacy.tokens import Doc, DocBin, Span
from spacy.training.initialize import init_nlp
from spacy.training.loop import train as run_training_loop
from thinc.api import NumpyOps, set_current_ops

from benchmarks.harness import Metrics, count_tokens, dispatch, get_core_count, read_sentences
from nerdist import corpus
from nerdist.scoring import compute_scores

_BATCH_SIZES = (64, 256)
_SPANS_KEY = "sc"


class _StopTraining(Exception):
    """Ends spaCy's training loop from inside its logger."""


def _read_docs(vocab: Any, path: str, component: str) -> Iterator[Doc]:
    for sentence in read_sentences(path):
        doc = Doc(vocab, sentence.tokens)
        spans = [Span(doc, span.start, span.end, span.label) for span in sentence.entities]
        if component == "ner":
            doc.ents = spans
        else:
            doc.spans[_SPANS_KEY] = spans
        yield doc


def train_pipeline(
    component: str,
    train_path: str,
    dev_path: str,
    vectors: str,
    output_directory: str,
    max_minutes: str,
    f1_threshold: str,
) -> Metrics:
    """Trains until dev F1 reaches `f1_threshold` or `max_minutes` pass, and returns (seconds, dev F1) pairs.

    The time excludes converting the corpus and writing checkpoints, which favours spaCy.
    """
    set_current_ops(NumpyOps(use_blis=False))  # NumPy's BLAS, which uses every core
    curve = []
    best_weights = b""

    def log_step(info: dict[str, Any] | None) -> None:
        nonlocal best_weights
        if not info:
            return
        seconds = time.perf_counter() - start_time
        dev_f1 = info["score"]
        curve.append((seconds, dev_f1))
        print(seconds, dev_f1, file=sys.stderr, flush=True)
        if dev_f1 >= max(f1 for _, f1 in curve):
            best_weights = nlp.to_bytes(exclude=["vocab"])
        if dev_f1 >= float(f1_threshold) or seconds > 60 * float(max_minutes):
            raise _StopTraining

    @spacy.registry.loggers("benchmark")
    def create_logger() -> Any:
        return lambda *_: (log_step, lambda: None)

    config = init_config(lang="en", pipeline=[component], optimize="accuracy")
    config["training"]["logger"] = {"@loggers": "benchmark"}
    config["paths"]["vectors"] = vectors
    with TemporaryDirectory() as temporary_directory:
        for split, path in (("train", train_path), ("dev", dev_path)):
            config["paths"][split] = f"{temporary_directory}/{split}.spacy"
            DocBin(docs=_read_docs(spacy.blank("en").vocab, path, component)).to_disk(config["paths"][split])
        start_time = time.perf_counter()
        nlp = init_nlp(config)
        with suppress(_StopTraining):
            run_training_loop(nlp, stdout=sys.stderr)
    nlp.from_bytes(best_weights, exclude=["vocab"]).to_disk(output_directory)
    return {"curve": curve}


def _get_spans(doc: Doc) -> list[corpus.Span]:
    return [corpus.Span(span.start, span.end, span.label_) for span in doc.spans.get(_SPANS_KEY, doc.ents)]


def _predict_shard(
    model_directory: str, sentences: list[corpus.Sentence], use_blis: bool, barrier: Any, result_queue: Any
) -> None:
    """Predicts `sentences` at each batch size, and puts the seconds and the scores into `result_queue`."""
    set_current_ops(NumpyOps(use_blis=use_blis))
    nlp = spacy.load(model_directory)
    nlp("warm up")
    for batch_size in _BATCH_SIZES:
        barrier.wait()
        start_time = time.perf_counter()
        docs = nlp.pipe((Doc(nlp.vocab, sentence.tokens) for sentence in sentences), batch_size=batch_size)
        predicted = [_get_spans(doc) for doc in docs]
        seconds = time.perf_counter() - start_time
        result_queue.put((seconds, compute_scores((sentence.entities for sentence in sentences), predicted)))


def measure_prediction(model_directory: str, test_path: str) -> Metrics:
    """Measures the rate of the best BLAS and batch size, with a process per core, which is faster than `n_process`."""
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    sentences = read_sentences(test_path)
    process_count = get_core_count()
    context = multiprocessing.get_context("spawn")
    durations = []
    for use_blis in (True, False):
        barrier = context.Barrier(process_count)
        result_queue = context.Queue()
        for index in range(process_count):
            arguments = (model_directory, sentences[index::process_count], use_blis, barrier, result_queue)
            context.Process(target=_predict_shard, args=arguments).start()
        for _ in _BATCH_SIZES:
            shard_seconds, shard_scores = zip(*(result_queue.get() for _ in range(process_count)))
            durations.append(max(shard_seconds))
            print(use_blis, shard_seconds, file=sys.stderr)
    correct_count = sum(scores.correct for scores in shard_scores)
    span_count = sum(scores.gold + scores.predicted for scores in shard_scores)
    return {"predict": count_tokens(sentences) / min(durations), "f1": 2 * correct_count / span_count}


if __name__ == "__main__":
    dispatch(train_pipeline, measure_prediction)
