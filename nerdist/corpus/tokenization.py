"""Splitting raw text into tokens with character offsets."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any
from unicodedata import normalize

from nerdist.corpus.character_splitting import CharacterSplitter
from nerdist.corpus.documents import Sentence, Span, sort_unique_spans
from nerdist.corpus.markup import decode_references, find_markup, has_markup
from nerdist.corpus.messages import ReadWarning
from nerdist.corpus.tokenizer_rules import TokenizerRules
from nerdist.errors import NerdistError
from nerdist.runtime import configure_openmp

# A substring is text between white space. spaCy's rules take quadratic time on one, so one this long is not split.
_MAX_SUBSTRING_LENGTH = 500
_MAX_CACHE_SIZE = 100_000  # substrings
_SUBSTRING_PATTERN = re.compile(r"\S+")

Offsets = list[tuple[int, int]]  # the character range of each token


class SurrogateError(NerdistError):
    """A string is not valid Unicode. JSON can encode half of a surrogate pair, as in a truncated emoji."""


def check_surrogates(text: str) -> None:
    """Raises SurrogateError if `text` cannot be encoded."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise SurrogateError(
            f"{text[error.start]!r} is an unpaired surrogate, half of a character. Correct or remove it."
        ) from None


class Tokenizer:
    """spaCy's tokenizer for `language`, adjusted by the `rules` learned from a corpus.

    White space is not a token. Nor is markup, unless the corpus has it as a token or an entity's edge lies in it.
    """

    def __init__(self, language: str = "xx", rules: TokenizerRules | None = None) -> None:
        self.language = language
        self.rules = rules or TokenizerRules()
        self._split_offset_cache: dict[str, list[int]] = {}
        self._character_splitter = CharacterSplitter(self.rules.split_classes, self.rules.unspaced_words)

    def __call__(self, text: str, entities: Sequence[Span] = ()) -> Sentence:
        """Tokenizes `text`. `entities` have character offsets, and a token is split where one starts or ends in it."""
        check_surrogates(text)
        if not has_markup(text):
            return align_entities(text, self._compute_offsets(text), entities)
        offsets, markup_ranges = self._split_around_markup(text)
        passage = align_entities(text, sorted(offsets + _split_entity_markup(text, markup_ranges, entities)), entities)
        if entities:
            misaligned_count = len(find_misaligned_spans(text, offsets, entities))
            passage = replace(passage, warnings=(ReadWarning.MISALIGNED_SPAN,) * misaligned_count)
        if "&" not in text:
            return passage
        return replace(passage, tokens=[self._decode_token(token) for token in passage.tokens])

    def _decode_token(self, token: str) -> str:
        return decode_references(token)[0] if "&" in token and token not in self.rules.whole else token

    def _split_around_markup(self, text: str) -> tuple[Offsets, Offsets]:
        """Returns the token offsets of a text in which markup separates tokens, and the ranges of that markup."""
        ranges = find_markup(text)
        if self._markup_word_pattern:
            ranges += [match.span() for match in self._markup_word_pattern.finditer(text)]
            ranges.sort(key=lambda character_range: (character_range[0], -character_range[1]))
        offsets: Offsets = []
        markup_ranges: Offsets = []
        range_start = 0
        for start, end in ranges:
            if start < range_start:  # inside the previous range
                continue
            offsets += self._split_range(text, range_start, start)
            if text[start:end] in self.rules.whole:
                offsets += _find_substrings(text, start, end)
            else:
                markup_ranges.append((start, end))
            range_start = end
        return offsets + self._split_range(text, range_start, len(text)), markup_ranges

    def _split_range(self, text: str, start: int, end: int) -> Offsets:
        """Returns the token offsets of `text[start:end]`, which is split with its character references decoded."""
        decoded_text, source_offsets = decode_references(text[start:end])
        return [
            (start + source_offsets[token_start], start + source_offsets[token_end])
            for token_start, token_end in self._compute_offsets(decoded_text)
        ]

    @cached_property
    def _markup_word_pattern(self) -> re.Pattern[str] | None:
        """Matches the corpus's tokens that look like markup, such as x[1] or &amp;."""
        words = sorted(filter(has_markup, self.rules.whole), key=len, reverse=True)
        return re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, words))})(?!\w)") if words else None

    def _compute_offsets(self, text: str) -> Offsets:
        # For a language without spaces, spaCy has a segmenter instead of rules, and that needs the whole text.
        if not hasattr(self._spacy_tokenizer, "rules"):
            return self._split_by_segmenter(text)
        if not self._character_splitter.applies_to(text):
            return self._split_by_rules(text)
        offsets: Offsets = []
        for range_start, range_end, is_token in self._character_splitter.split_range(text, 0, len(text)):
            if is_token:
                offsets.append((range_start, range_end))
            else:
                relative_offsets = self._split_by_rules(text[range_start:range_end])
                offsets += [(range_start + start, range_start + end) for start, end in relative_offsets]
        return offsets

    def _split_by_segmenter(self, text: str) -> Offsets:
        """Returns the token offsets from spaCy's segmenter, split further if the corpus is character-level."""
        word_offsets: Offsets = []
        for token in self._spacy_tokenizer(text):
            word_offsets += _find_substrings(text, token.idx, token.idx + len(token))
        if not self.rules.split_classes:
            return word_offsets
        offsets: Offsets = []
        for word_start, word_end in word_offsets:
            ranges = self._character_splitter.split_range(text, word_start, word_end)
            offsets += [(start, end) for start, end, _ in ranges]
        return offsets

    def _split_by_rules(self, text: str) -> Offsets:
        special_cases = self._special_cases
        offsets = []
        substring_end = 0
        for substring in text.split():
            substring_start = text.index(substring, substring_end)
            substring_end = substring_start + len(substring)
            if substring.isalpha() and substring not in special_cases:
                offsets.append((substring_start, substring_end))
                continue
            token_start = substring_start
            for split_offset in self._find_split_offsets(substring):
                token_end = substring_start + split_offset
                offsets.append((token_start, token_end))
                token_start = token_end
            offsets.append((token_start, substring_end))
        return offsets

    def _find_split_offsets(self, substring: str) -> list[int]:
        """Returns the sorted offsets of the token boundaries strictly inside `substring`."""
        if len(substring) >= _MAX_SUBSTRING_LENGTH:
            return []
        composed = normalize("NFC", substring)
        if len(composed) < len(substring):  # spaCy's rules expect NFC
            original_offsets = {len(normalize("NFC", substring[:end])): end for end in range(1, len(substring))}
            composed_offsets = self._find_split_offsets(composed)
            return [original_offsets[offset] for offset in composed_offsets if offset in original_offsets]

        # A word and one punctuation mark is the most common case, and takes a tenth of the time without spaCy.
        word = substring[:-1]
        mark = substring[-1]
        is_punctuated_word = word.isalpha() and (
            mark in ",;:!?" or (mark == "." and len(word) > 2 and word[-2:].islower())
        )
        if is_punctuated_word and word not in self._special_cases and substring not in self._special_cases:
            return [len(word)]

        split_offsets = self._split_offset_cache.get(substring)
        if split_offsets is None:
            if len(self._split_offset_cache) >= _MAX_CACHE_SIZE:
                self._split_offset_cache = {}
                self._spacy_tokenizer = self._create_spacy_tokenizer()  # spaCy's vocabulary never shrinks
            spacy_offsets = {token.idx for token in self._spacy_tokenizer(substring)}
            adjusted_offsets = self.rules.adjust_split_offsets(substring, spacy_offsets)
            split_offsets = sorted(offset for offset in adjusted_offsets if 0 < offset < len(substring))
            self._split_offset_cache[substring] = split_offsets
        return split_offsets

    @cached_property
    def _special_cases(self) -> frozenset[str]:
        return self.rules.whole.union(self._spacy_tokenizer.rules or ())

    @cached_property
    def _spacy_tokenizer(self) -> Any:
        return self._create_spacy_tokenizer()

    def _create_spacy_tokenizer(self) -> Any:
        configure_openmp()  # spaCy imports torch
        import spacy  # takes seconds, and most corpora are already tokenized

        try:
            pipeline: Any = spacy.blank(self.language)
        except (ImportError, AttributeError) as error:
            raise NerdistError(
                f"Cannot tokenise the language '{self.language}'. Pass a spaCy language code such as en, or xx for "
                f"any language. {error}"
            ) from None
        pipeline.vocab.lex_attr_getters = {}  # lexical attributes such as shape take most of the time for a new word
        return pipeline.tokenizer  # unlike the pipeline, it has no limit on the text length


def align_entities(text: str, offsets: Offsets, entities: Sequence[Span]) -> Sentence:
    """Returns the passage of the tokens at `offsets`, split further where one of `entities` starts or ends."""
    boundaries = {span.start for span in entities} | {span.end for span in entities}
    inner_boundaries = {boundary for boundary in boundaries if _is_inside_token(offsets, boundary)}
    misaligned_spans = {
        (span.start, span.end, span.label)
        for span in entities
        if span.start in inner_boundaries or span.end in inner_boundaries
    }
    if inner_boundaries:
        offsets = _split_tokens(offsets, sorted(inner_boundaries))
    spans = sort_unique_spans(
        span._replace(start=_find_next_token(offsets, span.start), end=_find_next_token(offsets, span.end))
        for span in entities
    )
    tokens = [text[start:end] for start, end in offsets]
    warnings = (ReadWarning.MISALIGNED_SPAN,) * len(misaligned_spans)
    return Sentence(tokens, spans, text=text, offsets=offsets, warnings=warnings)


def find_misaligned_spans(text: str, offsets: Offsets, entities: Sequence[Span]) -> set[Span]:
    """Returns the `entities`, which have character offsets, that start or end inside a token or outside all tokens."""
    first_indices = {start for start, _ in offsets}
    last_indices = {end - 1 for _, end in offsets}
    misaligned_spans = set()
    for span in entities:
        first_index, last_index = _find_edge_indices(text, span)
        if first_index not in first_indices or last_index not in last_indices:
            misaligned_spans.add(span)
    return misaligned_spans


def _split_entity_markup(text: str, markup_ranges: Offsets, entities: Sequence[Span]) -> Offsets:
    """Returns the token offsets of those `markup_ranges` in which one of `entities` starts or ends."""
    edge_indices = sorted(index for span in entities for index in _find_edge_indices(text, span))
    offsets: Offsets = []
    for start, end in markup_ranges:
        if bisect_left(edge_indices, start) < bisect_left(edge_indices, end):
            offsets += _find_substrings(text, start, end)
    return offsets


def _find_substrings(text: str, start: int, end: int) -> Offsets:
    return [match.span() for match in _SUBSTRING_PATTERN.finditer(text, start, end)]


def _find_edge_indices(text: str, span: Span) -> tuple[int, int]:
    """Returns the indices of the first and the last character of `span` that are not white space."""
    entity_text = text[span.start : span.end]
    return span.end - len(entity_text.lstrip()), span.start + len(entity_text.rstrip()) - 1


def _find_next_token(offsets: Offsets, character_index: int) -> int:
    """Returns the index of the first token that starts at or after `character_index`."""
    return bisect_left(offsets, (character_index, 0))


def _is_inside_token(offsets: Offsets, character_index: int) -> bool:
    next_index = _find_next_token(offsets, character_index)
    return next_index > 0 and offsets[next_index - 1][1] > character_index


def _split_tokens(offsets: Offsets, boundaries: list[int]) -> Offsets:
    """Returns `offsets` with each token split at the sorted `boundaries` inside it."""
    split_offsets: Offsets = []
    for start, end in offsets:
        inner_boundaries = boundaries[bisect_right(boundaries, start) : bisect_left(boundaries, end)]
        split_offsets += pairwise([start, *inner_boundaries, end])
    return split_offsets
