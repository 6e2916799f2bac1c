"""Documents, sentences and spans: the one representation of entities."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, NamedTuple

from nerdist.corpus.messages import LineWarning, ReadWarning

MAX_SENTENCE_TOKENS = 100_000


class Span(NamedTuple):
    """An entity over tokens `start` to `end`, end exclusive. Predicted spans have a score."""

    start: int
    end: int
    label: str
    score: float | None = None

    def shift(self, offset: int) -> Span:
        return Span(self.start + offset, self.end + offset, self.label, self.score)


@dataclass(frozen=True, slots=True)
class Sentence:
    """A token sequence with its entities.

    It may also be a passage of raw text, such as a record or a file, which is split into sentences for prediction.
    """

    tokens: list[str]
    entities: list[Span] = field(default_factory=list)
    # The source location, for error messages.
    file: str = field(default="", compare=False)
    line: int = field(default=0, compare=False)
    # Set if the tokens come from raw text: the text, and each token's character range in it.
    text: str | None = None
    offsets: list[tuple[int, int]] | None = None
    # The keys of a JSONL record other than `tokens` and `entities`, which writers preserve.
    extra: dict[str, Any] = field(default_factory=dict)
    warnings: tuple[ReadWarning | LineWarning, ...] = field(default=(), compare=False)
    # The line of each token, if the file has a token on each line.
    token_lines: Sequence[int] = field(default=(), compare=False, repr=False)

    def with_text(self) -> Sentence:
        """Returns the sentence with `text` set. Without raw text, that is the tokens joined by spaces."""
        if self.text is not None:
            return self
        starts = accumulate((len(token) + 1 for token in self.tokens), initial=0)
        offsets = [(start, start + len(token)) for start, token in zip(starts, self.tokens)]
        return replace(self, text=" ".join(self.tokens), offsets=offsets)

    def get_output_spans(self) -> list[Span]:
        """Returns the entities with output offsets: characters for raw text, otherwise tokens."""
        output_spans = []
        for span in self.entities:
            start, end, _ = self.locate_span(span)
            output_spans.append(Span(start, end, span.label, span.score))
        return output_spans

    def locate_span(self, span: Span) -> tuple[int, int, str]:
        """Returns the start, end and text of `span`. Offsets count characters for raw text, otherwise tokens."""
        if self.text is None or self.offsets is None:
            return span.start, span.end, " ".join(self.tokens[span.start : span.end])
        start = self.offsets[span.start][0]
        end = self.offsets[span.end - 1][1]
        return start, end, self.text[start:end]


@dataclass(frozen=True, slots=True)
class Document:
    """The unit of prediction and of splitting. If a file marks no documents, each sentence is one, with no id."""

    sentences: list[Sentence]
    id: str | None = None


Passages = Sequence[Document | Sentence]  # a bare sentence counts as a document


def get_sentences(documents: Iterable[Document]) -> list[Sentence]:
    return [sentence for document in documents for sentence in document.sentences]


def count_tokens(document: Document) -> int:
    return sum(len(sentence.tokens) for sentence in document.sentences)


def flatten_documents(passages: Passages) -> tuple[list[Sentence], list[int]]:
    """Returns all sentences, and the index in `passages` of each one's document."""
    sentences: list[Sentence] = []
    document_ids: list[int] = []
    for document_id, passage in enumerate(passages):
        document_sentences = passage.sentences if isinstance(passage, Document) else (passage,)
        sentences += document_sentences
        document_ids += [document_id] * len(document_sentences)
    return sentences, document_ids


def reindex_spans(spans: Iterable[Span], is_kept: Iterable[bool]) -> list[Span]:
    """Returns `spans` over only the tokens for which `is_kept` is true. A span may become empty."""
    indices = [0, *accumulate(is_kept)]
    return sort_unique_spans(Span(indices[span.start], indices[span.end], span.label) for span in spans)


def sort_unique_spans(spans: Iterable[Span]) -> list[Span]:
    """Returns `spans` without duplicates, in reading order: left to right, and a span before those inside it."""
    spans_by_key = {(span.start, -span.end, span.label): span for span in spans}
    return [spans_by_key[key] for key in sorted(spans_by_key)]
