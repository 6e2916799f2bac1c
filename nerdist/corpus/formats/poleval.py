"""The gold file and the submissions of PolEval 2018. The task's input file is a plain JSON list of records."""

import json
import re
from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import Any, NamedTuple

from nerdist.corpus.documents import Document, Sentence, Span, get_sentences
from nerdist.corpus.formats import brat, jsonl, records
from nerdist.corpus.formats.input_file import InputFile
from nerdist.corpus.messages import InvalidRecordError, quote_value
from nerdist.errors import NerdistError

GOLD_FILE_PATTERN = re.compile(r'\s*\{\s*"questions"\s*:')
_ANSWER_FIELD = re.compile(rf"{brat.ENTITY_FIELD_PATTERN}\s*")


class Question(NamedTuple):
    """A document of the gold file."""

    id: str
    text: str
    answers: list[list[Span]]  # the character spans of each annotator, in order of creation


def read_documents(source: InputFile) -> list[Document]:
    """Reads the gold file as a corpus, with each document's latest answer."""
    question_records = map(_convert_question, read_questions(source))
    return records.parse_documents(enumerate(question_records, 1), source)


def _convert_question(question: Question) -> records.Record:
    spans = question.answers[-1] if question.answers else []
    entities = [span._asdict() for span in spans]
    return {"doc": question.id, "id": question.id, "text": question.text, "entities": entities}


def read_questions(source: InputFile) -> list[Question]:
    """Reads the gold file, with every annotator's answer."""
    try:
        content = json.loads(source.text)
        questions = [_parse_question(question, str(source.path)) for question in content["questions"]]
    except json.JSONDecodeError as error:
        raise NerdistError(f"{source.path}:{error.lineno}: not valid JSON ({error.msg}).") from None
    except (KeyError, TypeError, AttributeError, ValueError, RecursionError) as error:
        raise NerdistError(f"{source.path}: this is not PolEval's gold file ({error!r}).") from None
    for question in questions:
        if not isinstance(question.text, str):
            raise NerdistError(f'{source.path}: "fileContent" must be a string, not {quote_value(question.text)}.')
    return questions


def _parse_question(question: Any, location: str) -> Question:
    document_id = question["input"]["fname"].split("/", 4)[-1]
    text = question["input"]["fileContent"]
    answers = sorted(question["answers"], key=itemgetter("created"))
    return Question(document_id, text, [_parse_gold_answer(answer["data"]["brat"], location) for answer in answers])


def _parse_gold_answer(annotations: str, location: str) -> list[Span]:
    """Returns the spans of the entity lines among brat annotations."""
    spans = []
    for line in annotations.split("\n"):
        fields = line.split("\t")
        if line.startswith("T") and len(fields) == 3:
            spans += _parse_answer_line(fields[1], location)
    return spans


def _parse_answer_line(line: str, location: str) -> list[Span]:
    """Returns one span for each fragment of an answer."""
    match = _ANSWER_FIELD.fullmatch(line.partition("\t")[0])
    if not match:
        raise NerdistError(
            f"{location}: expected an answer such as 'date 0 4<tab>2018', but found {quote_value(line)}."
        )
    return [Span(start, end, match["label"]) for start, end in brat.parse_fragments(match["fragments"])]


def read_submission(source: InputFile) -> dict[str, list[Span]] | None:
    """Returns the character spans by document ID, or None if the first record is not that of a submission."""
    spans_by_id: dict[str, list[Span]] = {}
    for line_number, row in jsonl.iter_rows(source):
        location = f"{source.path}:{line_number}"
        try:
            record = records.parse_record(row)
        except InvalidRecordError as error:
            raise NerdistError(f"{location}: {error}") from None
        document_id = record.get("id")
        answers = record.get("answers")
        has_new_id = isinstance(document_id, str) and document_id not in spans_by_id
        if not (has_new_id and isinstance(answers, str) and "entities" not in record):
            if spans_by_id:
                raise NerdistError(f'{location}: a submitted record needs an "id" of its own, and "answers".')
            return None
        spans = []
        for answer in filter(str.strip, answers.split("\n")):
            spans += _parse_answer_line(answer, location)
        spans_by_id[record["id"]] = spans
    return spans_by_id


def serialize_documents(documents: Iterable[Document]) -> Iterator[str]:
    """Yields a submission, with one record for each passage."""
    submission = [_create_submission_record(passage) for passage in get_sentences(documents)]
    yield json.dumps(submission) + "\n"


def _create_submission_record(passage: Sentence) -> records.Record:
    if passage.text is None or "id" not in passage.extra or any(" " in span.label for span in passage.entities):
        raise NerdistError(
            f'{passage.file}:{passage.line}: a submission needs "id" and "text", and labels without spaces.'
        )
    answers = []
    for span in passage.entities:
        start, end, text = passage.locate_span(span)
        single_line_text = " ".join(text.split())
        answers.append(f"{span.label} {start} {end}\t{single_line_text}")
    return {"id": passage.extra["id"], "text": passage.text, "answers": "\n".join(answers)}
