"""Self-contained HTML pages without scripts. Jinja escapes every value, so user text is never interpreted as markup."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from heapq import nlargest
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from nerdist.corpus import Document, Span, Tokenizer
from nerdist.errors import NerdistError
from nerdist.report.learning_curve import lay_out_learning_curve
from nerdist.report.span_layout import TextSegment, build_segments, convert_to_character_spans, split_passage
from nerdist.scoring import AlignedSentence, Evaluation
from nerdist.scoring.annotation_errors import SuspectedError
from nerdist.scoring.cross_validation import CrossValidationResult
from nerdist.scoring.error_analysis import classify_errors
from nerdist.scoring.matching import SpanKey
from nerdist.scoring.metrics import get_span_keys

MAX_PAGE_TOKEN_COUNT = 200_000
_MAX_EXAMPLE_COUNT = 50
_MAX_EXAMPLE_LENGTH = 3000  # characters
_MAX_SUSPECT_COUNT = 100
_SUSPECT_CONTEXT_LENGTH = 300  # characters on each side

_ConfusionCell = tuple[str | None, str | None]  # a gold and a predicted label; None is no entity on the same span


class _ErrorExample(NamedTuple):
    """A sentence whose gold and predicted spans differ. Offsets count characters."""

    location: str
    text: str
    gold: list[Span]
    predicted: list[Span]
    error_keys: set[SpanKey]  # the spans that are on one side only

    def build_segments(self, spans: list[Span]) -> list[TextSegment]:
        return build_segments(self.text, spans, self.error_keys)


def render_evaluation_page(evaluation: Evaluation, title: str, *, with_sentences: bool = True) -> Iterator[str]:
    """Renders the scores, the error analysis and, if `with_sentences`, the sentences with the most errors."""
    return render_template("evaluation", title=title, **_analyze_evaluation(evaluation, with_sentences))


def render_cross_validation_page(
    result: CrossValidationResult, title: str, *, with_sentences: bool = True
) -> Iterator[str]:
    """Renders the evaluation page with the folds, the learning curve and, if `with_sentences`, the suspected errors."""
    suspects = [(error, _draw_suspected_error(error)) for error in result.suspected_errors[:_MAX_SUSPECT_COUNT]]
    return render_template(
        "cross_validation",
        title=title,
        suspects=suspects if with_sentences else None,
        plot=lay_out_learning_curve(result.learning_curve) if result.learning_curve else None,
        **_analyze_evaluation(result, with_sentences),
    )


def render_corpus_page(summary: Mapping[str, Any], title: str) -> Iterator[str]:
    """Renders a `summary` from `summarize_corpora`."""
    overlap_counts = {}
    for inner_label, outer_label_counts in summary["overlaps"].items():
        for outer_label, count in outer_label_counts.items():
            overlap_counts[inner_label, outer_label] = count
    return render_template("corpus", title=title, summary=summary, overlap_counts=overlap_counts)


def render_predictions_page(documents: Iterable[Document], title: str) -> Iterator[str]:
    """Renders the text of `documents` with their entities. `documents` is consumed lazily."""
    layouts = ((document.id, _iter_sentence_segments(document)) for document in documents)
    return render_template("predictions", title=title, documents=layouts)


def check_page_size(token_count: int, output_path: object) -> None:
    """Raises an error if `token_count` tokens are too many for a predictions page."""
    if token_count > MAX_PAGE_TOKEN_COUNT:
        raise NerdistError(
            f"{output_path}: an HTML page shows at most {MAX_PAGE_TOKEN_COUNT:,} tokens. Use a smaller input, or "
            "write JSONL."
        )


def render_template(template_name: str, **variables: Any) -> Iterator[str]:
    environment = Environment(
        loader=PackageLoader("nerdist.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {
        "percent": lambda fraction: f"{100 * fraction:.2f}",
        "rank_cells": _rank_cells,
        "number": lambda count: f"{count:,}",
        "hue": lambda label: zlib.crc32(label.encode(errors="replace")) % 360,
    }
    return environment.get_template(f"{template_name}.html").generate(**variables)


def _rank_cells(cell_counts: Mapping[_ConfusionCell, int]) -> list[tuple[str | None, list[tuple[str | None, int]]]]:
    """Returns each non-empty row of a matrix with its columns and counts. The largest totals and counts come first."""
    rows = defaultdict[str | None, Counter[str | None]](Counter)
    for (row, column), count in sorted(cell_counts.items(), key=str):
        rows[row][column] = count
    return [(row, rows[row].most_common()) for row in sorted(rows, key=lambda row: -rows[row].total())]


def _analyze_evaluation(evaluation: Evaluation, with_sentences: bool) -> dict[str, Any]:
    """Returns the variables of the evaluation template."""
    error_counts, confusion_counts = _count_errors(evaluation.aligned_sentences)
    confusion_totals: dict[str | None, int] = {label: counts.gold for label, counts in evaluation.labels.items()}
    confusion_totals[None] = max(evaluation.predicted, 1)
    return {
        "scores": evaluation,
        "error_counts": error_counts,
        "confusion_counts": confusion_counts,
        "confusion_totals": confusion_totals,
        "examples": _select_worst_examples(evaluation.aligned_sentences) if with_sentences else None,
    }


def _draw_suspected_error(error: SuspectedError) -> _ErrorExample:
    """Returns the text around `error`, with the annotation as gold and the corrected annotation as predicted."""
    sentence = error.sentence
    entity = error.output_span
    annotated = sentence.get_output_spans()
    corrected = [span for span in annotated if span != entity]
    disputed = [entity]
    if error.suggestion:
        start, end, label, _ = error.suggestion
        disputed.append(Span(start, end, label).shift(-error.passage_offset))
        corrected.append(disputed[-1])
    annotated, corrected, disputed = (
        convert_to_character_spans(sentence, spans) for spans in (annotated, corrected, disputed)
    )

    text = sentence.with_text().text or ""
    window_start = max(min(span.start for span in disputed) - _SUSPECT_CONTEXT_LENGTH, 0)
    window_end = max(span.end for span in disputed) + _SUSPECT_CONTEXT_LENGTH

    def crop_spans(spans: Iterable[Span]) -> list[Span]:
        return [span.shift(-window_start) for span in spans if window_start <= span.start and span.end <= window_end]

    error_keys = get_span_keys(crop_spans(disputed))
    return _ErrorExample(
        error.location, text[window_start:window_end], crop_spans(annotated), crop_spans(corrected), error_keys
    )


def _count_errors(sentences: Iterable[AlignedSentence]) -> tuple[Counter[str], Counter[_ConfusionCell]]:
    """Returns the number of errors of each kind, and the confusion matrix."""
    error_counts = Counter[str]()
    confusion_counts = Counter[_ConfusionCell]()
    for aligned in sentences:
        if not aligned.gold and not aligned.predicted:
            continue
        for kind, gold, predicted in classify_errors(aligned):
            if kind != "correct":
                error_counts[kind] += 1
            if gold and predicted and kind in ("correct", "wrong label"):
                confusion_counts[gold[2], predicted[2]] += 1
                continue
            if gold:
                confusion_counts[gold[2], None] += 1
            if predicted:
                confusion_counts[None, predicted[2]] += 1
    return error_counts, confusion_counts


def _select_worst_examples(sentences: Iterable[AlignedSentence]) -> list[_ErrorExample]:
    """Returns the examples with the most errors. Of those with equally many, the shorter comes first."""
    examples = _iter_error_examples(sentences)
    return nlargest(_MAX_EXAMPLE_COUNT, examples, key=lambda example: (len(example.error_keys), -len(example.text)))


def _iter_error_examples(sentences: Iterable[AlignedSentence]) -> Iterator[_ErrorExample]:
    tokenizer = Tokenizer()
    for aligned in sentences:
        if get_span_keys(aligned.gold) == get_span_keys(aligned.predicted):
            continue
        passage = aligned.sentence
        location = f"{passage.file}:{passage.line}" if passage.file else ""
        if passage.text and passage.offsets is None:  # sentence splitting needs tokens
            passage = tokenizer(passage.text)
        for text, (gold, predicted) in split_passage(passage, aligned.gold, aligned.predicted):
            error_keys = get_span_keys(gold) ^ get_span_keys(predicted)
            if error_keys and len(text) <= _MAX_EXAMPLE_LENGTH:
                yield _ErrorExample(location, text, gold, predicted, error_keys)


def _iter_sentence_segments(document: Document) -> Iterator[list[TextSegment]]:
    for passage in document.sentences:
        for text, (spans,) in split_passage(passage, passage.get_output_spans()):
            yield build_segments(text, spans)
