"""The teachers' span marginals on unlabelled text: computed in chunks, cached on disk, and averaged."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from nerdist.checksums import add_json_checksum, verify_json_checksum
from nerdist.corpus import Document, Sentence, Span, get_sentences
from nerdist.corpus.documents import count_tokens, sort_unique_spans
from nerdist.files import translate_io_errors, write_durably
from nerdist.hashing import compute_json_digest
from nerdist.jobs.distillation.teachers import Teacher
from nerdist.jobs.inference.chunks import map_chunks
from nerdist.jobs.reporting import Reporter
from nerdist.jobs.storage.checkpoint_store import get_storage_directory
from nerdist.model import NestedModel
from nerdist.model.features.tag_set import SpansBySentence
from nerdist.nesting import LabelLevel
from nerdist.training.data.pseudo_labels import infer_label_levels

MIN_MARGINAL = 0.02
CHUNK_TOKEN_COUNT = 10_000
_SCORE_DECIMALS = 4


class CacheEntry:
    """A JSON value in the storage directory that is derived from one teacher and one input."""

    def __init__(self, teacher: Teacher, key: Any) -> None:
        self.path: Path = get_storage_directory() / "teachers" / teacher.digest / compute_json_digest(key, length=32)

    def read(self) -> Any:
        """Returns the value, or None if the file is missing or damaged."""
        with translate_io_errors(self.path), suppress(FileNotFoundError, ValueError, TypeError, KeyError):
            stored = dict(json.loads(self.path.read_bytes()))
            verify_json_checksum(stored)
            return stored["value"]
        return None

    def write(self, value: Any) -> None:
        with translate_io_errors(self.path, "write"):
            write_durably(self.path, json.dumps(add_json_checksum({"value": value})).encode())


def predict_marginals(
    teacher: Teacher, documents: Sequence[Document], *, device: str, reporter: Reporter
) -> SpansBySentence:
    """Returns the teacher's spans of each tokenized sentence, computing only the chunks that the cache lacks."""
    chunks = list(_iter_chunks(documents))
    entries = [CacheEntry(teacher, [MIN_MARGINAL, list(map(_get_tokens, chunk))]) for chunk in chunks]
    results = [entry.read() for entry in entries]
    missing_indices = [index for index, result in enumerate(results) if result is None]
    cached_count = len(chunks) - len(missing_indices)
    if not missing_indices:
        reporter.log_message(f"The predictions of {teacher.name} are cached.")
    elif cached_count:
        reporter.log_message(
            f"Resuming labelling with {teacher.name}: {cached_count} of {len(chunks)} chunks are cached."
        )
    else:
        reporter.log_message(f"Labelling with {teacher.name}, once for all groups and later commands.")
    new_results = map_chunks(
        _create_labeller,
        teacher.model,
        (chunks[index] for index in missing_indices),
        chunk_count=len(missing_indices),
        completed_count=cached_count,
        device=device,
        reporter=reporter,
        name="labelling",
    )
    for index, result in zip(missing_indices, new_results, strict=True):
        entries[index].write(result)
        results[index] = result
    return [[Span(*values) for values in spans] for result in results for spans in result]


def average_marginals(
    documents: Sequence[Document],
    predictions: Sequence[tuple[Collection[str], SpansBySentence]],
    members_by_teacher: Sequence[Collection[LabelLevel]] = (),
) -> list[Document]:
    """Returns `documents` with scored entities. `predictions` has each teacher's labels to use, and its spans.

    A span's score is its mean over the teachers that have its label and, by `members_by_teacher`, its nesting level.
    """
    label_counts = Counter(label for labels, _ in predictions for label in labels)
    inner_member_counts = Counter[LabelLevel]()
    for (labels, _), members in zip(predictions, members_by_teacher):
        inner_member_counts.update(member for member in members if member.level > 1 and member.label in labels)
    score_sums = [defaultdict[tuple[int, int, str], float](float) for _ in get_sentences(documents)]
    for labels, spans_by_sentence in predictions:
        for sums, spans in zip(score_sums, spans_by_sentence, strict=True):
            for (start, end, label, score), member in zip(spans, infer_label_levels(spans)):
                if label in labels:
                    teacher_count = inner_member_counts[member] or label_counts[label]
                    sums[start, end, label] = min(sums[start, end, label] + (score or 0) / teacher_count, 1)

    remaining_sums = iter(score_sums)
    labelled_documents = []
    for document in documents:
        sentences = []
        for sentence in document.sentences:
            spans = [Span(*key, score) for key, score in next(remaining_sums).items() if score >= MIN_MARGINAL]
            sentences.append(Sentence(sentence.tokens, sort_unique_spans(spans)))
        labelled_documents.append(Document(sentences, document.id))
    return labelled_documents


def _get_tokens(document: Document) -> list[list[str]]:
    return [sentence.tokens for sentence in document.sentences]


def _iter_chunks(documents: Sequence[Document]) -> Iterator[Sequence[Document]]:
    """Yields whole documents. A boundary depends only on earlier documents, so a larger budget reuses the chunks."""
    start = 0
    token_count = 0
    for end, document in enumerate(documents, 1):
        token_count += count_tokens(document)
        if token_count >= CHUNK_TOKEN_COUNT or end == len(documents):
            yield documents[start:end]
            start = end
            token_count = 0


def _create_labeller(model: NestedModel, device: str) -> Callable[[Sequence[Document]], list[Any]]:
    return partial(_label_chunk, model.with_device(device))


def _label_chunk(model: NestedModel, documents: Sequence[Document]) -> list[Any]:
    """Returns the (start, end, label, score) tuples of each sentence.

    Several groups may predict one span at different nesting levels. These exclude each other, so their scores add.
    """
    rows_by_sentence = []
    for spans in model.predict_marginals(documents, MIN_MARGINAL):
        scores = defaultdict[tuple[int, int, str], float](float)
        for start, end, label, score in spans:
            scores[int(start), int(end), label] += float(score or 0)
        rows_by_sentence.append([(*key, round(min(score, 1), _SCORE_DECIMALS)) for key, score in scores.items()])
    return rows_by_sentence
