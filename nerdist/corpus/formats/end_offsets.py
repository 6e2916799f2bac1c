"""Checking that a file's end offsets are exclusive or inclusive, as its dialect prescribes.

Under the wrong convention most entities are still valid, but one token too long or too short. Only two kinds of entity
prove a convention: one whose end equals its start is inclusive, and one whose end equals the length is exclusive.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nerdist.corpus.documents import Sentence
from nerdist.corpus.formats.dialects import AnnotatedRecord
from nerdist.corpus.formats.entities import has_offsets
from nerdist.corpus.markup import SPACED_WORD_CHARACTER
from nerdist.corpus.messages import LineWarning, ReadWarning, quote_value
from nerdist.errors import NerdistError

_WORD_END = re.compile(rf"{SPACED_WORD_CHARACTER}{{2}}(?!\w)")
# Below both limits, empty entities count as annotation errors.
_MIN_EMPTY_FRACTION = 0.05
_MIN_EMPTY_COUNT = 10
_MIN_SINGLE_TOKEN_FRACTION = 0.01  # fewer may be empty entities with exclusive ends
_MAX_UNCONFIRMED_COUNT = 50  # among more entities, some have one word


class _Range(NamedTuple):
    """An entity's offsets as the file gives them."""

    line: int
    start: int
    end: int
    content: Sequence[str]  # the record's tokens or text
    has_text: bool


def check_end_offsets(records: Sequence[AnnotatedRecord], sentences: Sequence[Sentence]) -> list[LineWarning]:
    """Raises if the offsets contradict their convention. Returns a warning if nothing confirms an inclusive end."""
    file = sentences[0].file
    pairs = list(zip(records, sentences))
    _check_exclusive_ends(_get_ranges(pair for pair in pairs if not pair[0].has_inclusive_end), file)
    return _check_inclusive_ends(_get_ranges(pair for pair in pairs if pair[0].has_inclusive_end), file)


def _get_ranges(pairs: Iterable[tuple[AnnotatedRecord, Sentence]]) -> list[_Range]:
    ranges = []
    for record, sentence in pairs:
        content = sentence.tokens if sentence.text is None else sentence.text
        for entity in filter(has_offsets, record.entities or ()):
            ranges.append(_Range(record.line, entity["start"], entity["end"], content, bool(entity.get("text"))))
    return ranges


def _check_exclusive_ends(ranges: Sequence[_Range], file: str) -> None:
    empty_ranges = [item for item in ranges if item.start == item.end]
    at_end_count = sum(item.start < item.end == len(item.content) for item in ranges)
    min_empty_count = min(_MIN_EMPTY_FRACTION * len(ranges), _MIN_EMPTY_COUNT)
    truncated_ranges = list(filter(_lacks_last_letter, ranges))
    if len(empty_ranges) > max(1, at_end_count, min_empty_count):
        suspects = empty_ranges
        symptom = "have an end that equals their start"
    elif len(truncated_ranges) > max(1, len(ranges) / 2):
        suspects = truncated_ranges
        first = suspects[0]
        symptom = (
            f"end one letter before the end of a word, as {quote_value(first.content[first.start : first.end])} does"
        )
    else:
        return
    raise NerdistError(
        f"{file}:{suspects[0].line}: {len(suspects):,} of {len(ranges):,} entities {symptom}, so the end offsets look "
        "inclusive. In this layout they are exclusive: add 1 to each."
    )


def _lacks_last_letter(item: _Range) -> bool:
    if item.has_text or not isinstance(item.content, str) or not 0 < item.end < len(item.content):
        return False
    return _WORD_END.match(item.content, item.end - 1) is not None


def _check_inclusive_ends(ranges: Sequence[_Range], file: str) -> list[LineWarning]:
    single_token_count = sum(item.start == item.end for item in ranges)
    past_end_ranges = [item for item in ranges if item.start < item.end == len(item.content)]
    if not ranges or single_token_count >= max(_MIN_SINGLE_TOKEN_FRACTION * len(ranges), len(past_end_ranges)):
        return []
    has_word_tokens = any(len(token) > 1 for item in ranges for token in item.content[item.start : item.end])
    if len(past_end_ranges) > single_token_count:
        line = past_end_ranges[0].line
        symptom = f"{len(past_end_ranges):,} of {len(ranges):,} entities end after the last token"
    elif has_word_tokens and len(ranges) > _MAX_UNCONFIRMED_COUNT:
        line = ranges[0].line
        symptom = f"{single_token_count:,} of {len(ranges):,} entities have an end that equals their start"
    else:
        return [LineWarning(ReadWarning.UNCONFIRMED_END, ranges[0].line)]
    raise NerdistError(
        f'{file}:{line}: {symptom}, so the end offsets look exclusive. In "ner" they are inclusive. Give each sentence '
        'as "tokens" and "entities", whose ends are exclusive.'
    )
