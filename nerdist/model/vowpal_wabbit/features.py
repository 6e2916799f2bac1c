"""The features of the search-based baseline, as lines in Vowpal Wabbit's text format."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np

from nerdist.corpus import Sentence
from nerdist.model.features.indexed_corpus import Array, IndexedCorpus, compute_offsets
from nerdist.model.features.vector_table import hash_strings
from nerdist.model.features.vocabulary import truncate_word

# Characters that Vowpal Wabbit's parser treats as syntax, or that UTF-8 cannot encode.
_RESERVED_PATTERN = re.compile(r"[\s|:\x00-\x1f\ud800-\udfff]")
_NGRAM_SIZES = range(4, 7)
_AFFIX_SIZES = range(1, 5)
_MAX_LENGTH_FEATURE = 12
# A token also gets namespace w of its neighbors up to two tokens away, and namespace a of the adjacent ones.
NEIGHBOR_FEATURES = "-2:w,-1:w,1:w,2:w,-1:a,1:a"


@dataclass(frozen=True)
class FeatureExtractor:
    """Formats each token as one line of features."""

    word_lists: tuple[Array, ...]  # the `hash_word_list` of each list
    token_keys: tuple[str, ...]  # record keys that have a value for each token, such as a lemma

    @cached_property
    def cache_key(self) -> tuple[object, ...]:
        """A key that is equal for extractors that produce the same lines."""
        return *(word_hashes.tobytes() for word_hashes in self.word_lists), self.token_keys

    def iter_feature_lines(
        self, corpus: IndexedCorpus, drop_token_features: Array | None = None
    ) -> Iterator[list[str]]:
        """Yields each sentence's lines. A sentence that is true in `drop_token_features` gets none of `token_keys`."""
        word_hashes = hash_word_list(corpus.words)
        memberships = [np.isin(word_hashes, word_list).tolist() for word_list in self.word_lists]
        word_lines = [_format_word(word, is_listed) for word, *is_listed in zip(corpus.words, *memberships)]
        starts = compute_offsets(corpus.lengths).tolist()
        for index, (start, sentence) in enumerate(zip(starts, corpus.sentences)):
            word_indices = corpus.tokens[start : start + len(sentence.tokens)].tolist()
            lines = [word_lines[word_index] for word_index in word_indices]
            if drop_token_features is None or not drop_token_features[index]:
                lines = self._append_token_features(lines, sentence)
            yield lines

    def _append_token_features(self, lines: list[str], sentence: Sentence) -> list[str]:
        for key in self.token_keys:
            values = get_token_values(sentence, key)
            if values:
                lines = [f"{line} {_escape_feature(f'{key}={value}')}" for line, value in zip(lines, values)]
        return lines


def get_token_values(sentence: Sentence, key: str) -> list[object]:
    """Returns the record's list under `key` if it has one value per token, and an empty list otherwise."""
    values = sentence.extra.get(key)
    return values if isinstance(values, list) and len(values) == len(sentence.tokens) else []


def hash_word_list(words: Sequence[str]) -> Array:
    """Returns a case-insensitive hash of each word."""
    return hash_strings(word.lower() for word in words)


def get_word_shape(word: str) -> str:
    """Returns the word's character classes, with + for a repetition: "Aa+" for "Ombria", "9+#9+" for "12:30"."""
    shape = ""
    for character_class, characters in groupby(word, _get_character_class):
        shape += character_class + "+" if len(list(characters)) > 1 else character_class
    return shape


def _get_character_class(character: str) -> str:
    if character.isdigit():
        return "9"
    if character.isupper():
        return "A"
    return "a" if character.isalpha() else "#"


def _escape_feature(feature: str) -> str:
    return _RESERVED_PATTERN.sub(lambda match: f"%{ord(match[0]):x}", feature)


def _format_word(word: str, is_listed: Sequence[bool]) -> str:
    """Returns the features that depend only on the word. Namespace w is last, so that more can be appended to it."""
    word = truncate_word(word)
    list_features = [f"l={index}" for index, is_in_list in enumerate(is_listed) if is_in_list]
    namespaces = {
        "g": _extract_spelling_features(word),
        "a": _extract_affix_features(word),
        "w": [f"w={word.lower()}", f"c={get_word_shape(word)}", *list_features],
    }
    return " ".join(f"|{name} {' '.join(map(_escape_feature, features))}" for name, features in namespaces.items())


def _extract_spelling_features(word: str) -> list[str]:
    flags = {
        "upper": word.isupper(),
        "title": word[0].isupper(),
        "lower": word.islower(),
        "digits": word.isdigit(),
        "digit": any(map(str.isdigit, word)),
        "marks": not any(map(str.isalnum, word)),
        "mark": not word.isalnum(),
    }
    features = [f"n={min(len(word), _MAX_LENGTH_FEATURE)}", f"W={word}"]
    features += [name for name, is_set in flags.items() if is_set]
    padded_word = f"^{word.lower()}$"
    for size in _NGRAM_SIZES:
        features += [f"g={padded_word[start : start + size]}" for start in range(len(padded_word) - size + 1)]
    return features


def _extract_affix_features(word: str) -> list[str]:
    lower_word = word.lower()
    features = []
    for size in _AFFIX_SIZES:
        features += [f"p={word[:size]}", f"s={lower_word[-size:]}"]
    return features
