import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from nerdist.corpus import Document, Sentence, get_sentences, split_train_dev
from nerdist.errors import NerdistError


def create_corpus(sentence_counts):
    """Returns a document for each count. Each sentence is one unique token."""
    documents = []
    for document_index, sentence_count in enumerate(sentence_counts):
        sentences = [Sentence([f"{document_index}.{index}"]) for index in range(sentence_count)]
        documents.append(Document(sentences, str(document_index)))
    return documents


def get_sorted_tokens(documents):
    return sorted(sentence.tokens[0] for sentence in get_sentences(documents))


def select_dev(sentence_counts, seed=0):
    _, dev = split_train_dev(create_corpus(sentence_counts), dev_fraction=0.1, seed=seed)
    return dev


@given(st.lists(st.integers(1, 40), min_size=1, max_size=12), st.floats(0.01, 0.99), st.integers(0, 9))
def test_split_partitions_corpus(sentence_counts, dev_fraction, seed):
    assume(sum(sentence_counts) > 1)
    documents = create_corpus(sentence_counts)
    train, dev = split_train_dev(documents, dev_fraction=dev_fraction, seed=seed)
    assert train
    assert dev
    assert get_sorted_tokens(train + dev) == get_sorted_tokens(documents)
    target_count = dev_fraction * sum(sentence_counts)
    assert target_count / 1.5 - 1 <= len(get_sentences(dev)) <= target_count * 1.5 + 1


def test_documents_stay_whole():
    assert [len(document.sentences) for document in select_dev([5] * 40, seed=1)] == [5] * 4


def test_seed_determines_split():
    dev = select_dev([5] * 40, seed=1)
    assert select_dev([5] * 40, seed=1) == dev
    assert select_dev([5] * 40, seed=2) != dev


@pytest.mark.parametrize("sentence_counts", [[100], [50, 50], [99, 1]])
def test_large_documents_split_by_sentence(sentence_counts):
    assert len(get_sentences(select_dev(sentence_counts))) == 10


def test_single_sentence_is_rejected():
    with pytest.raises(NerdistError, match="at least 2 sentences"):
        split_train_dev([*create_corpus([1]), Document([Sentence([])])], dev_fraction=0.1, seed=0)


def test_invalid_fraction_is_rejected():
    with pytest.raises(NerdistError, match="between 0 and 1"):
        split_train_dev(create_corpus([9]), dev_fraction=1, seed=0)
