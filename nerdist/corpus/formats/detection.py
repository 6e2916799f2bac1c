"""Expanding an input path to files, and detecting the format of a file."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain, takewhile
from pathlib import Path

from nerdist.corpus.documents import Document
from nerdist.corpus.formats import column_detection, delimited, jsonl, poleval, pubtator, tei
from nerdist.corpus.formats.input_file import InputFile, is_http
from nerdist.errors import NerdistError
from nerdist.files import PathLike, PathList, expand_glob, get_file_name, get_suffix, to_path, translate_io_errors

_INPUT_FORMATS_BY_SUFFIX = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".csv": "csv",
    ".parquet": "parquet",
    ".spacy": "docbin",
}
_OUTPUT_FORMATS_BY_SUFFIX = _INPUT_FORMATS_BY_SUFFIX | {".json": "json", ".html": "html"}
_BRAT_AUXILIARY_FILE = re.compile(r".*\.conf|(readme|licen[cs]e|copying)([-_.].*)?(?<!\.ann)", re.IGNORECASE)
# An object, which may be the second item of one of spaCy's pairs.
_JSON_START = re.compile(r'[\s\[]*(?:(?<=[\s\[])"(?:[^"\\\t\n]|\\.)*+",\s*)?\{\s*"[^"\t\n]*" *:[^\t\n]*$', re.MULTILINE)


def find_input_files(input_path: PathLike | PathList) -> tuple[list[Path], bool]:
    """Returns the files to read, and whether `input_path` is a directory or a glob pattern.

    A brat or TEI document has several files, and is represented by one of them.
    """
    with translate_io_errors(str(input_path)):
        all_files = chain.from_iterable(map(_list_files, expand_glob(input_path)))
        files = list(dict.fromkeys(all_files))
    if not isinstance(input_path, PathList) and files == [to_path(input_path)]:
        return files, False
    brat_text_files = {file.with_suffix(".txt") for file in files if file.suffix == ".ann"}
    if brat_text_files:
        files = [
            file for file in files if file not in brat_text_files and not _BRAT_AUXILIARY_FILE.fullmatch(file.name)
        ]
    tei_files = [file for file in files if file.name == tei.MORPHOSYNTAX_FILE]
    if not files:
        raise NerdistError(f"{input_path}: the directory holds no files.")
    return tei_files or files, True


def _list_files(path: Path) -> list[Path]:
    """Returns `path`, or the files below it in order of name, without hidden files and Spark's _SUCCESS."""
    # fsspec treats any HTTP page as a directory of its links.
    if is_http(path) or not path.is_dir():
        return [path]
    files = []
    for child in sorted(path.iterdir(), key=str):
        if not child.name.startswith(".") and child.name != "_SUCCESS":
            files += _list_files(child)
    return files


def get_document_prefixes(files: Sequence[Path]) -> list[str]:
    """Returns each file's directory below the common one, such as "jan/". All are empty if the names are unique."""
    # A TEI document is named after its directory.
    paths = [file.parent if file.name == tei.MORPHOSYNTAX_FILE else file for file in files]
    if len(set(map(get_file_name, paths))) == len(paths):
        return [""] * len(paths)
    directories = [path.parts[:-1] for path in paths]
    common_parts = list(takewhile(lambda parts: len(set(parts)) == 1, zip(*directories)))
    prefixes = []
    for directory in directories:
        relative_parts = directory[len(common_parts) :]
        prefixes.append("".join(f"{part}/" for part in relative_parts))
    return prefixes


def detect_input_format(source: InputFile) -> str:
    """Returns the name of a file's format, from its suffix, its sibling files or the start of its content."""
    path = source.path
    suffix = get_suffix(path)
    if suffix == ".csv" and column_detection.is_token_table(source):
        return "columns"
    if suffix in _INPUT_FORMATS_BY_SUFFIX:
        return _INPUT_FORMATS_BY_SUFFIX[suffix]
    if suffix == ".ann" or (suffix == ".txt" and path.with_suffix(".ann").is_file()):
        return "brat"
    if suffix == ".xml" and path.with_name(tei.MORPHOSYNTAX_FILE).is_file():
        return "tei"
    if poleval.GOLD_FILE_PATTERN.match(source.head):
        return "poleval"
    if pubtator.FILE_PATTERN.match(source.head):
        return "pubtator"
    if suffix == ".json" or (_JSON_START.match(source.head) and (source.labelled or jsonl.has_records(source.head))):
        return "jsonl"
    if suffix == ".tsv" and delimited.is_text_table(source):
        return "tsv"
    return "columns" if source.labelled or column_detection.has_column_evidence(source) else "text"


def detect_output_format(path: Path, documents: Iterable[Document]) -> str:
    """Returns the format for a suffix. A .tsv file is a table if any sentence has raw text, and otherwise columns."""
    suffix = get_suffix(path)
    if suffix == ".tsv":
        sentences = chain.from_iterable(document.sentences for document in documents)
        if any(sentence.text is not None for sentence in sentences):
            return "tsv"
    return _OUTPUT_FORMATS_BY_SUFFIX.get(suffix, "columns")
