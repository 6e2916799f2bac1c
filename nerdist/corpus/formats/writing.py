"""Writing documents in a named format, or in the one that the output's suffix implies."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from nerdist.corpus.documents import Document
from nerdist.corpus.formats import brat, column_writer, delimited, docbin, jsonl, parquet, poleval
from nerdist.corpus.formats.detection import detect_output_format
from nerdist.corpus.formats.reading import read
from nerdist.corpus.formats.sources import Source
from nerdist.corpus.schemes import TAG_SCHEMES
from nerdist.errors import NerdistError, validate_choice
from nerdist.files import (
    PathLike,
    check_output_is_not_input,
    to_path,
    translate_io_errors,
    write_atomically,
    write_file,
)

_SERIALIZERS: dict[str, Callable[[Iterable[Document]], Iterable[str | bytes]]] = {
    "jsonl": jsonl.serialize_documents,
    "json": jsonl.serialize_json_array,
    "csv": partial(delimited.serialize_documents, delimiter=","),
    "tsv": partial(delimited.serialize_documents, delimiter="\t"),
    "parquet": parquet.serialize_documents,
    "docbin": docbin.serialize_documents,
    "poleval": poleval.serialize_documents,
}
_OUTPUT_FORMATS = ("columns", *_SERIALIZERS, "brat")


def check_corpus_output(output: PathLike, format: str | None) -> None:
    """Raises the errors of `write` that do not depend on the documents, so that a caller can fail early."""
    path = to_path(output)
    format_name = validate_choice(_OUTPUT_FORMATS, format, "output format") if format else None
    with translate_io_errors(path, "write"):
        if format_name == "brat":
            if path.exists() and (not path.is_dir() or any(path.iterdir())):
                raise NerdistError(f"{path} already exists. Give a new or empty directory for brat's files.")
        elif path.is_dir():
            raise NerdistError(f"{path} is a directory. Give the name of a file to write, or --to brat.")


def write(documents: Iterable[Document], path: PathLike, *, format: str | None = None, scheme: str = "iob2") -> None:
    """Writes `documents` to `path` atomically. Text is UTF-8, and `scheme` applies only to column files."""
    path = to_path(path)
    scheme = validate_choice(TAG_SCHEMES, scheme, "tag scheme")
    check_corpus_output(path, format)
    if isinstance(documents, Iterator):  # some formats iterate over the documents twice
        documents = list(documents)
    format_name = format.lower() if format else detect_output_format(path, documents)
    if format_name == "html":
        raise NerdistError(f"{path}: only predict, evaluate --html and inspect --html write a page.")
    if format_name == "brat":
        with translate_io_errors(path, "write"), write_atomically(path) as staging_directory:
            brat.write_documents(documents, staging_directory)
    elif format_name == "columns":
        write_file(path, column_writer.serialize_documents(documents, scheme=scheme))
    else:
        write_file(path, _SERIALIZERS[format_name](documents))


def convert(
    input: Source, output: PathLike, *, to: str | None = None, scheme: str = "iob2", **read_options: Any
) -> list[Document]:
    """Reads `input` with the options of `read`, writes it to `output` in the format `to`, and returns the documents."""
    check_output_is_not_input(output, input)
    check_corpus_output(output, to)
    documents = read(input, **read_options)
    write(documents, output, format=to, scheme=scheme)
    return documents
