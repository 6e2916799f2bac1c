"""The windows of subwords that a transformer reads."""

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nerdist.corpus import Document, Sentence, flatten_documents
from nerdist.model import IndexedCorpus
from nerdist.model.embeddings.transformer.windows import SubwordCorpus
from nerdist.model.features.indexed_corpus import compute_offsets, expand_ranges

WORDS = st.integers(0, 9).map(lambda length: "a" * length)
SENTENCES = st.lists(WORDS, max_size=9).map(Sentence)
DOCUMENTS = st.lists(SENTENCES, min_size=1, max_size=5).map(Document)


class CharacterTokenizer:
    """Returns one subword for each character after the leading space."""

    def encode_batch(self, words, add_special_tokens):
        return [SimpleNamespace(ids=[1] * (len(word) - 1)) for word in words]


class WindowCase(NamedTuple):
    corpus: IndexedCorpus
    subwords: SubwordCorpus
    sentence_indices: np.ndarray
    use_context: bool


@st.composite
def draw_window_case(draw):
    corpus = IndexedCorpus.from_sentences(*flatten_documents(draw(st.lists(DOCUMENTS, min_size=1, max_size=4))))
    use_context = draw(st.booleans())
    subwords = SubwordCorpus(
        corpus, CharacterTokenizer(), unk_id=0, max_subword_count=draw(st.integers(4, 40)), use_context=use_context
    )
    all_indices = range(len(corpus.lengths))
    order = draw(st.permutations(all_indices) | st.just(all_indices))
    sentence_indices = np.array(order[: draw(st.integers(1, len(order)))])
    return WindowCase(corpus, subwords, sentence_indices, use_context)


@given(draw_window_case())
def test_windows_output_each_subword_once(case):
    corpus, subwords, sentence_indices, _ = case
    token_indices = expand_ranges(compute_offsets(corpus.lengths)[sentence_indices], corpus.lengths[sentence_indices])
    subword_starts = compute_offsets(subwords.subword_counts)[token_indices]
    expected = expand_ranges(subword_starts, subwords.subword_counts[token_indices]).tolist()
    actual = []
    for window in subwords.compute_windows(sentence_indices):
        actual += range(window.output_start, window.output_end)
    assert actual == expected


@given(draw_window_case())
def test_windows_respect_size_and_documents(case):
    corpus, subwords, sentence_indices, use_context = case
    document_ids = corpus.document_ids if use_context else np.arange(len(corpus.lengths))
    subword_document_ids = document_ids.repeat(corpus.lengths).repeat(subwords.subword_counts)
    for window in subwords.compute_windows(sentence_indices):
        assert window.start <= window.output_start < window.output_end <= window.end
        assert window.end - window.start <= subwords.max_subword_count
        assert subword_document_ids[window.start] == subword_document_ids[window.end - 1]
