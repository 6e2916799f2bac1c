"""Options that several commands share."""

from typing import Annotated, Any

from typer import Option

from nerdist.corpus import parse_tag_columns

_READ_WRITE_FORMATS = "columns, jsonl, json, csv, tsv, parquet, docbin, brat"
Format = Annotated[
    str | None,
    Option(
        help=f"The input format: {_READ_WRITE_FORMATS}, poleval, pubtator, tei or text. By default, it is detected."
    ),
]
OutputFormat = Annotated[
    str | None,
    Option(help=f"The output format: {_READ_WRITE_FORMATS} or poleval. By default, it follows the file extension."),
]
Html = Annotated[str | None, Option(metavar="OUT", help="Also write an HTML report to this file.")]
Encoding = Annotated[str, Option(help="The input's text encoding.")]
Language = Annotated[str, Option(help="The spaCy language code for tokenizing records that have only text.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Output = Annotated[str, Option(metavar="DIR", help="The output directory or URL for the model.")]
Device = Annotated[str, Option(metavar="auto|cpu|cuda", help="The device that runs the model.")]
Name = Annotated[str | None, Option(help="The model's name in MLflow. By default, the output directory's name.")]
Overrides = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override one setting.")]


def declare_read_options(
    *,
    format: Format = None,
    encoding: Encoding = "utf-8",
    tag_columns: Annotated[
        Any, Option(parser=parse_tag_columns, metavar="2,3", help="The columns that contain tags, counted from 1.")
    ] = None,
    token_column: Annotated[
        int | None, Option(min=1, metavar="N", help="The column that contains the tokens, counted from 1.")
    ] = None,
    outside_tag: Annotated[
        str | None, Option(metavar="TAG", help="The tag of tokens outside entities, if it is not O.")
    ] = None,
    text_column: Annotated[
        str | None, Option(metavar="NAME", help="The column or key that contains a record's text, if it is not text.")
    ] = None,
) -> None:
    """The fields of `ReadOptions` as options. `@expand_keywords(declare_read_options)` adds them to a command."""
