"""The tokenization and sentence-splitting rules of a corpus, learned so that raw text is split the same way."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise
from typing import Any, Self

from nerdist.corpus.character_splitting import UNSPACED_CLASS, learn_split_classes, learn_unspaced_words
from nerdist.corpus.documents import Sentence
from nerdist.corpus.markup import has_markup

_INFIXES = "-–./,:'’&+"  # noqa: RUF001
_INFIX_PATTERN = re.compile(rf"(?<=[^\W_])[{_INFIXES}](?=[^\W_])")
_PUNCTUATED_WORD_PATTERN = re.compile(rf"\w+(?:[{_INFIXES}]\w+)*\.?")
_CLITIC_PATTERN = re.compile(r"n?['’][a-z]{1,2}")  # noqa: RUF001
_MAX_SAMPLE_SENTENCE_COUNT = 50_000
_MAX_WORD_COUNT = 5_000
_MIN_EVIDENCE_COUNT = 10
# Tokens do not record spaces, so an infix that is a separate token was often a dash, which is no evidence on hyphens.
_JOINED_INFIX_WEIGHT = 4
_ATTACHED_PERIOD_WEIGHT = (
    200  # final periods are split off only if separate ones outnumber attached ones by this factor
)


@dataclass(frozen=True)
class TokenizerRules:
    """Adjustments to spaCy's tokenizer. The field names are stored in a model.

    With the defaults, spaCy's rules apply unchanged, and scripts without spaces are split into characters.
    """

    # For an infix shape such as "a-a" or "0.0", whether the infix stays inside its token.
    joins: Mapping[str, bool] = field(default_factory=dict)
    cuts_stops: bool = False  # whether an abbreviation's final period is a separate token
    whole: frozenset[str] = frozenset()  # special cases: words that are not split, whatever `joins` and `cuts_stops`
    clitics: frozenset[str] = frozenset()  # suffixes such as 's that are separate tokens
    abbreviations: frozenset[str] = frozenset()  # in lower case: a period after one does not end a sentence
    split_classes: frozenset[str] = frozenset()  # character classes with one character per token
    unspaced_words: frozenset[str] | None = None  # set if the corpus segments a script without spaces into words

    @classmethod
    def from_sentences(cls, sentences: Sequence[Sentence]) -> Self:
        """Learns the rules from an evenly spaced sample of `sentences`."""
        sample_stride = len(sentences) // _MAX_SAMPLE_SENTENCE_COUNT + 1
        sample = sentences[::sample_stride]
        token_lists = [sentence.tokens for sentence in sample if sentence.text is None]
        token_counts = Counter(chain.from_iterable(token_lists))
        infix_joins = _learn_infix_joins(token_lists, token_counts)

        repeated_tokens = [token for token, count in token_counts.most_common() if count > 1 and not token.isalnum()]
        punctuated_words = list(filter(_PUNCTUATED_WORD_PATTERN.fullmatch, repeated_tokens))
        period_words = _find_period_words(punctuated_words, token_lists, token_counts)
        attached_period_count = sum(token_counts[word] for word in period_words)
        compounds = [word for word in punctuated_words if _has_split_infix(word, infix_joins)]
        markup_words = list(filter(has_markup, repeated_tokens))
        clitics = frozenset(
            token
            for token in repeated_tokens
            if _CLITIC_PATTERN.fullmatch(token) and token_counts[token] >= _MIN_EVIDENCE_COUNT
        )
        split_classes = learn_split_classes(token_counts)
        return cls(
            joins=infix_joins,
            cuts_stops=_ATTACHED_PERIOD_WEIGHT * attached_period_count < token_counts["."] - _MIN_EVIDENCE_COUNT,
            whole=frozenset(
                period_words[:_MAX_WORD_COUNT] + compounds[:_MAX_WORD_COUNT] + markup_words[:_MAX_WORD_COUNT]
            ),
            clitics=clitics,
            abbreviations=_learn_abbreviations(sample),
            split_classes=split_classes,
            unspaced_words=None if UNSPACED_CLASS in split_classes else learn_unspaced_words(token_counts),
        )

    def with_splitting_from(self, other: TokenizerRules) -> Self:
        """Returns a copy with the character splitting of `other`, if `other` has any."""
        if not other.split_classes and other.unspaced_words is None:
            return self
        words = None if other.unspaced_words is None else other.unspaced_words.union(self.unspaced_words or ())
        return replace(self, split_classes=other.split_classes, unspaced_words=words)

    def adjust_split_offsets(self, substring: str, spacy_offsets: set[int]) -> set[int]:
        """Returns the offsets at which the corpus would split `substring`, which has no white space."""
        split_offsets = set(spacy_offsets)
        if "://" in substring or "@" in substring:  # a URL or an email address
            return split_offsets
        for infix in _INFIX_PATTERN.finditer(substring):
            is_joined = self.joins.get(_get_matched_infix_shape(infix))
            if is_joined:
                split_offsets.difference_update(infix.span())
            elif is_joined is not None:
                split_offsets.update(infix.span())
        for match in _PUNCTUATED_WORD_PATTERN.finditer(substring):
            word = match[0]
            stem = word.removesuffix(".")
            start = match.start()
            stem_end = start + len(stem)
            if self.cuts_stops and stem != word and not substring.startswith("..", stem_end):
                split_offsets.add(stem_end)
            if word in self.whole:
                split_offsets.difference_update(range(start + 1, match.end()))
            elif stem in self.whole:
                split_offsets.difference_update(range(start + 1, stem_end))
            elif clitic := max(filter(stem.lower().endswith, self.clitics), key=len, default=None):
                clitic_start = stem_end - len(clitic)
                split_offsets.difference_update(range(clitic_start, stem_end))
                split_offsets.add(clitic_start)
        return split_offsets

    def to_dict(self) -> dict[str, Any]:
        return {name: sorted(value) if isinstance(value, frozenset) else value for name, value in vars(self).items()}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        fields: dict[str, Any] = {
            name: frozenset(value) if isinstance(value, list) else value for name, value in stored.items()
        }
        fields.setdefault("unspaced_words", frozenset())  # formats 1 and 2 do not split words that spaces separate
        return cls(**fields)


def _get_infix_shape(left_character: str, infix: str, right_character: str) -> str:
    """Returns `infix` between its neighbours' types, 0 for a digit and otherwise a: "a-a" or "0.0"."""
    left_type = "0" if left_character.isdigit() else "a"
    right_type = "0" if right_character.isdigit() else "a"
    return left_type + infix + right_type


def _get_matched_infix_shape(infix: re.Match[str]) -> str:
    return _get_infix_shape(infix.string[infix.start() - 1], infix[0], infix.string[infix.end()])


def _find_infix_shapes(word: str) -> list[str]:
    return [_get_matched_infix_shape(infix) for infix in _INFIX_PATTERN.finditer(word)]


def _has_split_infix(word: str, infix_joins: Mapping[str, bool]) -> bool:
    return not all(infix_joins.get(shape, True) for shape in _find_infix_shapes(word))


def _learn_infix_joins(token_lists: Sequence[list[str]], token_counts: Counter[str]) -> dict[str, bool]:
    """Returns, for each infix shape with enough evidence, whether the corpus keeps the infix inside its token."""
    joined_counts = Counter[str]()
    for token, count in token_counts.items():
        if not token.isalnum():
            for shape in _find_infix_shapes(token):
                joined_counts[shape] += count
    infixes = frozenset(_INFIXES)
    separate_counts = Counter[str]()
    for tokens in token_lists:
        for left, token, right in zip(tokens, tokens[1:], tokens[2:]):
            if token in infixes and left[-1:].isalnum() and right[:1].isalnum():
                separate_counts[_get_infix_shape(left[-1], token, right[0])] += 1
    return {
        shape: _JOINED_INFIX_WEIGHT * joined_counts[shape] >= separate_counts[shape]
        for shape, count in sorted((joined_counts + separate_counts).items())
        if count >= _MIN_EVIDENCE_COUNT
    }


def _find_period_words(words: list[str], token_lists: Sequence[list[str]], token_counts: Counter[str]) -> list[str]:
    """Returns the `words` whose final period is more often attached than a separate token."""
    separate_counts = Counter[str]()
    for tokens in token_lists:
        for token, next_token in pairwise(tokens):
            if next_token == ".":
                separate_counts[token] += 1
    return [word for word in words if word.endswith(".") and token_counts[word] > separate_counts[word[:-1]]]


def _learn_abbreviations(sentences: Sequence[Sentence]) -> frozenset[str]:
    """Returns the repeated words whose period more often precedes a capital or a digit than it ends a sentence."""
    net_counts = Counter[str]()  # occurrences inside a sentence, minus those at its end
    for sentence in sentences:
        tokens = sentence.tokens
        if len(tokens) > 1 and tokens[-1] == ".":
            net_counts[tokens[-2].lower()] -= 1
        if "." not in tokens[:-1]:
            continue
        for word, token, next_token in zip(tokens, tokens[1:], tokens[2:]):
            if token == "." and next_token[:1].isalnum() and not next_token[0].islower():
                net_counts[word.lower()] += 1
    candidates = {word for word, count in net_counts.most_common(_MAX_WORD_COUNT) if count > 0 and word.isalpha()}
    lowercase_tokens = map(str.lower, chain.from_iterable(sentence.tokens for sentence in sentences))
    candidate_counts = Counter(filter(candidates.__contains__, lowercase_tokens))
    return frozenset(word for word in candidates if candidate_counts[word] > 1)
