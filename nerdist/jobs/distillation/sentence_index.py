"""Finding known sentences in text that may be tokenized, cased or split into sentences differently."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate
from unicodedata import normalize

from nerdist.corpus import Sentence

# A sentence with a shorter key, such as a date, may occur inside an unrelated one, so it matches only whole sentences.
MIN_DISTINCTIVE_KEY_LENGTH = 25
_IGNORED_PATTERN = re.compile(r"-[lr][rsc]b-|[\W_]")  # the first alternative is the Penn Treebank's brackets


def compute_sentence_key(sentence: Sentence) -> str:
    """Returns the sentence's case-folded letters and digits."""
    return _IGNORED_PATTERN.sub("", normalize("NFKC", "".join(sentence.tokens)).casefold())


class SentenceIndex:
    """A set of sentences, each represented by its key."""

    def __init__(self, sentences: Iterable[Sentence]) -> None:
        self._keys = set(map(compute_sentence_key, sentences)) - {""}
        self._lengths_by_prefix = defaultdict[str, set[int]](set)
        for key in self._keys:
            if len(key) >= MIN_DISTINCTIVE_KEY_LENGTH:
                self._lengths_by_prefix[key[:MIN_DISTINCTIVE_KEY_LENGTH]].add(len(key))

    def find_matches(self, keys: Sequence[str]) -> set[int]:
        """Returns the indices of a document's sentence `keys` that equal or overlap a sentence of the set."""
        indices = {index for index, key in enumerate(keys) if key in self._keys}
        text = "".join(keys)
        ends = list(accumulate(map(len, keys)))
        prefixes = self._lengths_by_prefix
        prefix_length = MIN_DISTINCTIVE_KEY_LENGTH
        starts = [start for start in range(len(text)) if text[start : start + prefix_length] in prefixes]
        for start in starts:
            for length in prefixes[text[start : start + prefix_length]]:
                end = start + length
                if end <= len(text) and text[start:end] in self._keys:
                    indices.update(range(bisect_right(ends, start), bisect_right(ends, end - 1) + 1))
        return indices
