"""Look-up of words in tables of pretrained vectors."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from nerdist.hashing import compute_string_keys
from nerdist.model.features.indexed_corpus import Array
from nerdist.model.features.subword_table import MAX_ACRONYM_LENGTH, SubwordTable

_ATTEMPT_COUNT = 3


def hash_strings(texts: Iterable[str]) -> Array:
    """Returns a stable 64-bit hash of each text."""
    return np.frombuffer(compute_string_keys(texts), "<i8")


class VectorLookup(NamedTuple):
    """The pretrained vectors of a list of words."""

    variants: Sequence[str]  # the case variant under which each word has its vector
    indices: Array  # [words]: each word's row of `vectors`, or 0 if it has no vector
    vectors: Array  # [rows, width], float16; row 0 is zero


@dataclass(frozen=True, eq=False)
class WholeWordTable:
    """The vectors of a fixed list of words, indexed by their hashes."""

    keys: Array  # the words' hashes, sorted
    rows: Array  # each key's row in `table`; several words may have the same row
    table: Array  # [rows, width], float16

    def find_words(self, words: Sequence[str]) -> tuple[list[str], Array]:
        """Returns the case variant under which each word is listed, and its row, or -1 if it has no vector."""
        variants = list(words)
        rows = np.full(len(words), -1)
        for attempt in range(_ATTEMPT_COUNT):
            word_indices = []
            for index in np.flatnonzero(rows < 0).tolist():
                variant = _get_case_variant(words[index], attempt)
                if attempt == 0 or variant != variants[index]:
                    variants[index] = variant
                    word_indices.append(index)
            keys = hash_strings(variants[index] for index in word_indices)
            key_indices = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
            rows[word_indices] = np.where(self.keys[key_indices] == keys, self.rows[key_indices], -1)
        return variants, rows

    def look_up(self, words: Sequence[str]) -> VectorLookup:
        variants, rows = self.find_words(words)
        # The leading -1 reserves row 0 for words without a vector.
        unique_rows, indices = np.unique(np.append(-1, rows), return_inverse=True)
        vectors = self.table[unique_rows]
        vectors[0] = 0
        return VectorLookup(variants, indices[1:], vectors)

    def subset(self, words: Sequence[str]) -> Self:
        variants, rows = self.find_words(words)
        known_indices = np.flatnonzero(rows >= 0)
        # The table's first key is always included, so that the subset is never empty.
        word_keys = np.append(hash_strings(variants[index] for index in known_indices), self.keys[0])
        word_rows = np.append(rows[known_indices], self.rows[0])
        keys, first_indices = np.unique(word_keys, return_index=True)
        return type(self)(keys, np.arange(len(keys)), self.table[word_rows[first_indices]])

    def to_arrays(self) -> dict[str, Array]:
        return {"keys": self.keys, "rows": self.rows, "table": self.table}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        return cls(arrays["keys"], arrays["rows"], arrays["table"])


@dataclass(frozen=True, eq=False)
class VectorTable:
    """Pretrained word vectors. A word's vector is the concatenation of its vectors in `blocks`."""

    fingerprint: str  # of the full table, even if this is a subset of it
    blocks: tuple[WholeWordTable | SubwordTable, ...]  # one for each source

    @property
    def width(self) -> int:
        return sum(block.table.shape[1] for block in self.blocks)

    def look_up(self, words: Sequence[str]) -> VectorLookup:
        """Returns the vectors of `words`. The columns of a block that lacks a word are zero.

        A word's variant is that of the first block that has the word.
        """
        lookups = [VectorLookup(*block.look_up(words)) for block in self.blocks]
        if len(lookups) == 1:
            return lookups[0]
        is_in_block = np.stack([lookup.indices > 0 for lookup in lookups])
        first_blocks = is_in_block.argmax(0).tolist()
        variants = [lookups[block].variants[index] for index, block in enumerate(first_blocks)]
        has_vector = is_in_block.any(0)
        columns = [lookup.vectors[np.append(0, lookup.indices[has_vector])] for lookup in lookups]
        return VectorLookup(variants, np.cumsum(has_vector) * has_vector, np.concatenate(columns, 1))

    def subset(self, words: Sequence[str]) -> Self:
        """Returns only the rows that a look-up of `words` needs, to send to a worker."""
        return type(self)(self.fingerprint, tuple(block.subset(words) for block in self.blocks))

    def to_arrays(self) -> dict[str, Array]:
        """Returns the arrays of all blocks. Those of the first are named NAME, and those of the others INDEX/NAME."""
        arrays: dict[str, Array] = {}
        for index, block in enumerate(self.blocks):
            prefix = f"{index}/" if index else ""
            arrays |= {prefix + name: array for name, array in block.to_arrays().items()}
        return arrays

    @classmethod
    def from_arrays(cls, fingerprint: str, arrays: Mapping[str, Array]) -> Self:
        """Rebuilds the table from the result of `to_arrays`, without copying it."""
        arrays_by_block: dict[int, dict[str, Array]] = {}
        for key, array in arrays.items():
            index, _, name = key.rpartition("/")
            arrays_by_block.setdefault(int(index or 0), {})[name] = array
        blocks = []
        for _, block_arrays in sorted(arrays_by_block.items()):
            block_class = SubwordTable if "subwords" in block_arrays else WholeWordTable
            blocks.append(block_class.from_arrays(block_arrays))
        return cls(fingerprint, tuple(blocks))


def _get_case_variant(word: str, attempt: int) -> str:
    """Returns the form of `word` to look up in attempt 0, 1 or 2. The last attempt uses lower case.

    An upper-case word is first capitalized, as LONDON in a headline is London. A short one such as US is more likely
    an acronym, so it is capitalized only in the second attempt.
    """
    if attempt == _ATTEMPT_COUNT - 1:
        return word.lower()
    capitalizing_attempt = 1 if len(word) <= MAX_ACRONYM_LENGTH else 0
    return word.capitalize() if attempt == capitalizing_attempt and word.isupper() else word
