"""The commands that work on corpora: inspect, convert and evaluate."""

import json
import sys
from typing import Annotated, Any

from typer import Argument, Option

from nerdist import api
from nerdist.api.signatures import expand_keywords
from nerdist.cli.options import Device, Html, Json, Language, OutputFormat, Overrides, declare_read_options
from nerdist.jobs.reporting import Reporter


class _WarningPrinter(Reporter):
    def warn(self, text: str) -> None:
        print(text, file=sys.stderr)


@expand_keywords(declare_read_options)
def inspect(
    files: Annotated[
        list[str],
        Argument(metavar="FILE...", help="Corpora. Give the training set first, to check the others for leakage."),
    ],
    as_json: Json = False,
    html: Html = None,
    overrides: Overrides = None,
    **read_options: Any,
) -> None:
    """Print corpus statistics, and the label groups that training would use."""
    from nerdist.cli import tables
    from nerdist.config import parse_overrides

    summary = api.inspect(*files, html=html, set=parse_overrides(overrides or []), **read_options)
    if as_json:
        print(json.dumps(summary))
    else:
        tables.print_summary(summary)


@expand_keywords(declare_read_options)
def convert(
    input: str,
    output: str,
    to: OutputFormat = None,
    scheme: Annotated[str, Option(help="The tag scheme of column output: iob2, iob1, bioes, bilou or io.")] = "iob2",
    language: Language = "xx",
    **read_options: Any,
) -> None:
    """Convert a corpus to another format."""
    api.convert(input, output, to=to, scheme=scheme, language=language, reporter=_WarningPrinter(), **read_options)


@expand_keywords(declare_read_options)
def evaluate(
    gold: str,
    predicted: Annotated[
        str | None, Argument(help="Without it and without --model, GOLD's last two columns are compared.")
    ] = None,
    model: Annotated[
        str | None, Option("--model", metavar="MODEL", help="Score this model: a directory, URL or MLflow URI.")
    ] = None,
    metric: Annotated[str, Option(help="How spans are matched: exact, overlap or poleval.")] = "exact",
    as_json: Json = False,
    html: Html = None,
    device: Device = "auto",
    language: Language = "xx",
    **read_options: Any,
) -> None:
    """Score predictions or a model: overall, and by label, depth and length."""
    evaluation = api.evaluate(
        gold,
        predicted,
        model=model,
        metric=metric,
        html=html,
        device=device,
        language=language,
        reporter=_WarningPrinter(),
        **read_options,
    )
    if as_json:
        print(json.dumps(evaluation.to_dict()))
    else:
        from nerdist.cli import tables

        tables.print_scores(evaluation)
