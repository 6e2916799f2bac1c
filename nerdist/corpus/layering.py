"""Partitioning overlapping spans into layers, each of which has no overlaps."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable, Sequence

from nerdist.corpus.documents import Span


class _Layer:
    """Disjoint spans in insertion order, with their starts and ends sorted for overlap queries."""

    __slots__ = ("_ends", "_starts", "spans")

    def __init__(self) -> None:
        self.spans: list[Span] = []
        self._starts: list[int] = []
        self._ends: list[int] = []

    def add_span(self, span: Span) -> None:
        self.spans.append(span)
        insort(self._starts, span.start)
        insort(self._ends, span.end)

    def has_overlap(self, span: Span) -> bool:
        return bisect_right(self._ends, span.start) < bisect_left(self._starts, span.end)


def assign_layers(
    spans: Iterable[Span], *, first_fit: bool = False, drop_crossing: bool = False, max_layer_count: int | None = None
) -> list[list[Span]]:
    """Returns `spans` in layers without overlaps. Spans are assigned in the order given, which each layer keeps.

    By default, a span is assigned one layer above the highest that it overlaps, so shortest-first input puts the
    innermost spans in layer 0. With `first_fit`, it is assigned to the lowest layer that it does not overlap, so input
    in reading order gives the fewest layers.

    `drop_crossing` omits a span that starts or ends strictly inside an assigned one. A span that would exceed
    `max_layer_count` is omitted too.
    """
    find_layer_index = _find_first_fit if first_fit else _find_above_overlaps
    layers: list[_Layer] = []
    interior_positions: set[int] = set()
    for span in spans:
        if span.start in interior_positions or span.end in interior_positions:
            continue
        layer_index = find_layer_index(layers, span)
        if layer_index == max_layer_count:
            continue
        if layer_index == len(layers):
            layers.append(_Layer())
        layers[layer_index].add_span(span)
        if drop_crossing:
            interior_positions.update(range(span.start + 1, span.end))
    return [layer.spans for layer in layers]


def _find_first_fit(layers: Sequence[_Layer], span: Span) -> int:
    for index, layer in enumerate(layers):
        if not layer.has_overlap(span):
            return index
    return len(layers)


def _find_above_overlaps(layers: Sequence[_Layer], span: Span) -> int:
    index = len(layers)
    while index and not layers[index - 1].has_overlap(span):
        index -= 1
    return index
