"""The predict command."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from nerdist import api
from nerdist.api.arguments import TAG_OPTIONS
from nerdist.api.signatures import expand_keywords
from nerdist.cli.interrupts import exit_on_interrupt
from nerdist.cli.options import Device, OutputFormat, declare_read_options
from nerdist.errors import redact_credentials

if TYPE_CHECKING:
    from nerdist.jobs.prediction import PredictionStats

_REJECTED_RECORDS_EXIT_STATUS = 3


@expand_keywords(declare_read_options, exclude=TAG_OPTIONS)
def predict(
    model: Annotated[str, Argument(help="A model directory or URL, or an MLflow URI such as models:/NAME@champion.")],
    input: Annotated[str, Argument(help="A file, directory, glob or URL.")],
    output: Annotated[str, Argument(help="Its extension sets the format: .jsonl, .parquet, .csv, .html and so on.")],
    workers: Annotated[
        int | None,
        Option(min=0, help="The number of Ray workers, or 0 for none. By default, one per core for large input."),
    ] = None,
    min_score: Annotated[
        float,
        Option(
            min=0, max=1, help="Return every entity with at least this probability. 0 uses the model's own threshold."
        ),
    ] = 0,
    show: Annotated[int, Option(min=0, metavar="N", help="Also print the N sentences with the most entities.")] = 0,
    device: Device = "auto",
    to: OutputFormat = None,
    **read_options: Any,
) -> None:
    """Find the entities in text or tokens."""
    from nerdist.cli.progress import PredictionReporter

    with exit_on_interrupt("finish"), PredictionReporter() as reporter:
        stats = api.predict(
            model,
            input,
            output,
            workers=workers,
            min_score=min_score,
            device=device,
            to=to,
            show=show,
            reporter=reporter,
            **read_options,
        )
    if stats.examples:
        from nerdist.cli import tables

        tables.print_entities(stats.examples)
    print(_format_summary(stats, output), file=sys.stderr)
    sys.exit(_REJECTED_RECORDS_EXIT_STATUS if stats.rejected else 0)


def _format_summary(stats: PredictionStats, output: str) -> str:
    lines = [f"{rejected.file}:{rejected.line}: {rejected.error}" for rejected in stats.first_rejected]
    if len(stats.formats) > 1:
        file_counts = ", ".join(f"{count:,} {name}" for name, count in stats.formats.items())
        lines.append(f"Files by format: {file_counts}.")
    entities = f"{stats.entities:,} {'entity' if stats.entities == 1 else 'entities'}"
    records = f"{stats.records:,} {'record' if stats.records == 1 else 'records'}"
    lines.append(f"Found {entities} in {records}, and wrote {redact_credentials(output)}.")
    if stats.rejected:
        lines.append(
            f"Malformed records omitted from the output: {stats.rejected:,}. They are in {stats.rejected_file}."
        )
    return "\n".join(lines)
