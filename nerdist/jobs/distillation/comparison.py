"""Measuring the F1 and the prediction speed of teachers and their student."""

import time
from collections.abc import Callable, Sequence
from functools import partial

from nerdist.corpus import Document, compute_fingerprint, get_sentences
from nerdist.corpus.documents import count_tokens
from nerdist.jobs.distillation.labelling import CacheEntry
from nerdist.jobs.distillation.teachers import Teacher
from nerdist.jobs.inference.chunks import map_chunks
from nerdist.jobs.inference.model_runner import ModelRunner
from nerdist.jobs.planning.plan import Plan
from nerdist.jobs.reporting import Reporter
from nerdist.model import NestedModel
from nerdist.scoring import compute_scores

_FIRST_BATCH_TOKEN_COUNT = 500
_BATCH_COUNT = 8  # each twice as large as the one before
_MIN_BATCH_SECONDS = 1  # a batch that takes this long is the last


def compute_teacher_f1(teacher: Teacher, documents: Sequence[Document], plan: Plan, runner: ModelRunner) -> float:
    """Returns the teacher's F1 on a split, without its labels that neither that split nor the training data has."""
    labels = _get_scored_labels(documents, plan)
    entry = get_f1_entry(teacher, documents, plan)
    f1 = entry.read()
    if f1 is None:
        pairs = runner.align_predictions(teacher.model, documents)
        predicted = ([span for span in pair.predicted if span.label in labels] for pair in pairs)
        f1 = compute_scores((pair.gold for pair in pairs), predicted).f1
        entry.write(f1)
    return f1


def get_f1_entry(teacher: Teacher, documents: Sequence[Document], plan: Plan) -> CacheEntry:
    """Returns the cache entry of `compute_teacher_f1`."""
    sentence_counts = [len(document.sentences) for document in documents]
    labels = sorted(_get_scored_labels(documents, plan))
    return CacheEntry(teacher, ["f1", compute_fingerprint(documents), sentence_counts, labels])


def _get_scored_labels(documents: Sequence[Document], plan: Plan) -> set[str]:
    split_labels = {span.label for sentence in get_sentences(documents) for span in sentence.entities}
    return split_labels.union(plan.splits.label_counts)


def measure_speed(model: NestedModel, documents: Sequence[Document], *, device: str, reporter: Reporter) -> float:
    """Returns the tokens per second at which one worker tags a batch of `documents`."""
    (tokens_per_second,) = map_chunks(
        _create_timer,
        model,
        [_split_into_batches(documents)],
        chunk_count=1,
        device=device,
        reporter=reporter,
        name="timing",
    )
    return tokens_per_second


def _split_into_batches(documents: Sequence[Document]) -> list[list[Document]]:
    """Returns consecutive batches of doubling size. The first may be smaller, but no later one is incomplete."""
    batches: list[list[Document]] = []
    batch: list[Document] = []
    token_count = 0
    for document in documents:
        batch.append(document)
        token_count += count_tokens(document)
        if token_count >= _FIRST_BATCH_TOKEN_COUNT << len(batches):
            batches.append(batch)
            batch = []
            token_count = 0
        if len(batches) == _BATCH_COUNT:
            break
    return batches or [batch]


def _create_timer(model: NestedModel, device: str) -> Callable[[list[list[Document]]], float]:
    return partial(_time_batches, model.with_device(device))


def _time_batches(model: NestedModel, batches: list[list[Document]]) -> float:
    """Returns the best throughput of any batch. None is repeated, as a model caches the words that it has seen."""
    model.predict_spans(batches[0][0].sentences[:1])  # builds the networks and loads the kernels
    throughputs = []
    for batch in batches:
        start_time = time.perf_counter()
        model.predict_spans(batch)
        seconds = time.perf_counter() - start_time
        throughputs.append(sum(map(count_tokens, batch)) / seconds)
        if seconds >= _MIN_BATCH_SECONDS and len(throughputs) > 1:
            break
    return max(throughputs)
