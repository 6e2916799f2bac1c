"""Laying out text with a bar under each entity, nested or crossing."""

import re
from bisect import bisect_right
from collections.abc import Container, Iterator, Sequence
from itertools import chain, pairwise
from operator import attrgetter
from typing import NamedTuple

from nerdist.corpus.documents import Sentence, Span, sort_unique_spans
from nerdist.corpus.layering import assign_layers
from nerdist.corpus.segmentation import find_sentence_starts, get_interior_positions, partition_spans
from nerdist.scoring.matching import SpanKey

_WORD_START_PATTERN = re.compile(r"(?<=\s)\S")
_get_start = attrgetter("start")


class Bar(NamedTuple):
    """The part of an entity's underline that lies under one segment."""

    span: Span
    is_start: bool
    is_end: bool
    is_error: bool


class TextSegment(NamedTuple):
    """A slice of text inside which no entity starts or ends."""

    text: str
    bars: list[Bar | None]  # one for each layer, innermost first; None where a layer has no entity


def split_passage(passage: Sentence, *span_lists: Sequence[Span]) -> Iterator[tuple[str, list[list[Span]]]]:
    """Yields the text of each sentence of `passage`, with its spans from each of `span_lists`.

    `span_lists` have output offsets. The yielded spans count characters of the sentence. No span is split.
    """
    text = passage.with_text().text or ""
    character_span_lists = [convert_to_character_spans(passage, spans) for spans in span_lists]
    interior_positions = get_interior_positions(chain.from_iterable(character_span_lists))
    token_offsets = passage.offsets or []
    starts = [0]
    for token_index in find_sentence_starts(passage)[1:]:
        start, _ = token_offsets[token_index]
        if start not in interior_positions:
            starts.append(start)
    partitions = [partition_spans(spans, starts) for spans in character_span_lists]
    for index, (start, end) in enumerate(pairwise([*starts, len(text)])):
        yield text[start:end], [partition[index] for partition in partitions]


def convert_to_character_spans(passage: Sentence, spans: Sequence[Span]) -> list[Span]:
    """Returns `spans` with character offsets. For raw text, output offsets already count characters."""
    offsets = passage.with_text().offsets if passage.text is None else None
    if not offsets:
        return list(spans)
    return [span._replace(start=offsets[span.start][0], end=offsets[span.end - 1][1]) for span in spans]


def build_segments(text: str, spans: Sequence[Span], error_keys: Container[SpanKey] = ()) -> list[TextSegment]:
    """Returns `text` split at each span boundary, and before each word so that lines can wrap."""
    boundaries = {0, len(text)}
    boundaries.update(match.start() for match in _WORD_START_PATTERN.finditer(text))
    for span in spans:
        boundaries.update((min(span.start, len(text)), min(span.end, len(text))))

    # Each span is drawn below the shorter ones that it overlaps.
    visible_spans = [span for span in sort_unique_spans(spans) if span.start < min(span.end, len(text))]
    visible_spans.sort(key=lambda span: (span.end - span.start, -len(span.label)))
    layers = [sorted(layer, key=_get_start) for layer in assign_layers(visible_spans)]

    segments = []
    for start, end in pairwise(sorted(boundaries)):
        bars = [_find_bar(layer, start, end, error_keys) for layer in layers]
        while bars and bars[-1] is None:
            bars.pop()
        segments.append(TextSegment(text[start:end], bars))
    return segments


def _find_bar(layer: Sequence[Span], start: int, end: int, error_keys: Container[SpanKey]) -> Bar | None:
    """Returns the bar of the segment from `start` to `end` in `layer`, which is sorted by start."""
    span = layer[bisect_right(layer, start, key=_get_start) - 1]
    if not span.start <= start < span.end:
        return None
    is_error = (span.start, span.end, span.label) in error_keys
    return Bar(span, is_start=span.start == start, is_end=span.end == end, is_error=is_error)
