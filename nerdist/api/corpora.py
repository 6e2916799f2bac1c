"""The functions that work on corpora: `read`, `write`, `convert` and `inspect`."""

from collections.abc import Iterable, Mapping
from typing import Any

from nerdist import corpus
from nerdist.api.arguments import check_path
from nerdist.api.documents import Documents
from nerdist.api.signatures import expand_keywords
from nerdist.corpus import Corpus, MemoryCorpus, ReadOptions, Source, Tokenizer, resolve_source
from nerdist.errors import NerdistError, redact_credentials
from nerdist.files import PathLike, check_output_is_not_input, to_path, write_file
from nerdist.jobs.reporting import Reporter


@expand_keywords(ReadOptions)
def read(path: Corpus, *, language: str = "xx", labelled: bool = True, **options: Any) -> Documents:
    """Reads a corpus. What a reader repaired, omitted or inferred is reported as a `UserWarning`.

    Args:
        path: A file, directory, glob or URL, or a list of them; documents; records (dicts); a pandas or Arrow table; or
            a Hugging Face dataset. It is not modified.
        format: The format of files. By default, it is detected.
        encoding: The text encoding of files.
        tag_columns: The columns that hold the tags in a column file, counted from 1.
        token_column: The column that holds the tokens in a column file, counted from 1.
        outside_tag: The tag of tokens outside entities in a column file, if it is not O.
        text_column: The column or key that holds a record's text, if it is not "text".
        language: The spaCy language code for tokenizing records that have only text.
        labelled: If false, entities are optional and ignored.
    """
    return Documents(
        read_with_warnings(resolve_source(path, "corpus"), Tokenizer(language), options, labelled=labelled)
    )


def write(documents: Corpus, path: PathLike, *, format: str | None = None, scheme: str = "iob2") -> None:
    """Writes whatever `read` takes to `path`, in `format` or in the format of its extension."""
    if isinstance(documents, list | tuple) and not documents:
        corpus.write([], check_path(path, "path"), format=format, scheme=scheme)
    else:
        source = resolve_source(documents, "documents")
        convert(source, check_path(path, "path"), to=format, scheme=scheme)


@expand_keywords(ReadOptions)
def convert(
    input: Corpus,
    output: PathLike,
    *,
    to: str | None = None,
    scheme: str = "iob2",
    language: str = "xx",
    reporter: Reporter | None = None,
    **read_options: Any,
) -> None:
    """Writes a corpus to `output`, in the format `to` or in that of its extension. `scheme` applies to column files."""
    source = resolve_source(input, "input")
    documents = corpus.convert(
        source, check_path(output, "output"), to=to, scheme=scheme, language=language, **read_options
    )
    if not _has_documents(source):
        report_read_warnings(corpus.get_sentences(documents), reporter)


@expand_keywords(ReadOptions)
def inspect(
    *corpora: Corpus, html: PathLike | None = None, set: Mapping[str, Any] | None = None, **read_options: Any
) -> dict[str, Any]:
    """Returns the statistics of `corpora`, and the label groups that training with the settings `set` would use.

    The first corpus is the training set, and the others are checked for leakage. `html` names a report to write.
    """
    from nerdist.config import load_settings
    from nerdist.nesting import summarize_corpora

    if not corpora:
        raise NerdistError("inspect needs at least one corpus.")
    sources = [resolve_source(item, f"corpus {number}") for number, item in enumerate(corpora, 1)]
    if html:
        check_output_is_not_input(check_path(html, "html"), *sources)
    settings = load_settings(None, set or {})
    documents_by_name = {
        name: corpus.read(source, language=settings.language, **read_options)
        for name, source in _assign_display_names(sources).items()
    }
    summary = summarize_corpora(documents_by_name, settings)
    if not summary["entities"]:
        raise NerdistError(f"{sources[0]}: found no entities. If a column contains tags, give it with --tag-columns.")
    if html:
        from nerdist.report.pages import render_corpus_page

        write_file(to_path(html), render_corpus_page(summary, ", ".join(documents_by_name)))
    return summary


def read_with_warnings(
    source: Source,
    tokenizer: Tokenizer,
    read_options: Mapping[str, Any],
    reporter: Reporter | None = None,
    *,
    labelled: bool = True,
) -> list[corpus.Document]:
    """Reads `source`, and reports the reader's warnings."""
    documents = corpus.read_corpus(source, tokenizer, ReadOptions(**read_options), labelled=labelled)
    if not _has_documents(source):
        report_read_warnings(corpus.get_sentences(documents), reporter)
    return documents


def report_read_warnings(sentences: Iterable[corpus.Sentence], reporter: Reporter | None) -> None:
    for warning in corpus.summarize_warnings(sentences):
        (reporter or Reporter()).warn(warning)


def _has_documents(source: Source) -> bool:
    """Whether `source` was read earlier, which is when its warnings were reported."""
    return isinstance(source, MemoryCorpus) and bool(source.documents)


def _assign_display_names(sources: list[Source]) -> dict[str, Source]:
    """Maps a unique name without credentials to each source. URLs that differ only in credentials get a number."""
    sources_by_name: dict[str, Source] = {}
    for number, source in enumerate(dict.fromkeys(sources), 1):
        name = redact_credentials(str(source))
        while name in sources_by_name:
            name = f"{name} ({number})"
        sources_by_name[name] = source
    return sources_by_name
