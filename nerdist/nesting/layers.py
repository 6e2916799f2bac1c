"""The entities of a sentence in layers, innermost first, as the layered tagger predicts them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from nerdist.corpus.documents import Span
from nerdist.corpus.layering import assign_layers

MAX_LAYERS = 8


def compute_mean_lengths(spans: Iterable[Span]) -> dict[str, float]:
    """Returns the mean span length of each label, in tokens."""
    token_counts = Counter[str]()
    span_counts = Counter[str]()
    for span in spans:
        token_counts[span.label] += span.end - span.start
        span_counts[span.label] += 1
    return {label: token_counts[label] / span_count for label, span_count in span_counts.items()}


def split_into_layers(spans: Sequence[Span], mean_lengths: Mapping[str, float]) -> list[list[Span]]:
    """Returns at most MAX_LAYERS layers, with each span one layer above the highest span that it contains.

    A span that crosses a shorter one is omitted. Of two labels on the same tokens, the one with the smaller entry in
    `mean_lengths` is the inner.
    """

    def get_nesting_key(span: Span) -> tuple[int, float, int, str]:
        return span.end - span.start, mean_lengths.get(span.label, 0), span.start, span.label

    return assign_layers(sorted(spans, key=get_nesting_key), drop_crossing=True, max_layer_count=MAX_LAYERS)
