"""Word vectors that are pooled from a table of subword vectors. docs/vectors.md specifies the algorithm."""

import json
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np

from nerdist.model.features.indexed_corpus import Array, compute_offsets

SUBWORD_SEPARATOR = b"\n"
MAX_SUBWORD_BYTES = 48
MAX_ACRONYM_LENGTH = 3
_MAX_SPLIT_CHARACTERS = 200  # the rest of a longer word is ignored
_MIN_NORM = 1e-12


def _strip_accents(word: str) -> str:
    decomposed = unicodedata.normalize("NFD", word)
    return "".join(character for character in decomposed if unicodedata.category(character) != "Mn")


_NORMALIZERS: dict[str, Callable[[str], str]] = {
    "nfkc": lambda word: unicodedata.normalize("NFKC", word),
    "lowercase": str.lower,
    "strip_accents": lambda word: word if word.isascii() else _strip_accents(word),
}


@dataclass(frozen=True)
class SubwordSpelling:
    """How a tokenizer spells a word: the normalizers that it applies in order, and its word boundary markers."""

    normalizers: Sequence[str] = ()
    prefix: str = " "
    suffix: str = ""

    def encode_word(self, word: str) -> bytes:
        text = word[:_MAX_SPLIT_CHARACTERS]
        for name in self.normalizers:
            text = _NORMALIZERS[name](text)
        return f"{self.prefix}{text}{self.suffix}".encode(errors="surrogatepass")


@dataclass(frozen=True, eq=False)
class SubwordTable:
    """Subword vectors. A word is split by greedy longest match over its UTF-8 bytes, so it needs no tokenizer."""

    subwords: Array  # uint8: the subword of each row of `table`, joined by SUBWORD_SEPARATOR
    table: Array  # [subwords, width], float16
    spelling: SubwordSpelling
    norm: float | None  # the length that each word's vector is scaled to; None keeps the mean

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles only the fields, not the cached index."""
        return type(self), (self.subwords, self.table, self.spelling, self.norm)

    @cached_property
    def _rows_by_subword(self) -> dict[bytes, int]:
        subwords = self.subwords.tobytes().split(SUBWORD_SEPARATOR)
        return dict(zip(subwords, range(len(self.table))))

    def split_word(self, word: str) -> list[int]:
        """Returns the rows of the subwords of `word`. A byte at which no subword starts is skipped."""
        get_row = self._rows_by_subword.get
        remainder = self.spelling.encode_word(word)
        rows = []
        while remainder:
            for length in range(min(len(remainder), MAX_SUBWORD_BYTES), 0, -1):
                row = get_row(remainder[:length])
                if row is not None:
                    rows.append(row)
                    break
            remainder = remainder[length:]
        return rows

    def look_up(self, words: Sequence[str]) -> tuple[list[str], Array, Array]:
        """Returns the fields of a `VectorLookup`. Only a word in which no subword occurs has no vector."""
        variants = list(map(_get_case_variant, words))
        rows_by_word = list(map(self.split_word, variants))
        subword_counts = np.fromiter(map(len, rows_by_word), np.int64, len(words))
        rows = np.fromiter(chain.from_iterable(rows_by_word), np.int64)
        has_vector = subword_counts > 0
        vectors = np.zeros((has_vector.sum() + 1, self.table.shape[1]), np.float16)
        vectors[1:] = self._pool_rows(rows, subword_counts[has_vector])
        return variants, np.cumsum(has_vector) * has_vector, vectors

    def _pool_rows(self, rows: Array, subword_counts: Array) -> Array:
        """Returns each word's vector, given the concatenated `rows` of all words."""
        starts = compute_offsets(subword_counts)
        sums = self.table[rows[starts]].astype(np.float32)
        for position in range(1, subword_counts.max(initial=0)):  # several times as fast as np.add.reduceat
            word_indices = np.flatnonzero(subword_counts > position)
            sums[word_indices] += self.table[rows[starts[word_indices] + position]]
        if self.norm is None:
            sums /= subword_counts[:, None]
        else:
            sums *= self.norm / np.linalg.norm(sums, axis=1, keepdims=True).clip(min=_MIN_NORM)
        return sums

    def subset(self, words: Sequence[str]) -> Self:
        """Returns only the subwords of `words`. The longest matches remain, so the words are split as before."""
        rows = sorted({row for word in words for row in self.split_word(_get_case_variant(word))})
        all_subwords = list(self._rows_by_subword)
        subwords = join_subwords([all_subwords[row] for row in rows])
        return replace(self, subwords=subwords, table=self.table[np.array(rows, np.int64)])

    def to_arrays(self) -> dict[str, Array]:
        options = json.dumps({"spelling": asdict(self.spelling), "norm": self.norm})
        return {"subwords": self.subwords, "table": self.table, "options": _to_byte_array(options.encode())}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        options = json.loads(arrays["options"].tobytes())
        return cls(arrays["subwords"], arrays["table"], SubwordSpelling(**options["spelling"]), options["norm"])


def join_subwords(subwords: Sequence[bytes]) -> Array:
    """Returns distinct `subwords` in the form of `SubwordTable.subwords`."""
    return _to_byte_array(SUBWORD_SEPARATOR.join(subwords))


def _to_byte_array(content: bytes) -> Array:
    return np.frombuffer(bytearray(content), np.uint8)


def _get_case_variant(word: str) -> str:
    """Capitalizes an upper-case word, as LONDON in a headline is London, unless it is short enough to be an acronym."""
    return word.capitalize() if len(word) > MAX_ACRONYM_LENGTH and word.isupper() else word
