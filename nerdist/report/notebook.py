"""Drawing entities in a notebook's output cell."""

from collections.abc import Iterator, Sequence

from nerdist.corpus import Document, Span
from nerdist.report.pages import render_template
from nerdist.report.span_layout import build_segments, split_passage

_MAX_SENTENCE_COUNT = 20
_MAX_SENTENCE_LENGTH = 2000  # characters


def render_notebook_output(documents: Sequence[Document]) -> str:
    """Returns an HTML fragment with the first sentences of `documents`. Its styles apply only inside it."""
    sentences = _iter_sentences(documents)
    layouts = []
    for _, (text, spans) in zip(range(_MAX_SENTENCE_COUNT), sentences):
        if len(text) > _MAX_SENTENCE_LENGTH:
            text = text[:_MAX_SENTENCE_LENGTH] + "…"
        layouts.append(build_segments(text, spans))
    is_truncated = next(sentences, None) is not None
    return "".join(render_template("notebook", layouts=layouts, is_truncated=is_truncated))


def _iter_sentences(documents: Sequence[Document]) -> Iterator[tuple[str, list[Span]]]:
    """Yields each sentence's text, and its spans with character offsets."""
    for document in documents:
        for passage in document.sentences:
            for text, (spans,) in split_passage(passage, passage.get_output_spans()):
                yield text, spans
