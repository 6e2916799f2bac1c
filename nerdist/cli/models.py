"""The commands that create and manage models: train, tune, merge, promote, pretrain and ui."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from nerdist import api
from nerdist.api.signatures import expand_keywords
from nerdist.cli.interrupts import exit_on_interrupt
from nerdist.cli.options import Device, Encoding, Format, Name, Output, Overrides, declare_read_options

# Listed here, as importing nerdist.config would slow --help down.
_BUILTIN_RECIPE_NAMES = sorted(path.stem for path in Path(__file__).parent.with_name("recipes").glob("*.yaml"))

Recipe = Annotated[str | None, Argument(help=f"A YAML file, or a shipped recipe: {', '.join(_BUILTIN_RECIPE_NAMES)}.")]
Train = Annotated[str | None, Option(metavar="PATH", help="The training corpus: a file, directory, glob or URL.")]
Dev = Annotated[
    str | None, Option(metavar="PATH", help="The corpus for selecting the best epoch. By default, a split of --train.")
]
Test = Annotated[str | None, Option(metavar="PATH", help="A corpus to evaluate the final model on.")]
FromModel = Annotated[str | None, Option("--from", metavar="MODEL", help="Start from this model's weights and groups.")]
Groups = Annotated[list[str] | None, Option(help="With --from, train only this group, or the group of this label.")]
Teachers = Annotated[
    list[str] | None, Option(metavar="MODEL", help="Also train on this model's predictions. Several are averaged.")
]
Unlabelled = Annotated[
    list[str] | None, Option(metavar="PATH", help="Raw or tokenized text for the teachers to label. Repeatable.")
]
Data = Annotated[Path | None, Option(metavar="DIR", help="The base directory of the recipe's relative paths.")]
Only = Annotated[list[str] | None, Option(metavar="NAME", help="Run only this one of the recipe's configurations.")]


@expand_keywords(declare_read_options)
def train(
    context: Context,
    output: Output,
    recipe: Recipe = None,
    train: Train = None,
    dev: Dev = None,
    test: Test = None,
    name: Name = None,
    overrides: Overrides = None,
    from_model: FromModel = None,
    group: Groups = None,
    teacher: Teachers = None,
    unlabelled: Unlabelled = None,
    data: Data = None,
    only: Only = None,
    **read_options: Any,
) -> None:
    """Train a tagger for each group of labels, and merge them into one model."""
    _run_training(api.train, **context.params)


@expand_keywords(declare_read_options)
def tune(
    context: Context,
    output: Output,
    recipe: Recipe = None,
    train: Train = None,
    dev: Dev = None,
    test: Test = None,
    trials: Annotated[int | None, Option(min=1, help="The number of trials per group. By default, 12.")] = None,
    minutes: Annotated[float | None, Option(help="A time limit for the search, whatever the number of trials.")] = None,
    name: Name = None,
    overrides: Overrides = None,
    from_model: FromModel = None,
    group: Groups = None,
    teacher: Teachers = None,
    unlabelled: Unlabelled = None,
    data: Data = None,
    only: Only = None,
    **read_options: Any,
) -> None:
    """Train, searching for each group's best learning rate and decay."""
    _run_training(api.tune, **context.params)


def _run_training(command: Callable[..., Any], *, overrides: list[str] | None, **options: Any) -> None:
    """Calls `command` with the command line's options, and prints its result."""
    from nerdist.cli import tables
    from nerdist.cli.progress import TrainingReporter
    from nerdist.config import parse_overrides

    options["set"] = parse_overrides(overrides or [])
    options["unlabelled"] = options["unlabelled"] or None
    try:
        with exit_on_interrupt(), TrainingReporter() as reporter:
            outcome = command(reporter=reporter, **options)
    except api.ConfigurationsFailed as failure:
        tables.print_comparison(failure.outcomes)
        raise
    if isinstance(outcome, dict):
        tables.print_comparison(outcome)
    else:
        tables.print_result(outcome)


@expand_keywords(declare_read_options)
def merge(
    sources: Annotated[
        list[str], Argument(metavar="RUN_ID | MODEL...", help="MLflow runs, model URIs or directories.")
    ],
    output: Output,
    name: Name = None,
    dev: Annotated[
        str | None, Option(metavar="PATH", help="The corpus for comparing the merged model with the champion.")
    ] = None,
    device: Device = "auto",
    **read_options: Any,
) -> None:
    """Merge taggers from MLflow into one registered model."""
    from nerdist.cli import tables
    from nerdist.cli.progress import TrainingReporter

    with TrainingReporter() as reporter:
        result = api.merge(
            *sources, output=output, name=name, dev=dev, device=device, reporter=reporter, **read_options
        )
    tables.print_result(result)


def promote(
    name: Annotated[str, Argument(metavar="NAME", help="The model's name in MLflow.")],
    version: Annotated[int, Argument(metavar="VERSION", min=1, help="One of its versions.")],
) -> None:
    """Make a registered version the champion, or roll back to an earlier one."""
    previous_version = api.promote(name, version)
    if previous_version == str(version):
        print(f"Version {version} is already the champion of {name}.")
    else:
        suffix = "" if previous_version is None else f", in place of version {previous_version}"
        print(f"Version {version} is now the champion of {name}{suffix}.")


def pretrain(
    texts: Annotated[
        list[str], Argument(metavar="TEXT...", help="Plain text or corpora: files, directories, globs or URLs.")
    ],
    output: Output,
    dev: Annotated[
        str | None, Option(metavar="PATH", help="The text for evaluating each epoch. By default, a split of TEXT.")
    ] = None,
    select_like: Annotated[
        str | None, Option(metavar="SAMPLE", help="Train only on the lines most similar to this text.")
    ] = None,
    name: Name = None,
    overrides: Overrides = None,
    format: Format = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Train a forward and a backward character language model, for the language_model setting."""
    from nerdist.cli import tables
    from nerdist.cli.progress import PretrainingReporter
    from nerdist.config import parse_overrides

    with exit_on_interrupt(), PretrainingReporter() as reporter:
        result = api.pretrain(
            *texts,
            output=output,
            dev=dev,
            select_like=select_like,
            name=name,
            format=format,
            encoding=encoding,
            reporter=reporter,
            set=parse_overrides(overrides or []),
        )
    tables.print_pretraining_result(result)


def ui(
    port: Annotated[int, Option(min=1, max=65535, help="The port to serve on, at 127.0.0.1.")] = 5000,
    browser: Annotated[bool, Option(help="Open the page in a browser.")] = True,
) -> None:
    """Open MLflow's web interface on the store that training writes to."""
    api.ui(port, browser)
