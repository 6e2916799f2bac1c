"""Token boundaries that white space does not mark: in scripts without spaces, and in character-level corpora."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping

_UNSPACED_RANGES = (
    "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u1950-\u19df\u1a20-\u1aaf"  # Thai, Lao, Tibetan, Myanmar, Khmer, Tai
    "\u2e80-\u2fdf\u3001-\u312f\u31a0-\u31ff\u3400-\u4dbf\u4e00-\ua4cf"  # Han, kana, Bopomofo, Yi, their punctuation
    "\uf900-\ufaff\U00020000-\U0003ffff"  # compatibility and supplementary Han
    "\uff01-\uff0f\uff1a-\uff20\uff5b-\uff9f"  # full-width punctuation, half-width kana
)
# Accents, Hangul vowels and finals, kana voicing marks and variation selectors modify the preceding character.
_MODIFIERS = "[\u0300-\u036f\u1160-\u11ff\u3099\u309a\ufe00-\ufe0f\U000e0100-\U000e01ef]*"
UNSPACED_CLASS = "unspaced"
_LETTER_CLASS = "letter"
# Disjoint character classes. Their names are stored in a model's tokenizer rules.
_CLASS_PATTERNS = {
    UNSPACED_CLASS: f"[{_UNSPACED_RANGES}]",
    _LETTER_CLASS: rf"[^\W\d_{_UNSPACED_RANGES}]",
    "digit": rf"[^\D{_UNSPACED_RANGES}]",
    "symbol": rf"[^\w\s{_UNSPACED_RANGES}]|_",
}
_UNSPACED_CHARACTER_PATTERN = re.compile(_CLASS_PATTERNS[UNSPACED_CLASS])
_UNSPACED_SEQUENCE_PATTERN = re.compile(f"(?:{_CLASS_PATTERNS[UNSPACED_CLASS]}{_MODIFIERS})+")
_MIN_SINGLE_FRACTION = 0.9  # of a class's characters, that must be single-character tokens for the class to be split
_MAX_WORD_LENGTH = 20
_MAX_WORD_COUNT = 50_000
_MAX_SEGMENTED_MEAN_LENGTH = 6  # in unspaced characters, of the words of a text that spaces already segment


def learn_split_classes(token_counts: Mapping[str, int]) -> frozenset[str]:
    """Returns the character classes of which a tokenized corpus has one character per token."""
    single_counts = _count_classes({token: count for token, count in token_counts.items() if len(token) == 1})
    total_counts = _count_classes(token_counts)
    split_classes = frozenset(
        name for name in _CLASS_PATTERNS if single_counts[name] >= _MIN_SINGLE_FRACTION * total_counts[name]
    )
    main_class = max((_LETTER_CLASS, UNSPACED_CLASS), key=total_counts.__getitem__)
    if total_counts[main_class] and main_class in split_classes:
        return split_classes  # a character-level corpus: absent classes are split too
    if total_counts[UNSPACED_CLASS]:
        return split_classes & {UNSPACED_CLASS}
    return frozenset()


def _count_classes(token_counts: Mapping[str, int]) -> Counter[str]:
    character_counts = Counter[str]()
    for token, count in token_counts.items():
        for character in token:
            character_counts[character] += count
    class_counts = Counter[str]()
    for character, count in character_counts.items():
        for name, pattern in _CLASS_PATTERNS.items():
            if re.match(pattern, character):
                class_counts[name] += count
    return class_counts


def learn_unspaced_words(token_counts: Counter[str]) -> frozenset[str] | None:
    """Returns the repeated words in scripts without spaces, or None if the corpus has no such words at all."""
    words = [
        word for word, _ in token_counts.most_common() if len(word) > 1 and _UNSPACED_SEQUENCE_PATTERN.fullmatch(word)
    ]
    if not words:
        return None
    repeated_words = [word for word in words if token_counts[word] > 1 and len(word) <= _MAX_WORD_LENGTH]
    return frozenset(repeated_words[:_MAX_WORD_COUNT])


class CharacterSplitter:
    """Finds the tokens that are single characters of `split_classes`, or words of a script without spaces.

    Such a script is split by longest match against `unspaced_words`, and into characters where none matches.
    """

    def __init__(self, split_classes: Collection[str], unspaced_words: Collection[str] | None) -> None:
        patterns = [
            pattern for name, pattern in _CLASS_PATTERNS.items() if name in split_classes or name == UNSPACED_CLASS
        ]
        self._character_pattern = re.compile(f"(?:{'|'.join(patterns)}){_MODIFIERS}")
        self._splits_ascii = any(name != UNSPACED_CLASS for name in split_classes)
        self._has_words = unspaced_words is not None
        self._words = unspaced_words or ()
        self._word_lengths = sorted(set(map(len, self._words)), reverse=True)

    def applies_to(self, text: str) -> bool:
        """Returns whether `text` has token boundaries that white space and punctuation do not mark."""
        if not self._splits_ascii and (text.isascii() or not _has_unspaced_character(text)):
            return False
        return not (self._has_words and _is_segmented(text))

    def split_range(self, text: str, start: int, end: int) -> Iterator[tuple[int, int, bool]]:
        """Partitions `text[start:end]`, yielding each range's start, its end, and whether it is one token."""
        while match := self._character_pattern.search(text, start, end):
            token_start = match.start()
            if token_start > start:
                yield start, token_start, False
            start = max(match.end(), self._find_word_end(text, token_start, end))
            yield token_start, start, True
        if start < end:
            yield start, end, False

    def _find_word_end(self, text: str, start: int, end: int) -> int:
        """Returns the end of the longest known word at `start`, or `start` if there is none."""
        for length in self._word_lengths:
            if start + length <= end and text[start : start + length] in self._words:
                return start + length
        return start


def _has_unspaced_character(text: str) -> bool:
    # Latin-1 has none, and encoding is much faster than the search.
    is_latin_1 = len(text.encode("latin-1", "ignore")) == len(text)
    return not is_latin_1 and _UNSPACED_CHARACTER_PATTERN.search(text) is not None


def _is_segmented(text: str) -> bool:
    """Returns whether spaces already separate the words of `text`."""
    substrings = text.split()
    lengths = []
    for substring in substrings:
        sequences = _UNSPACED_SEQUENCE_PATTERN.findall(substring)
        if sequences:
            lengths.append(sum(map(len, sequences)))
    return len(substrings) > 1 and sum(lengths) <= _MAX_SEGMENTED_MEAN_LENGTH * len(lengths)
