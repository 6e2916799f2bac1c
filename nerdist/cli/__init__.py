"""The `nerdist` command. Each subcommand parses its options, calls one function and prints the result.

Subcommands import what they need when they run, which keeps `nerdist --help` fast.
"""

import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from nerdist.cli import cross_validation, data, export, models, prediction
from nerdist.errors import NerdistError
from nerdist.runtime import configure_cli_process

app = typer.Typer(
    help="Train and run BiLSTM-CRF taggers for flat and nested named entity recognition.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (
    data.inspect,
    data.convert,
    models.train,
    models.tune,
    cross_validation.cross_validate,
    models.merge,
    models.promote,
    prediction.predict,
    data.evaluate,
    export.export,
    models.pretrain,
    models.ui,
):
    app.command()(command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"nerdist {version('nerdist')}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the command in `arguments`, or else in `sys.argv`, and exits."""
    configure_cli_process()
    try:
        app(args=arguments, prog_name="nerdist")
    except (NerdistError, OSError) as error:
        sys.exit(f"Error: {error}")
    except MemoryError:
        sys.exit("Error: ran out of memory. Split the input, or use a machine with more memory.")
