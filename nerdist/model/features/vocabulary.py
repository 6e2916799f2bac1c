"""Look-up of words and characters in the network's embedding tables.

A word's vector is its pretrained vector, or zero, plus a row of the learned word table. Fine-tuning therefore learns
a difference, and a word that training never saw keeps its pretrained vector.
"""

import re
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass

import numpy as np

from nerdist.model.features.indexed_corpus import Array, IndexedCorpus, compute_offsets, expand_ranges
from nerdist.model.features.vector_table import VectorTable

# Rows of the word table. Row 0 is padding.
PRETRAINED_ROW = 1  # for words that have only a pretrained vector
UNKNOWN_ROW = 2
FIRST_WORD_ROW = 3
# Of a longer word, the character LSTM reads only this many: half from its start, and half from its end.
MAX_CHARACTERS = 200

_DIGIT = re.compile(r"\d")


@dataclass(frozen=True)
class WordFeatures:
    """The result of looking up a list of words."""

    char_ids: Array  # the words' concatenated rows of the character table
    starts: Array  # [words]: each word's offset in `char_ids`
    lengths: Array  # [words]: each word's character count
    rows: Array  # [words]: each word's row of the word table
    pretrained_indices: Array  # [words]: each word's row of `pretrained`
    pretrained: Array | None  # row 0 is zero, for words that have no pretrained vector

    def create_batch(self, word_slice: slice) -> dict[str, Array]:
        """Returns the fields of a `WordBatch` for these words, by name."""
        lengths = self.lengths[word_slice]
        char_indices = expand_ranges(self.starts[word_slice], lengths)
        alphabet, char_ids = np.unique(self.char_ids[char_indices], return_inverse=True)
        rows, inverse_indices = np.unique(self.rows[word_slice], return_inverse=True)
        return {
            "alphabet": alphabet,
            "char_ids": char_ids,
            "starts": compute_offsets(lengths),
            "lengths": lengths,
            "pretrained_indices": self.pretrained_indices[word_slice],
            "rows": rows,
            "inverse_indices": inverse_indices,
        }


class Vocabulary:
    """The words and the characters that have a learned row. Row 0 of a character table is the unknown character."""

    def __init__(self, words: Sequence[str] = (), characters: str = "") -> None:
        self.words = list(words)
        self.characters = characters
        self._word_rows = {word: row for row, word in enumerate(words, FIRST_WORD_ROW)}
        code_points = _to_code_points(characters)
        # Indexed by code point. Larger code points are clipped to the last element, which stays 0.
        self._character_rows = np.zeros(code_points.max(initial=0) + 2, np.int64)
        self._character_rows[code_points] = np.arange(1, len(code_points) + 1)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and self.characters == other.characters and self.words == other.words

    def __hash__(self) -> int:
        return hash((self.characters, len(self.words)))

    def with_corpus(self, corpus: IndexedCorpus, vectors: VectorTable | None, *, min_count: int | None) -> Vocabulary:
        """Returns a copy with the characters of `corpus` appended, and its words that occur at least `min_count` times.

        With a `min_count` of None, no word is added. A character that occurs once is left to train the unknown row.
        """
        word_counts = np.bincount(corpus.tokens).tolist()
        new_characters = _find_repeated_characters(corpus.words, word_counts)
        new_words = _find_frequent_keys(corpus.words, word_counts, vectors, min_count) if min_count else []
        characters = dict.fromkeys([*self.characters, *new_characters])
        words = dict.fromkeys([*self.words, *new_words])
        return Vocabulary(list(words), "".join(characters))

    def sort(self, excluded_words: Container[str] = ()) -> Vocabulary:
        """Returns a copy in code point order, which reveals nothing about the order of the training text."""
        words = sorted(word for word in self.words if word not in excluded_words)
        return Vocabulary(words, "".join(sorted(self.characters)))

    def find_table_rows(self, subset: Vocabulary) -> dict[str, Array]:
        """Returns, for the stored key of each embedding table, the rows that hold `subset`, in its order."""
        word_rows = np.array([*range(FIRST_WORD_ROW), *map(self._word_rows.__getitem__, subset.words)])
        character_rows = np.append(0, self.get_char_ids(subset.characters))
        return {"word_table": word_rows, "char_table": character_rows, "context.char_table": character_rows}

    def look_up_words(self, words: Sequence[str], vectors: VectorTable | None) -> WordFeatures:
        """Returns the table rows, the pretrained vectors and the characters of `words`."""
        variants, pretrained_indices, pretrained = _look_up_vectors(words, vectors)
        rows = np.where(pretrained_indices > 0, PRETRAINED_ROW, UNKNOWN_ROW)
        if self.words:
            keys = _get_table_keys(variants, pretrained_indices)
            rows = np.fromiter(map(self._word_rows.get, keys, rows.tolist()), np.int64, len(rows))
        char_ids, lengths = self.encode_words(words)
        return WordFeatures(char_ids, compute_offsets(lengths), lengths, rows, pretrained_indices, pretrained)

    def encode_words(self, words: Sequence[str]) -> tuple[Array, Array]:
        """Returns the concatenated character ids of `words`, and each word's character count."""
        truncated_words = [word if 0 < len(word) <= MAX_CHARACTERS else truncate_word(word) for word in words]
        lengths = np.fromiter(map(len, truncated_words), np.int64, len(words))
        return self.get_char_ids("".join(truncated_words)), lengths

    def get_char_ids(self, text: str) -> Array:
        """Returns each character's row of the character table."""
        return self._character_rows.take(_to_code_points(text), mode="clip")


def truncate_word(word: str) -> str:
    """Returns `word` with 1 to MAX_CHARACTERS characters: a longer word loses its middle, and "" becomes a space."""
    if len(word) <= MAX_CHARACTERS:
        return word or " "
    half = MAX_CHARACTERS // 2
    return word[:half] + word[-half:]


def _find_repeated_characters(words: Sequence[str], word_counts: Sequence[int]) -> list[str]:
    character_counts = Counter[str]()
    for word, count in zip(words, word_counts):
        character_counts.update(truncate_word(word) * min(count, 2))
    return [character for character, count in character_counts.items() if count > 1]


def _find_frequent_keys(
    words: Sequence[str], word_counts: Sequence[int], vectors: VectorTable | None, min_count: int
) -> list[str]:
    variants, pretrained_indices, _ = _look_up_vectors(words, vectors)
    key_counts = Counter[str]()
    for key, count in zip(_get_table_keys(variants, pretrained_indices), word_counts):
        key_counts[key] += count
    return [key for key, count in key_counts.items() if count >= min_count]


def _look_up_vectors(words: Sequence[str], vectors: VectorTable | None) -> tuple[Sequence[str], Array, Array | None]:
    """Returns the fields of a `VectorLookup`. Without `vectors`, no word has a vector."""
    if vectors is None:
        return words, np.zeros(len(words), np.int64), None
    return vectors.look_up(words)


def _get_table_keys(variants: Sequence[str], pretrained_indices: Array) -> list[str]:
    """Returns each word's key in the word table. A word without a pretrained vector is normalized."""
    indices = pretrained_indices.tolist()
    return [variant if index else _normalize_word(variant) for variant, index in zip(variants, indices)]


def _normalize_word(word: str) -> str:
    """Returns `word` truncated, in lower case, and with every digit replaced by 0."""
    lower_case = truncate_word(word).lower()
    return lower_case if lower_case.isalpha() else _DIGIT.sub("0", lower_case)


def _to_code_points(text: str) -> Array:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<i4")
