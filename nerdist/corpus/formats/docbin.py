"""spaCy's DocBin. Entities are `doc.spans["sc"]`, as for spancat, and `doc.ents`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, pairwise
from typing import Any

from nerdist.corpus.documents import Document, Sentence, Span, reindex_spans
from nerdist.corpus.formats.input_file import InputFile
from nerdist.corpus.formats.records import group_by_document_id
from nerdist.corpus.messages import LineWarning, ReadWarning, attach_warnings, quote_value
from nerdist.errors import NerdistError
from nerdist.runtime import configure_openmp

_SPANS_KEY = "sc"
_DOCUMENT_ID_KEY = "nerdist_doc"
# The usual keys of negative examples (the `incorrect_spans_key` of spaCy's NER) and of coreference clusters.
_NON_ENTITY_KEY = re.compile(r"incorrect|negative|reject|(?<![a-z])neg(?![a-z])|coref|cluster", re.IGNORECASE)
_MISSING_IOB = 0


def read_documents(source: InputFile) -> list[Document]:
    """Reads each spaCy doc as a sentence, whose line is the doc's number."""
    docs = _load_docs(source)
    file = source.name
    span_keys = _select_span_keys(docs, file) if source.labelled else set()
    sentences = []
    document_ids = []
    warnings = []
    for doc_number, doc in enumerate(docs, 1):
        spans = []
        if source.labelled:
            if span_keys.isdisjoint(doc.spans) and _has_missing_annotation(doc):
                warnings.append(LineWarning(ReadWarning.MISSING_ANNOTATION, doc_number))
                continue
            spans += doc.ents
            for key, group in doc.spans.items():
                if key in span_keys:
                    spans += group
                else:
                    warnings.append(LineWarning(ReadWarning.IGNORED_SPAN_GROUP, doc_number))
        sentences.append(_convert_doc(doc, spans, file, doc_number))
        document_ids.append(doc.user_data.get(_DOCUMENT_ID_KEY))
    if docs and not sentences:
        raise NerdistError(
            f"{file}:1: every doc has tokens whose entity annotation is missing, and nerdist needs complete "
            'annotation. If those tokens are outside entities, call doc.set_ents(doc.ents, default="outside").'
        )
    attach_warnings(sentences, warnings)
    return group_by_document_id(zip(document_ids, sentences))


def _load_docs(source: InputFile) -> list[Any]:
    configure_openmp()  # spaCy imports torch
    from spacy.tokens import DocBin
    from spacy.vocab import Vocab

    with source.open_binary() as file:
        content = file.read()
    try:
        return list(DocBin(store_user_data=True).from_bytes(content).get_docs(Vocab()))
    except Exception:  # spaCy does not validate the message, so an ill-typed field raises any type
        raise NerdistError(f"{source.path}: this is not a spaCy DocBin.") from None


def _select_span_keys(docs: Sequence[Any], file: str) -> set[str]:
    """Returns the keys of the span groups that hold entities: "sc", or else those that do not contradict `doc.ents`."""
    if any(_SPANS_KEY in doc.spans for doc in docs):
        return {_SPANS_KEY}
    span_keys = set()
    for doc in docs:
        for key, group in doc.spans.items():
            if any(span.label for span in group) and not _NON_ENTITY_KEY.search(str(key)):
                span_keys.add(key)
    _check_groups_match_ents(docs, span_keys, file)
    return span_keys


def _check_groups_match_ents(docs: Sequence[Any], span_keys: set[str], file: str) -> None:
    """Raises unless the spans of the groups are a subset or a superset of `doc.ents`."""
    ents: set[tuple[int, ...]] = set()  # (doc number, start, end, label ID)
    grouped_spans: set[tuple[int, ...]] = set()
    for doc_number, doc in enumerate(docs, 1):
        ents.update((doc_number, span.start, span.end, span.label) for span in doc.ents)
        for key in span_keys.intersection(doc.spans):
            grouped_spans.update((doc_number, span.start, span.end, span.label) for span in doc.spans[key])
    if ents <= grouped_spans or grouped_spans <= ents:
        return
    doc_number = min(grouped_spans - ents)[0]
    quoted_keys = quote_value(sorted(map(str, span_keys)))[1:-1]
    raise NerdistError(
        f"{file}:{doc_number}: the span groups {quoted_keys} differ from doc.ents, so they may hold entities or "
        f'negative examples. Move entities to doc.spans["{_SPANS_KEY}"], or delete the groups.'
    )


def _has_missing_annotation(doc: Any) -> bool:
    return any(token.ent_iob == _MISSING_IOB and not token.text.isspace() for token in doc)


def _convert_doc(doc: Any, spacy_spans: Iterable[Any], file: str, doc_number: int) -> Sentence:
    """Converts a doc to a sentence. If the doc's spacing is known, its white space tokens remain only in the text."""
    is_kept = [doc.has_unknown_spaces or not token.text.isspace() for token in doc]
    spacy_tokens = list(compress(doc, is_kept))
    spans = reindex_spans((Span(span.start, span.end, span.label_) for span in spacy_spans), is_kept)
    if any(span.start == span.end or not span.label for span in spans):
        raise NerdistError(f"{file}:{doc_number}: a span is empty or has no label, in {quote_value(doc.text)}.")
    tokens = [token.text for token in spacy_tokens]
    if doc.has_unknown_spaces:
        return Sentence(tokens, spans, file, doc_number)
    offsets = [(token.idx, token.idx + len(token)) for token in spacy_tokens]
    return Sentence(tokens, spans, file, doc_number, text=doc.text, offsets=offsets)


def serialize_documents(documents: Iterable[Document]) -> Iterator[bytes]:
    configure_openmp()  # spaCy imports torch
    from spacy.tokens import DocBin
    from spacy.vocab import Vocab

    doc_bin = DocBin(store_user_data=True)
    vocab = Vocab()
    for document in documents:
        for sentence in document.sentences:
            if "" in sentence.tokens:
                raise NerdistError(
                    f"{sentence.file}:{sentence.line}: a DocBin cannot hold an empty token. Write JSONL."
                )
            doc = _create_doc(sentence, vocab)
            if document.id is not None:
                doc.user_data[_DOCUMENT_ID_KEY] = document.id
            doc_bin.add(doc)
    yield doc_bin.to_bytes()


def _create_doc(sentence: Sentence, vocab: Any) -> Any:
    """Converts a sentence to a doc. `doc.ents` cannot overlap, so it gets only the longest entities."""
    from spacy.tokens import Doc
    from spacy.tokens import Span as SpacySpan
    from spacy.util import filter_spans

    if sentence.text is None:
        doc = Doc(vocab, sentence.tokens)
        spans: list[Any] = [SpacySpan(doc, span.start, span.end, span.label) for span in sentence.entities]
    else:
        words, spaces = _split_words_and_spaces(sentence.text, sentence.offsets or ())
        doc = Doc(vocab, words, spaces)
        spans = [doc.char_span(span.start, span.end, span.label) for span in sentence.get_output_spans()]
    doc.spans[_SPANS_KEY] = spans
    doc.ents = filter_spans(spans)
    return doc


def _split_words_and_spaces(text: str, offsets: Sequence[tuple[int, int]]) -> tuple[list[str], list[bool]]:
    """Returns spaCy's lossless form of `text`. One space after a token is a flag; any other gap is a token."""
    words = []
    spaces = []
    for (start, end), (next_start, _) in pairwise([(0, 0), *offsets, (len(text), 0)]):
        has_space = start < end < next_start and text[end] == " "
        if start < end:
            words.append(text[start:end])
            spaces.append(has_space)
        white_space = text[end + has_space : next_start]
        if white_space:
            words.append(white_space)
            spaces.append(False)
    return words, spaces
