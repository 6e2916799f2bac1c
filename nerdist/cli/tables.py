"""Printing results. Labels and tokens are users' text, so Rich's markup is turned off."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import median
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table

from nerdist.corpus import Sentence
from nerdist.errors import NerdistError, redact_credentials, redact_strings
from nerdist.scoring import Counts, Evaluation
from nerdist.scoring.evaluation import METRIC_NAMES

if TYPE_CHECKING:
    from nerdist.jobs.reporting import GroupResult, PretrainingResult, Result
    from nerdist.scoring.annotation_errors import SuspectedError
    from nerdist.scoring.cross_validation import CrossValidationResult, LearningCurvePoint

_REDIRECTED_OUTPUT_WIDTH = 200
_MAX_SUSPECTED_ERROR_COUNT = 10
_MAX_TEXT_LENGTH = 40  # characters of a group's name or an entity's text
_BAR_WIDTH = 30  # characters for an F1 of 100


def print_summary(summary: Mapping[str, Any]) -> None:
    """Prints the result of `inspect`."""
    count_names = ("documents", "sentences", "tokens", "entities", "nested")
    counts = [summary[name] for name in count_names]
    _print_table(count_names, [counts], text_column_count=0)
    _print_table(["label", "entities"], summary["labels"].items())
    for number, group in enumerate(summary["groups"], 1):
        print(f"Group {number}: {', '.join(group)}")
    print(f"The groups cover {summary['coverage']:.2%} of the entities.")
    for warning in summary["remarks"]:
        print(warning)
    for leak in summary["leaks"]:
        print(f"Sentences with entities in {leak['file']} that are also in {leak['source']}: {leak['sentences']:,}.")


def print_scores(evaluation: Evaluation) -> None:
    """Prints the result of `evaluate`. The tables by length and depth always count exact matches."""
    totals: list[tuple[str, Counts]]
    if evaluation.metric == "exact":
        totals = [("all", evaluation)]
        heading_suffix = ""
    else:
        totals = [("all", evaluation.overlap), ("all, exact", evaluation.exact)]
        heading_suffix = ", exact"
    _print_counts_table("label", [*evaluation.labels.items(), *totals])
    _print_counts_table(f"length{heading_suffix}", evaluation.lengths.items())
    if len(evaluation.depths) > 1:
        _print_counts_table(f"depth{heading_suffix}", evaluation.depths.items())
    _print_headline_score(METRIC_NAMES[evaluation.metric], evaluation)


def print_cross_validation_result(result: CrossValidationResult) -> None:
    """Prints the result of `cross-validate`."""
    _print_counts_table("fold", [(fold.number, fold.scores) for fold in result.folds])
    _print_counts_table("label", [*result.labels.items(), ("all", result)])
    if result.learning_curve:
        _print_learning_curve(result.learning_curve)
    if errors := result.suspected_errors:
        shown_errors = errors[:_MAX_SUSPECTED_ERROR_COUNT]
        print(f"Suspected annotation errors, {len(shown_errors)} of {len(errors):,} (--json lists all):")
        for error in shown_errors:
            print(f"  {error.location}: {_describe_suspected_error(error)} ({error.score:.2f})")
        print()
    _print_headline_score("Cross-validated F1", result)
    _print_advice(result.advice)
    print(f"The report is in MLflow, in run {result.run_id}.")


def print_entities(sentences: Iterable[Sentence]) -> None:
    """Prints each sentence, then its entities, indented by nesting depth."""
    for sentence in sentences:
        print(f"\n{sentence.text or ' '.join(sentence.tokens)}")
        for index, span in enumerate(sentence.entities):
            depth = sum(outer.end >= span.end for outer in sentence.entities[:index])
            _, _, text = sentence.locate_span(span)
            print(f"{'  ' * (depth + 1)}{span.label}  {text}  ({span.score:.2f})")
    print()


def print_result(result: Result) -> None:
    """Prints the result of `train`, `tune` or `merge`."""
    if result.groups:
        _print_groups_table(result.groups)
    score_rows = []
    for split, evaluation in (("dev", result.dev), ("test", result.test)):
        if evaluation:
            score_rows.append([split, *_format_scores(evaluation), _format_interval(evaluation.interval)])
    if score_rows:
        _print_table(["merged model", "precision", "recall", "F1", "95% interval"], score_rows)
    _print_distillation(result)
    _print_advice(result.advice)
    _print_model_location(result)


def print_pretraining_result(result: PretrainingResult) -> None:
    """Prints the result of `pretrain`."""
    rows = []
    for direction in result.directions:
        perplexity = f"{result.perplexities[direction.name]:.3f}"
        seconds = round(direction.history[-1].seconds)
        rows.append([direction.name, direction.stop_reason, len(direction.history), perplexity, seconds])
    _print_table(["direction", "ended by", "epochs", "dev perplexity", "seconds"], rows, text_column_count=2)
    output = redact_credentials(str(result.output))
    print(f"Saved {output}, from run {result.run_id}. Use it with: --set language_model={output}")


def print_comparison(outcomes: Mapping[str, Result | NerdistError]) -> None:
    """Prints a row for each of a recipe's configurations."""
    rows: list[list[object]] = []
    for name, outcome in outcomes.items():
        if isinstance(outcome, NerdistError):
            rows.append([name, "failed", "-", "-", "-", "-"])
            continue
        _print_distillation(outcome)
        _print_advice(outcome.advice, f"{name}: ")
        _print_model_location(outcome)
        model_uri = f"models:/{outcome.name}/{outcome.version}"
        dev_f1 = _format_percentage(outcome.dev.f1 if outcome.dev else None)
        test_f1 = _format_percentage(outcome.test.f1 if outcome.test else None)
        seconds = round(max(group.history[-1].seconds for group in outcome.groups))
        rows.append([name, model_uri, len(outcome.groups), dev_f1, test_f1, seconds])
    _print_table(["configuration", "model", "groups", "dev F1", "test F1", "seconds"], rows, text_column_count=2)


def _print_groups_table(groups: Sequence[GroupResult]) -> None:
    is_tuned = any(group.trial for group in groups)
    search_headings = ["settings", "trial"] if is_tuned else []
    headings = ["group", *search_headings, "ended by", "epochs", "best", "dev F1", "tokens/s", "seconds"]
    rows = []
    for group in groups:
        search_cells = _format_search_cells(group) if is_tuned else []
        rows.append([_truncate_text(group.name), *search_cells, *_format_training_cells(group)])
    _print_table(headings, rows, text_column_count=2 if is_tuned else 1)


def _format_search_cells(group: GroupResult) -> list[object]:
    assignments = [f"{key}={value}" for key, value in redact_strings(group.hyperparameters).items()]
    return [", ".join(assignments), group.trial or "-"]


def _format_training_cells(group: GroupResult) -> list[object]:
    if group.best_epoch is None:  # the group was not retrained
        return ["kept", "-", "-", "-", "-", "-"]
    last_epoch = group.history[-1]
    return [
        group.stop_reason,
        last_epoch.number,
        group.best_epoch.number,
        _format_percentage(group.best_epoch.dev_f1),
        round(median(epoch.tokens_per_second for epoch in group.history)),
        round(last_epoch.seconds),
    ]


def _print_distillation(result: Result) -> None:
    """Prints the F1 and the prediction speed of a student and its teachers."""
    if result.student is None:
        return
    rows = []
    for model in (*result.teachers, result.student):
        role = "student" if model is result.student else "teacher"
        scores = [_format_percentage(model.dev_f1), _format_percentage(model.test_f1)]
        rows.append([role, model.name, *scores, round(model.tokens_per_second)])
    _print_table(["role", "model", "dev F1", "test F1", "tokens/s"], rows, text_column_count=2)


def _print_headline_score(name: str, evaluation: Evaluation) -> None:
    print(f"{name}: {_format_percentage(evaluation.f1)}, from {_format_interval(evaluation.interval)} at 95%.")


def _print_advice(advice: Iterable[str], prefix: str = "") -> None:
    for message in advice:
        print(f"{prefix}{message}")


def _print_learning_curve(points: Iterable[LearningCurvePoint]) -> None:
    rows = []
    for point in points:
        bar = ("#" * round(_BAR_WIDTH * point.f1)).ljust(_BAR_WIDTH, ".")
        rows.append([point.train_sentence_count, bar, _format_percentage(point.f1), _format_interval(point.interval)])
    _print_table(["training sentences", "", "F1", "95% interval"], rows, text_column_count=0)


def _describe_suspected_error(error: SuspectedError) -> str:
    description = f"{error.kind}: {error.label} {_truncate_text(error.text)!r}"
    suggestion = error.suggestion
    if suggestion is None or error.kind == "missing entity":
        return description
    if error.kind == "wrong label":
        return f"{description}, probably {suggestion.label}"
    return f"{description}, probably {suggestion.label} {_truncate_text(suggestion.text)!r}"


def _truncate_text(text: str) -> str:
    return text if len(text) <= _MAX_TEXT_LENGTH else f"{text[: _MAX_TEXT_LENGTH - 3]}..."


def _print_model_location(result: Result) -> None:
    output = redact_credentials(str(result.output))
    print(f"Saved {output}, and registered models:/{result.name}/{result.version} from run {result.run_id}.")
    print(result.promotion)


def _print_counts_table(key_heading: str, counts_by_key: Iterable[tuple[object, Counts]]) -> None:
    rows = ([key, *_format_scores(counts), counts.gold, counts.predicted] for key, counts in counts_by_key)
    _print_table([key_heading, "precision", "recall", "F1", "gold", "predicted"], rows)


def _print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, text_column_count: int = 1) -> None:
    """Prints a table. The first `text_column_count` columns are left-aligned text, and the others are numbers."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for index, heading in enumerate(headings):
        is_numeric = index >= text_column_count
        table.add_column(heading, justify="right" if is_numeric else "left", overflow="fold", no_wrap=is_numeric)
    for row in rows:
        table.add_row(*(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row))
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _REDIRECTED_OUTPUT_WIDTH
    console.print(table)


def _format_scores(counts: Counts) -> list[str]:
    return [_format_percentage(score) for score in (counts.precision, counts.recall, counts.f1)]


def _format_interval(interval: tuple[float, float]) -> str:
    return " to ".join(map(_format_percentage, interval))


def _format_percentage(fraction: float | None) -> str:
    return "-" if fraction is None else f"{100 * fraction:.2f}"
