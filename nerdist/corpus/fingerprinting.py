"""Identifying a corpus by its content, independent of its file format."""

import json
from collections.abc import Iterable

from nerdist.corpus.documents import Document, Sentence, get_sentences
from nerdist.hashing import compute_digest


def compute_fingerprint(documents: Iterable[Document]) -> str:
    """Returns 16 hex digits that depend only on the sentences' tokens and entities."""
    return compute_digest(map(_serialize_sentence, get_sentences(documents)), length=16)


def _serialize_sentence(sentence: Sentence) -> bytes:
    entities = sorted((span.start, span.end, span.label) for span in sentence.entities)
    return json.dumps([sentence.tokens, entities]).encode()
