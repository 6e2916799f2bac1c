"""brat's stand-off format: NAME.txt, with its entities in NAME.ann."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from nerdist.corpus.documents import Document, Sentence, Span
from nerdist.corpus.formats.entities import DISCONTINUOUS_ENTITY, EntityParser, MalformedEntity
from nerdist.corpus.formats.input_file import InputFile
from nerdist.corpus.messages import LineWarning, ReadWarning, quote_value
from nerdist.corpus.tokenization import Tokenizer, find_misaligned_spans
from nerdist.errors import NerdistError
from nerdist.files import get_suffix

# The label and the character ranges of an entity, such as "ORG 0 4;5 9".
ENTITY_FIELD_PATTERN = r"(?P<label>\S+) (?P<fragments>\d{1,18} \d{1,18}(?:;\d{1,18} \d{1,18})*)"

_ENTITY_LINE = re.compile(rf"T\S*\t{ENTITY_FIELD_PATTERN} *(?:\t(?P<text>.*))?")
_NON_ENTITY_LINE = re.compile(r"[AEMNR#*]\S*\t|\s*$")
_VALID_FILE_STEM = re.compile(r"\w[\w .,+#()-]{0,60}")
_LINE_CONTENT = re.compile(r"[^\r\n]+")


def read_documents(source: InputFile) -> list[Document]:
    """Reads a pair of files as one document. `source` is either of them."""
    text_file = _get_paired_file(source, ".txt")
    annotation_file = _get_paired_file(source, ".ann")
    lines = list(annotation_file.iter_lines()) if source.labelled else []
    text = text_file.raw_text
    spans, warnings = _parse_annotations(lines, text, annotation_file.name)
    if "\r\n" in text and _count_errors(warnings):
        # LF may have become CRLF after annotation, as in a git checkout on Windows.
        lf_spans, lf_warnings = _parse_annotations(lines, text_file.text, annotation_file.name)
        if _count_errors(lf_warnings) < _count_errors(warnings):
            text = text_file.text
            spans = lf_spans
            warnings = lf_warnings
    passage = tokenize_passage(source.tokenizer, text, spans, annotation_file.name)
    passage = replace(passage, file=text_file.name, line=1, warnings=(*passage.warnings, *warnings))
    return [Document([passage], source.path.stem)]


def tokenize_passage(tokenizer: Tokenizer, text: str, lines_by_span: dict[Span, int], file: str) -> Sentence:
    """Tokenizes a text with stand-off entities. A warning about a misaligned entity gets that entity's line."""
    passage = tokenizer(text, list(lines_by_span))
    if not passage.warnings:
        return passage
    misaligned_spans = find_misaligned_spans(text, tokenizer(text).offsets or [], list(lines_by_span))
    lines = [line for span, line in lines_by_span.items() if span in misaligned_spans]
    return replace(passage, warnings=tuple(LineWarning(ReadWarning.MISALIGNED_SPAN, line, file=file) for line in lines))


def parse_fragments(field: str) -> list[tuple[int, int]]:
    """Parses character ranges such as "0 4;5 9", in their listed order."""
    return [(int(start), int(end)) for start, end in map(str.split, field.split(";"))]


def _get_paired_file(source: InputFile, suffix: str) -> InputFile:
    if get_suffix(source.path) == suffix:
        return source
    return replace(source, path=source.path.with_suffix(suffix))


def _count_errors(warnings: Iterable[LineWarning]) -> int:
    return sum(bool(warning.error) for warning in warnings)


def _parse_annotations(lines: Iterable[str], text: str, file: str) -> tuple[dict[Span, int], list[LineWarning]]:
    """Returns the character spans, each with the number of its line, and warnings about the other entities."""
    parser = EntityParser(file)
    lines_by_span: dict[Span, int] = {}
    for line_number, line in enumerate(lines, 1):
        if not _NON_ENTITY_LINE.match(line):
            entity = _parse_entity_line(line.rstrip("\r\n"), text)
            for span in parser.parse_character_spans([entity], text, line_number):
                lines_by_span.setdefault(span, line_number)
    return lines_by_span, parser.warnings


def _parse_entity_line(line: str, text: str) -> dict[str, object] | MalformedEntity:
    """Returns the line's entity, which is not validated yet.

    brat also splits an entity at each line end, so white space between fragments is not a discontinuity.
    """
    match = _ENTITY_LINE.fullmatch(line)
    if not match:
        return MalformedEntity(f"expected an entity such as 'T1<tab>ORG 0 4<tab>Bank', but found {quote_value(line)}.")
    listed_fragments = parse_fragments(match["fragments"])
    fragments = sorted(listed_fragments)
    if any(text[end:start].strip() for (_, end), (start, _) in pairwise(fragments)):
        return DISCONTINUOUS_ENTITY
    entity: dict[str, object] = {"start": fragments[0][0], "end": fragments[-1][1], "label": match["label"]}
    # The entity's text follows the listed order of the fragments, which need not be their order in the document.
    listed_text = " ".join(text[start:end] for start, end in listed_fragments)
    if match["text"] and match["text"] != listed_text:
        entity["text"] = match["text"]  # to be validated against the whole range
    return entity


def write_documents(documents: Iterable[Document], output_directory: Path) -> None:
    """Creates `output_directory` with a pair of files for each document. Iterates over `documents` twice."""
    stems = _choose_file_stems(documents)
    output_directory.mkdir()
    for stem, document in zip(stems, documents):
        passages = [sentence.with_text() for sentence in document.sentences]
        text = "\n".join(passage.text or "" for passage in passages)
        lines = (f"T{number}\t{entity}\n" for number, entity in enumerate(_serialize_entities(passages), 1))
        (output_directory / f"{stem}.txt").write_text(text, "utf-8", newline="")
        (output_directory / f"{stem}.ann").write_text("".join(lines), "utf-8", newline="")


def _choose_file_stems(documents: Iterable[Document]) -> list[str]:
    """Returns the document IDs if all are valid, distinct file names, and otherwise zero-padded numbers."""
    document_ids = [document.id or "" for document in documents]
    document_count = len(document_ids)
    are_distinct = len(set(map(str.lower, document_ids))) == document_count
    if are_distinct and all(map(_VALID_FILE_STEM.fullmatch, document_ids)):
        return document_ids
    digit_count = len(str(document_count))
    return [f"{number:0{digit_count}}" for number in range(1, document_count + 1)]


def _serialize_entities(passages: Sequence[Sentence]) -> Iterator[str]:
    """Yields each entity's line without its ID. Offsets count from the start of the passages joined by LF."""
    passage_offset = 0
    for passage in passages:
        for span in passage.entities:
            start, _, text = passage.locate_span(span)
            if len(span.label.split()) != 1 or not text.strip():
                raise NerdistError(
                    f"brat cannot hold the {quote_value(span.label)} entity {quote_value(text)}. Write JSONL."
                )
            entity_offset = passage_offset + start
            fragments = list(_LINE_CONTENT.finditer(text))
            ranges = ";".join(f"{entity_offset + match.start()} {entity_offset + match.end()}" for match in fragments)
            single_line_text = " ".join(match[0] for match in fragments)
            yield f"{span.label} {ranges}\t{single_line_text}"
        passage_offset += len(passage.text or "") + 1
