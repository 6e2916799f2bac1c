"""Aligning gold sentences with predicted ones, after checking that they have the same text."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from typing import NamedTuple

from nerdist.corpus import Document, Sentence, Span, get_sentences
from nerdist.corpus.messages import quote_value
from nerdist.errors import NerdistError

_WHITE_SPACE_PATTERN = re.compile(r"\s*")
_EXCERPT_LENGTH = 30  # characters of text in an error message


class AlignedSentence(NamedTuple):
    """A sentence with its gold and predicted spans, whose offsets count characters for raw text, otherwise tokens."""

    sentence: Sentence
    gold: list[Span]
    predicted: list[Span]
    document_id: int


def align_sentences(
    gold_documents: Sequence[Document], predicted_documents: Sequence[Document]
) -> list[AlignedSentence]:
    """Pairs the sentences of both corpora in order. A passage of raw text may match several tokenized sentences."""
    document_ids = {}  # by the identity of a gold sentence
    for document_id, document in enumerate(gold_documents):
        for sentence in document.sentences:
            document_ids[id(sentence)] = document_id
    gold_sentences = iter(get_sentences(gold_documents))
    predicted_sentences = iter(get_sentences(predicted_documents))
    aligned_sentences = []
    for sentence_number, (gold, predicted) in enumerate(zip_longest(gold_sentences, predicted_sentences), start=1):
        if gold is None:
            location = _format_location(predicted, sentence_number)
            raise NerdistError(f"{location}: the gold data ends before this sentence.")
        if predicted is None:
            location = _format_location(gold, sentence_number)
            raise NerdistError(f"{location}: the predictions end before this sentence.")
        document_id = document_ids[id(gold)]
        if gold.text is None and predicted.text is not None:
            gold = _align_tokens_to_text(predicted, chain([gold], gold_sentences), sentence_number)
        elif gold.text is not None and predicted.text is None:
            predicted = _align_tokens_to_text(gold, chain([predicted], predicted_sentences), sentence_number)
        _check_same_text(gold, predicted, sentence_number)
        aligned = AlignedSentence(gold, gold.get_output_spans(), predicted.get_output_spans(), document_id)
        aligned_sentences.append(aligned)
    return aligned_sentences


def _align_tokens_to_text(passage: Sentence, sentences: Iterator[Sentence], sentence_number: int) -> Sentence:
    """Consumes the tokenized `sentences` that cover the text of `passage`, and returns them joined, with offsets."""
    text = passage.text or ""
    first_sentence = None
    tokens: list[str] = []
    entities: list[Span] = []
    offsets: list[tuple[int, int]] = []
    end = 0
    for sentence in sentences:
        first_sentence = first_sentence or sentence
        entities += [span.shift(len(tokens)) for span in sentence.entities]
        for token in sentence.tokens:
            start = _skip_white_space(text, end)
            stripped_token = token.strip()
            if not text.startswith(stripped_token, start):
                excerpt = text[start : start + _EXCERPT_LENGTH]
                raise NerdistError(
                    f"{_format_location(sentence, sentence_number)}: the token {quote_value(token)} does not match the "
                    f"text at {_format_location(passage, sentence_number)}, which continues with "
                    f"{quote_value(excerpt)}. Both files must have the same text."
                )
            end = start + len(stripped_token)
            tokens.append(token)
            offsets.append((start, end))
        if _skip_white_space(text, end) == len(text):
            return replace(first_sentence, tokens=tokens, entities=entities, text=text, offsets=offsets)
    raise NerdistError(f"{_format_location(passage, sentence_number)}: the other file ends before this text does.")


def _skip_white_space(text: str, start: int) -> int:
    """Returns the index after the white space at `start`."""
    match = _WHITE_SPACE_PATTERN.match(text, start)
    return match.end() if match else start


def _check_same_text(gold: Sentence, predicted: Sentence, sentence_number: int) -> None:
    """Raises an error that names the first token or character in which the sentences differ."""
    gold_items = gold.tokens if gold.text is None else gold.text
    predicted_items = predicted.tokens if predicted.text is None else predicted.text
    if gold_items == predicted_items:
        return
    unit = "token" if gold.text is None else "character"
    for position, (expected, actual) in enumerate(zip_longest(gold_items, predicted_items), start=1):
        if expected != actual:
            raise NerdistError(
                f"{_format_location(predicted, sentence_number)}: {unit} {position} of the sentence that starts here "
                f"is {_describe_item(actual)}, but in the gold data ({_format_location(gold, sentence_number)}) it is "
                f"{_describe_item(expected)}. Both files must have the same sentences, in the same order."
            )


def _describe_item(item: str | None) -> str:
    return "missing" if item is None else quote_value(item)


def _format_location(sentence: Sentence | None, sentence_number: int) -> str:
    return f"{sentence.file}:{sentence.line}" if sentence and sentence.file else f"sentence {sentence_number}"
