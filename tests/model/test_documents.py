"""Documents as the unit of prediction: label consistency, chunks, and the features cached on a corpus."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nerdist.corpus import Document, Sentence, flatten_documents
from nerdist.model import IndexedCorpus, NestedModel
from nerdist.model.features import indexed_corpus
from nerdist.model.features.tag_set import TagSet
from nerdist.model.tagger.label_consistency import LabelConsistency
from tests.support import get_tiny_model, load_sample_documents, with_settings

OUTSIDE = 0
SINGLE_LOC = 2
SINGLE_PER = 4
DOCUMENT_LENGTHS = st.lists(st.lists(st.integers(0, 12), min_size=1, max_size=6), min_size=1, max_size=6)


def index_documents(documents):
    return IndexedCorpus.from_sentences(*flatten_documents(documents))


@pytest.fixture
def consistency():
    document = Document([Sentence(["OMBRIA", "the", "Ombria"]), Sentence(["Ombria", "the", "Zora"])])
    return LabelConsistency(index_documents([document, Sentence(["Zora", "Ombria"])]))


@pytest.fixture
def documents():
    return load_sample_documents("test")[:12]


def test_only_repeated_names_are_mentions(consistency):
    assert consistency.mention_indices.tolist() == [0, 2, 3]


def test_bias_comes_from_other_mentions(consistency):
    tags = np.array([SINGLE_LOC, SINGLE_PER, OUTSIDE, SINGLE_PER, OUTSIDE, SINGLE_PER, SINGLE_PER, SINGLE_PER])
    biases = consistency.compute_bias(TagSet(["LOC", "PER"]), tags, np.log([1, 1, 1, 0.5, 1, 1, 1, 1]))
    expected = np.array([[0, 0, 0.25], [0, 1, 0.25], [0, 1, 0]]) / 2.5
    assert biases[:, [OUTSIDE, SINGLE_LOC, SINGLE_PER]] == pytest.approx(expected)


def test_documents_do_not_affect_each_other(documents):
    model = get_tiny_model()
    expected = [spans for document in documents for spans in model.predict_spans([document])]
    assert model.predict_spans(documents) == expected


def test_only_votes_use_document_context(documents):
    model = get_tiny_model()
    model_without_votes = NestedModel([with_settings(part, votes=0) for part in model.parts])
    spans_without_votes = model_without_votes.predict_spans(documents)
    sentences, _ = flatten_documents(documents)
    assert spans_without_votes != model.predict_spans(documents)
    assert spans_without_votes == model.predict_spans(sentences)


def create_documents(document_lengths):
    documents = []
    for sentence_lengths in document_lengths:
        sentences = [Sentence([f"w{index}" for index in range(length)]) for length in sentence_lengths]
        documents.append(Document(sentences))
    return documents


def index_with_short_documents(documents):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(indexed_corpus, "_MAX_DOCUMENT_TOKEN_COUNT", 10)
        return index_documents(documents)


def count_sentences_per_document(corpora):
    return [count for corpus in corpora for count in np.bincount(corpus.document_ids).tolist()]


@given(DOCUMENT_LENGTHS)
def test_long_documents_split_independently(document_lengths):
    documents = create_documents(document_lengths)
    expected = count_sentences_per_document(index_with_short_documents([document]) for document in documents)
    assert count_sentences_per_document([index_with_short_documents(documents)]) == expected


@given(DOCUMENT_LENGTHS, st.integers(1, 30))
def test_chunks_hold_whole_documents(document_lengths, max_token_count):
    corpus = index_with_short_documents(create_documents(document_lengths))
    chunks = list(corpus.iter_chunks(max_token_count))
    assert count_sentences_per_document(chunks) == count_sentences_per_document([corpus])
    for chunk in chunks:
        expected_tokens = corpus.tokens[chunk.offset : chunk.offset + len(chunk.tokens)]
        assert [chunk.words[index] for index in chunk.tokens] == [corpus.words[index] for index in expected_tokens]
        is_single_document = not chunk.document_ids.any()
        assert len(chunk.tokens) <= max_token_count or is_single_document


def test_cache_is_keyed_by_type_and_key():
    corpus = index_documents([Sentence(["word"])])
    assert corpus.get_cached(int, "key", lambda: 1) == 1
    assert corpus.get_cached(int, "key", lambda: 2) == 1
    assert corpus.get_cached(int, "other key", lambda: 3) == 3
    assert corpus.get_cached(str, "key", lambda: "text") == "text"


def test_copy_has_separate_cache():
    corpus = index_documents([Sentence(["word"])])
    corpus.get_cached(int, "key", lambda: 1)
    assert corpus.with_empty_cache().get_cached(int, "key", lambda: 2) == 2
    assert corpus.get_cached(int, "key", lambda: 3) == 1
