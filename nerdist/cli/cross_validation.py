"""The `cross-validate` command."""

import json
from typing import Annotated, Any

from typer import Context, Option

from nerdist import api
from nerdist.api.signatures import expand_keywords
from nerdist.cli.interrupts import exit_on_interrupt
from nerdist.cli.models import Data, Recipe
from nerdist.cli.options import Html, Json, Overrides, declare_read_options


@expand_keywords(declare_read_options)
def cross_validate(
    context: Context,
    train: Annotated[str, Option(metavar="PATH", help="The corpus: a file, directory, glob or URL.")],
    recipe: Recipe = None,
    folds: Annotated[int, Option(metavar="N", help="The number of folds, from 2 to 20.")] = 5,
    learning_curve: Annotated[
        bool, Option("--learning-curve", help="Also train on an eighth, a quarter and half of the data, and plot F1.")
    ] = False,
    as_json: Json = False,
    html: Html = None,
    name: Annotated[str | None, Option(help="The name of the MLflow run.")] = None,
    overrides: Overrides = None,
    data: Data = None,
    **read_options: Any,
) -> None:
    """Score a recipe on all of a corpus, and rank likely annotation errors."""
    from nerdist.cli import tables
    from nerdist.cli.progress import TrainingReporter
    from nerdist.config import parse_overrides

    options = {key: value for key, value in context.params.items() if key not in ("as_json", "overrides")}
    with exit_on_interrupt(), TrainingReporter() as reporter:
        result = api.cross_validate(reporter=reporter, set=parse_overrides(overrides or []), **options)
    if as_json:
        print(json.dumps(result.to_dict()))
    else:
        tables.print_cross_validation_result(result)
