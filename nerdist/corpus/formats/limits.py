"""The limits on input. Each is checked before the work whose time or memory it bounds."""

import re
from collections.abc import Iterable
from itertools import accumulate

from nerdist.corpus.documents import Sentence
from nerdist.errors import NerdistError

MAX_RECORD_LENGTH = 20_000_000  # characters; bytes in Parquet
MAX_IN_MEMORY_BYTES = 1_000_000_000  # of a file that is loaded whole, after decompression
MAX_JSON_DEPTH = 40  # Parquet readers accept 100 schema levels, and a list takes two
MAX_ENTITY_DEPTH = 256

_NON_BRACKETS = re.compile(r'(?:"(?:[^"\\]++|\\.)*+"?|[^\[\]{}"]++)++')
_DEPTH_CHANGES = {"[": 1, "{": 1, "]": -1, "}": -1}
JSON_DEPTH_MESSAGE = f"lists and objects are nested deeper than the limit of {MAX_JSON_DEPTH} levels."


def create_record_length_error(file: str, line: int, remedy: str = "Split it into shorter records.") -> NerdistError:
    return NerdistError(
        f"{file}:{line}: this record is longer than the limit of {MAX_RECORD_LENGTH:,} characters. {remedy}"
    )


def exceeds_json_depth(text: str) -> bool:
    """Whether JSON text, valid or not, is nested deeper than MAX_JSON_DEPTH."""
    if text.count("[") + text.count("{") <= MAX_JSON_DEPTH:
        return False
    brackets = _NON_BRACKETS.sub("", text)
    depths = accumulate(map(_DEPTH_CHANGES.__getitem__, brackets))
    return max(depths, default=0) > MAX_JSON_DEPTH


def check_entity_depth(sentences: Iterable[Sentence]) -> None:
    """Raises if more than MAX_ENTITY_DEPTH entities cover one token."""
    for sentence in sentences:
        if len(sentence.entities) <= MAX_ENTITY_DEPTH:
            continue
        boundaries = [(span.start, 1) for span in sentence.entities]
        boundaries += [(span.end, -1) for span in sentence.entities]
        depth = max(accumulate(change for _, change in sorted(boundaries)))
        if depth > MAX_ENTITY_DEPTH:
            raise NerdistError(
                f"{sentence.file}:{sentence.line}: {depth:,} entities cover one token, and the limit on nesting is "
                f"{MAX_ENTITY_DEPTH}."
            )
