"""`evaluate`, for predictions or for a model."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from nerdist import scoring
from nerdist.api.arguments import ModelLike, check_path, resolve_model
from nerdist.api.corpora import read_with_warnings, report_read_warnings
from nerdist.api.prediction import load
from nerdist.api.signatures import expand_keywords
from nerdist.corpus import (
    Corpus,
    ReadOptions,
    Source,
    Tokenizer,
    get_sentences,
    read_corpus,
    resolve_optional_source,
    resolve_source,
    segment_documents,
    summarize_warnings,
    write,
)
from nerdist.corpus.formats.reading import find_single_file
from nerdist.errors import NerdistError, redact_credentials
from nerdist.files import PathLike, check_output_is_not_input, to_path, write_file
from nerdist.jobs.reporting import Reporter
from nerdist.scoring import Evaluation
from nerdist.scoring.poleval import PolevalReader

if TYPE_CHECKING:
    from nerdist.api.model import Model


@expand_keywords(ReadOptions)
def evaluate(
    gold: Corpus,
    predicted: Corpus | None = None,
    *,
    model: ModelLike | None = None,
    metric: str = "exact",
    html: PathLike | None = None,
    device: str = "auto",
    language: str = "xx",
    reporter: Reporter | None = None,
    **read_options: Any,
) -> Evaluation:
    """Scores `predicted`, or the predictions of `model` on `device`, against `gold`. Each is whatever `read` takes.

    With neither, `gold` is a column file with the gold and the predicted tags in its last two columns. `metric` is
    "exact", "overlap" or "poleval". `html` names a report to write. A `model` has its own `language`.
    """
    if predicted is not None and model is not None:
        raise NerdistError("Give either the predictions or a model, not both.")
    gold_source = resolve_source(gold, "gold")
    predicted_source = resolve_optional_source(predicted, "predicted")
    model = None if model is None else resolve_model(model, "model")
    if html:
        check_output_is_not_input(check_path(html, "html"), gold_source, predicted_source, model)

    reporter = reporter or Reporter()
    if model is None:
        evaluation = _evaluate_predictions(gold_source, predicted_source, metric, language, reporter, read_options)
    else:
        evaluation = _evaluate_model(gold_source, load(model, device), metric, reporter, read_options)
    if html:
        from nerdist.report.pages import render_evaluation_page

        subject = predicted_source or model
        title = redact_credentials(f"{subject} against {gold_source}" if subject else str(gold_source))
        write_file(to_path(html), render_evaluation_page(evaluation, title))
    return evaluation


def _evaluate_predictions(
    gold: Source, predicted: Source | None, metric: str, language: str, reporter: Reporter, read_options: dict[str, Any]
) -> Evaluation:
    options = ReadOptions(**read_options)
    # A conlleval file holds both sides, and PolEval's documents are paired by ID.
    if (
        isinstance(gold, str | os.PathLike)
        and isinstance(predicted, str | os.PathLike | None)
        and (predicted is None or find_single_file(gold, options, "poleval"))
    ):
        evaluation = scoring.evaluate(gold, predicted, metric=metric, language=language, **read_options)
        report_read_warnings((aligned.sentence for aligned in evaluation.aligned_sentences), reporter)
        return evaluation
    if predicted is None:
        raise NerdistError("`predicted` or `model` is required, unless `gold` is a file with both sets of tags.")
    tokenizer = Tokenizer(language)
    gold_documents = read_with_warnings(gold, tokenizer, read_options, reporter)
    predicted_documents = read_corpus(predicted, tokenizer, options, labelled=True)
    for warning in summarize_warnings(get_sentences(predicted_documents), errors_only=True):
        reporter.warn(warning)
    return scoring.evaluate(gold_documents, predicted_documents, metric=metric)


def _evaluate_model(
    gold: Source, model: "Model", metric: str, reporter: Reporter, read_options: dict[str, Any]
) -> Evaluation:
    gold_documents = read_with_warnings(gold, Tokenizer(model.language), read_options, reporter)
    if model.was_trained_on(segment_documents(gold_documents)):
        reporter.warn(
            f"Over a tenth of {redact_credentials(str(gold))} is in the model's training data, so these scores "
            "overestimate accuracy on new text."
        )
    predicted_documents = model.annotate(gold_documents)
    if metric.lower() == "poleval" and isinstance(gold, str | os.PathLike):
        # The official score depends on each document's answers in PolEval's gold file, which documents do not keep.
        reader = PolevalReader(encoding="utf-8", format=None, language=model.language)
        with TemporaryDirectory() as directory:
            predicted_path = Path(directory, "predicted.jsonl")
            write(predicted_documents, predicted_path)
            if sentences := reader.read_aligned_sentences(gold, predicted_path, official=True):
                return scoring.evaluate_aligned(sentences, "poleval")
    return scoring.evaluate(gold_documents, predicted_documents, metric=metric)
