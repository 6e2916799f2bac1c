"""PubTator: for each document, lines of text such as "ID|t|title" and "ID|a|abstract", and a line for each entity."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from nerdist.corpus.documents import Document, Span
from nerdist.corpus.formats import brat
from nerdist.corpus.formats.entities import EntityParser, MalformedEntity
from nerdist.corpus.formats.input_file import InputFile
from nerdist.corpus.messages import LineWarning, quote_value
from nerdist.errors import NerdistError

FILE_PATTERN = re.compile(r"\s*[^\s|]+\|t\|(?!\S*\t\S+\n)")  # but not a token with a tag

_TEXT_LINE = re.compile(r"(?P<id>[^\t|]+)\|(?P<section>[a-z]\w*)\|(?P<text>.*)")
_ENTITY_FIELDS = re.compile(r"(?P<start>\d{1,18})\t(?P<end>\d{1,18})\t(?P<text>[^\t]*)\t(?P<label>[^\t]+)(\t.*)?")
_RELATION_FIELDS = re.compile(r"[^\W\d][^\t]*\t[^\t]*\t.*")


@dataclass
class _Article:
    """The lines of one document."""

    id: str
    line: int
    sections: list[str] = field(default_factory=list)
    annotation_lines: list[tuple[int, str]] = field(default_factory=list)


class _ParsedArticle(NamedTuple):
    """An article's text, its valid character spans with their line numbers, and a warning for each other one."""

    text: str
    lines_by_span: dict[Span, int]
    warnings: list[LineWarning]


def read_documents(source: InputFile) -> list[Document]:
    """Reads each article as one passage. Offsets count one character between its sections."""
    documents = []
    for article in _iter_articles(source):
        text, lines_by_span, warnings = _parse_article(article)
        if not source.labelled:
            lines_by_span = {}
            warnings = []
        passage = brat.tokenize_passage(source.tokenizer, text, lines_by_span, source.name)
        passage = replace(passage, file=source.name, line=article.line, warnings=(*passage.warnings, *warnings))
        documents.append(Document([passage], article.id))
    return documents


def _parse_article(article: _Article) -> _ParsedArticle:
    """Parses an article with the text that fits its entities best, as editors add and strip spaces after a title."""
    parsed = _parse_annotations(article, "\n".join(article.sections))
    if not parsed.warnings:
        return parsed
    stripped_sections = [section.rstrip() for section in article.sections]
    alternatives = [_parse_annotations(article, separator.join(stripped_sections)) for separator in ("\n", " \n")]
    return min(parsed, *alternatives, key=lambda candidate: len(candidate.warnings))


def _parse_annotations(article: _Article, text: str) -> _ParsedArticle:
    parser = EntityParser()
    lines_by_span: dict[Span, int] = {}
    for line_number, line in article.annotation_lines:
        for span in parser.parse_character_spans(_parse_annotation(line, article.id), text, line_number):
            lines_by_span.setdefault(span, line_number)
    return _ParsedArticle(text, lines_by_span, parser.warnings)


def _parse_annotation(line: str, article_id: str) -> list[object]:
    """Returns the line's entity, which is not validated yet, or nothing for a relation."""
    line_id, _, fields = line.partition("\t")
    if _RELATION_FIELDS.fullmatch(fields):
        return []
    match = _ENTITY_FIELDS.fullmatch(fields)
    if match is None or line_id != article_id:
        example = quote_value(f"{article_id}<tab>0<tab>4<tab>Bank<tab>ORG")
        return [MalformedEntity(f"expected an entity such as {example}, but found {quote_value(line)}.")]
    return [match.groupdict() | {"start": int(match["start"]), "end": int(match["end"])}]


def _iter_articles(source: InputFile) -> Iterator[_Article]:
    article = None
    for line_number, line in enumerate(source.text.split("\n"), 1):
        if not line.strip():
            continue
        match = _TEXT_LINE.fullmatch(line)
        if match:
            if article is None or match["section"] == "t" or match["id"] != article.id:
                if article:
                    yield article
                article = _Article(match["id"], line_number)
            article.sections.append(match["text"])
        elif article:
            article.annotation_lines.append((line_number, line))
        else:
            raise NerdistError(
                f"{source.name}:{line_number}: expected a title such as '1|t|Title', but found {quote_value(line)}."
            )
    if article:
        yield article
