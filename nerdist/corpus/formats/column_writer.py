"""The writer of the column format: one token per line, with one tag column per nesting level, outermost first."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise

from nerdist.corpus.documents import Document, Sentence, Span, get_sentences, sort_unique_spans
from nerdist.corpus.formats import column_types
from nerdist.corpus.formats.columns import ALL_ENTITIES_HEADER
from nerdist.corpus.formats.row_parsing import DOCSTART, DOCSTART_PATTERN
from nerdist.corpus.layering import assign_layers
from nerdist.corpus.messages import quote_value
from nerdist.corpus.schemes import TAG_SCHEMES, encode_spans, is_prefixed_tag
from nerdist.corpus.segmentation import segment_documents
from nerdist.errors import NerdistError

_UNWRITABLE_TOKEN = re.compile(r"[\t\n\r\0]|\A[ \ufeff]| \Z|\A\Z")


def serialize_documents(documents: Iterable[Document], *, scheme: str) -> Iterator[str]:
    documents = segment_documents(documents)
    sentences = get_sentences(documents)
    max_depth = max((len(_get_entity_layers(sentence)) for sentence in sentences), default=0)
    tag_column_count = max(max_depth, 1)
    if _needs_header(sentences, tag_column_count):
        yield ALL_ENTITIES_HEADER
    has_documents = any(document.id is not None or len(document.sentences) > 1 for document in documents)
    for document in documents:
        if has_documents:
            yield DOCSTART + "\tO" * tag_column_count + "\n\n"
        for sentence in document.sentences:
            yield _serialize_sentence(sentence, tag_column_count, scheme)


def _needs_header(sentences: Sequence[Sentence], tag_column_count: int) -> bool:
    """Whether the reader would detect an entity column as chunks, or the token column as tags."""
    spans = chain.from_iterable(sentence.entities for sentence in sentences)
    if tag_column_count > 1 and any(span.label in column_types.CHUNK_LABELS for span in spans):
        return True
    return column_types.has_only_tags(chain.from_iterable(sentence.tokens for sentence in sentences))


def _get_entity_layers(sentence: Sentence) -> list[list[Span]]:
    """Returns the entities in the fewest layers without overlaps, outermost first."""
    return assign_layers(sort_unique_spans(sentence.entities), first_fit=True)


def _serialize_sentence(sentence: Sentence, tag_column_count: int, scheme: str) -> str:
    _check_writable(sentence)
    layers = _get_entity_layers(sentence)
    if scheme == "io":
        _check_no_adjacent_entities(sentence, layers)
    layers += [[]] * (tag_column_count - len(layers))
    tag_columns = [encode_spans(layer, len(sentence.tokens), TAG_SCHEMES[scheme]) for layer in layers]
    lines = map("\t".join, zip(sentence.tokens, *tag_columns))
    return "\n".join(lines) + "\n\n"


def _check_writable(sentence: Sentence) -> None:
    """Raises if the sentence's tokens or labels would not read back unchanged."""
    if not sentence.tokens:
        raise _create_unwritable_error(sentence, "an empty sentence")
    for token in sentence.tokens:
        if DOCSTART_PATTERN.fullmatch(token) or _UNWRITABLE_TOKEN.search(token):
            raise _create_unwritable_error(sentence, f"the token {quote_value(token)}")
    for span in sentence.entities:
        if not is_prefixed_tag(f"B-{span.label}"):
            raise _create_unwritable_error(sentence, f"the label {quote_value(span.label)}")


def _check_no_adjacent_entities(sentence: Sentence, layers: Iterable[Sequence[Span]]) -> None:
    """Raises for adjacent entities with one label, which the IO scheme would merge."""
    for layer in layers:
        for left, right in pairwise(layer):
            if left.end == right.start and left.label == right.label:
                description = f"two adjacent {left.label} entities as IO"
                raise _create_unwritable_error(sentence, description, "Use --scheme iob2.")


def _create_unwritable_error(
    sentence: Sentence, description: str, remedy: str = "Write a .jsonl file instead."
) -> NerdistError:
    location = f"{sentence.file}:{sentence.line}: " if sentence.file else ""
    return NerdistError(f"{location}a column file cannot hold {description}. {remedy}")
