from collections import Counter

import pytest
from hypothesis import given, reject
from hypothesis import strategies as st

from nerdist.corpus import Document, Sentence, get_sentences
from nerdist.errors import NerdistError
from nerdist.jobs.cross_validation.folds import split_into_folds, subsample_documents
from tests.corpus.test_splitting import create_corpus


def get_texts(documents):
    return [" ".join(sentence.tokens) for sentence in get_sentences(documents)]


def create_documents(texts_by_document):
    return [
        Document([Sentence(text.split()) for text in texts], str(index))
        for index, texts in enumerate(texts_by_document)
    ]


def get_test_ids(partition):
    return [{document.id for document in fold.test} for fold in partition.folds]


@given(st.lists(st.lists(st.integers(0, 30).map(str), max_size=9), max_size=12), st.integers(2, 5), st.integers(0, 9))
def test_each_sentence_is_tested_once_and_never_leaks(texts_by_document, fold_count, seed):
    documents = create_documents(texts_by_document)
    texts = get_texts(documents)
    try:
        folds = split_into_folds(documents, fold_count, seed).folds
    except NerdistError:
        reject()
    assert len(folds) == fold_count
    assert sorted(index for fold in folds for index in fold.test_indices) == list(range(len(texts)))
    for fold in folds:
        test_texts = get_texts(fold.test)
        assert test_texts == [texts[index] for index in fold.test_indices] != []
        assert get_texts(fold.train) == [text for text in texts if text not in test_texts]


def test_documents_stay_whole():
    partition = split_into_folds(create_corpus([3, 4, 5] * 5), 5, seed=0)
    assert sum(map(len, get_test_ids(partition))) == 15
    assert [len(fold.test_indices) for fold in partition.folds] == [12] * 5
    assert partition.messages == []


def test_seed_determines_folds():
    documents = create_corpus([3] * 20)
    assert split_into_folds(documents, 5, seed=1) == split_into_folds(documents, 5, seed=1)
    assert split_into_folds(documents, 5, seed=1) != split_into_folds(documents, 5, seed=2)


@pytest.mark.parametrize("sentence_counts", [[100], [50, 50], [25] * 4, [90, 2, 2, 2, 2, 2], [1] * 100])
def test_few_or_no_documents_give_balanced_blocks(sentence_counts):
    partition = split_into_folds(create_corpus(sentence_counts), 5, seed=0)
    for fold in partition.folds:
        assert 15 <= len(fold.test_indices) <= 25
        block_starts = [index for index in fold.test_indices if index - 1 not in fold.test_indices]
        assert len(block_starts) <= 4
    assert "blocks of consecutive sentences" in partition.messages[0]


def test_near_duplicate_documents_share_a_fold():
    originals = [[f"text {index} {part}" for part in "abcd"] for index in range(10)]
    copies = [[*map(str.upper, texts[:3]), f"update {index}"] for index, texts in enumerate(originals)]
    partition = split_into_folds(create_documents(originals + copies), 5, seed=0)
    for test_ids in get_test_ids(partition):
        assert set(Counter(int(document_id) % 10 for document_id in test_ids).values()) == {2}
    assert partition.messages == []


def test_repeated_sentences_cost_no_training_data():
    documents = create_documents([[f"text {index}"] for index in range(50)] * 4)
    assert [len(get_texts(fold.train)) for fold in split_into_folds(documents, 5, seed=0).folds] == [160] * 5


def test_common_sentence_does_not_join_documents():
    documents = create_documents(
        [["Scores", f"text {index} a", f"text {index} b"] for index in range(10)] + [["Scores"]]
    )
    partition = split_into_folds(documents, 5, seed=0)
    assert {len(fold.test_indices) for fold in partition.folds} == {6, 7}
    assert not any("Scores" in get_texts(fold.train) for fold in partition.folds)
    assert "repeats them: 44" in partition.messages[0]


def test_too_few_distinct_sentences_are_rejected():
    with pytest.raises(NerdistError, match="at least 5 distinct sentences, and the corpus has 2"):
        split_into_folds(create_documents([["New York", "new york", "NewYork", "Paris"]] * 9), 5, seed=0)


def test_larger_subsample_contains_smaller():
    documents = create_corpus([5] * 8)
    small, large = (get_texts(subsample_documents(documents, count, seed=0)) for count in (7, 18))
    assert (len(small), len(large)) == (7, 18)
    assert set(small) < set(large)
