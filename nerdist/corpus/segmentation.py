"""Splitting tokenized raw text into sentences. An ambiguous boundary is not split, as it may lie inside an entity."""

from bisect import bisect_right
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

from nerdist.corpus.documents import Document, Sentence, Span
from nerdist.corpus.markup import BLOCK_TAG_PATTERN

_UNSPACED_TERMINATORS = "。！？"  # noqa: RUF001
_UNSPACED_CLOSING_MARKS = "”’」』）》"  # noqa: RUF001
_TERMINATORS = f".!?…؟।{_UNSPACED_TERMINATORS}"
_CLOSING_MARKS = f"\"')]»{_UNSPACED_CLOSING_MARKS}"
_NON_INITIAL_CHARACTERS = f",;:)]」{_TERMINATORS}"
_MIN_WRAPPED_LINE_LENGTH = 50  # characters: the line break after a line this long may come from word wrapping
_MAX_TITLE_LENGTH = 3  # letters, as in J. and Mrs.
_MAX_SENTENCE_LENGTH = 1000  # tokens


def find_sentence_starts(passage: Sentence, abbreviations: Container[str] = ()) -> list[int]:
    """Returns the index of each sentence's first token. A passage without raw text is one sentence."""
    text = passage.text
    tokens = passage.tokens
    offsets = passage.offsets
    starts = [0]
    if text is None or offsets is None:
        return starts
    entity_interior = get_interior_positions(passage.entities)
    follows_terminator = False  # possibly with closing marks in between
    needs_space = True  # whether the last terminator ends a sentence only before white space
    line_start = 0
    for index, (previous_token, token) in enumerate(pairwise(tokens), 1):
        if previous_token[0] in _TERMINATORS and previous_token[-1] in _TERMINATORS:
            word = tokens[index - 2] if index > 1 and previous_token == "." else ""
            follows_terminator = not _is_abbreviation(word, abbreviations)
            needs_space = previous_token[-1] not in _UNSPACED_TERMINATORS
        elif follows_terminator:
            follows_terminator = previous_token in _CLOSING_MARKS

        gap_start = offsets[index - 1][1]
        gap_end = offsets[index][0]
        may_split = follows_terminator and (
            gap_start < gap_end or not (needs_space or token[0] in _UNSPACED_CLOSING_MARKS)
        )
        must_split = index - starts[-1] >= _MAX_SENTENCE_LENGTH
        if gap_end - gap_start > 1 and BLOCK_TAG_PATTERN.search(text, gap_start, gap_end):
            must_split = True
        line_break_count = text.count("\n", gap_start, gap_end)
        if line_break_count:
            is_short_line = gap_start - line_start < _MIN_WRAPPED_LINE_LENGTH
            is_continued = previous_token.islower() or previous_token == ","
            may_split |= is_short_line and not is_continued
            must_split |= line_break_count > 1
            line_start = gap_end

        if (must_split or (may_split and _can_start_sentence(token))) and index not in entity_interior:
            starts.append(index)
            follows_terminator = False
    return starts


def _is_abbreviation(word: str, abbreviations: Container[str]) -> bool:
    return word.lower() in abbreviations or (len(word) <= _MAX_TITLE_LENGTH and word.istitle())


def _can_start_sentence(token: str) -> bool:
    return not token[0].islower() and token[0] not in _NON_INITIAL_CHARACTERS


def get_interior_positions(spans: Iterable[Span]) -> set[int]:
    """Returns the positions at which a boundary would split one of `spans`."""
    positions: set[int] = set()
    for span in spans:
        positions.update(range(span.start + 1, span.end))
    return positions


def partition_spans(spans: Iterable[Span], segment_starts: Sequence[int]) -> list[list[Span]]:
    """Returns the spans of each segment, relative to its start. `segment_starts` is sorted and begins with 0."""
    spans_by_segment: list[list[Span]] = [[] for _ in segment_starts]
    for span in spans:
        segment_index = bisect_right(segment_starts, span.start) - 1
        spans_by_segment[segment_index].append(span.shift(-segment_starts[segment_index]))
    return spans_by_segment


def split_sentences(passage: Sentence) -> list[Sentence]:
    """Returns the sentences of `passage`, each with its slice of the text. The first has the passage's warnings."""
    starts = find_sentence_starts(passage)
    if len(starts) == 1 or passage.text is None or passage.offsets is None:
        return [passage]
    token_ranges = pairwise([*starts, len(passage.tokens)])
    sentences = []
    for (token_start, token_end), entities in zip(token_ranges, partition_spans(passage.entities, starts)):
        offsets = passage.offsets[token_start:token_end]
        text_start = offsets[0][0]
        text_end = offsets[-1][1]
        sentence = replace(
            passage,
            tokens=passage.tokens[token_start:token_end],
            entities=entities,
            text=passage.text[text_start:text_end],
            offsets=[(start - text_start, end - text_start) for start, end in offsets],
            warnings=passage.warnings if token_start == 0 else (),
        )
        sentences.append(sentence)
    return sentences


def segment_documents(documents: Iterable[Document]) -> list[Document]:
    """Returns `documents` with each passage of raw text split into sentences."""
    return [_segment_document(document) for document in documents]


def _segment_document(document: Document) -> Document:
    if all(passage.text is None for passage in document.sentences):
        return document
    sentences = []
    for passage in document.sentences:
        sentences += split_sentences(passage)
    return Document(sentences, document.id)
