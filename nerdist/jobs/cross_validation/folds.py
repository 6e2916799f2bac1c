"""Dividing a corpus into folds, such that no fold trains on a sentence of its own test data."""

import random
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass
from itertools import batched, chain
from unicodedata import normalize

from nerdist.corpus import Document, Sentence, get_sentences
from nerdist.corpus.splitting import partition_sentences
from nerdist.errors import NerdistError

type _SentenceIndices = list[int]  # of sentences that go into the same fold, counted across the corpus

_MAX_DOCUMENT_SIZE_RATIO = 1.5  # to the mean size of a fold; a longer document is divided among folds
_MAX_BLOCK_SIZE = 50  # sentences
_MIN_BLOCKS_PER_FOLD = 2
_MIN_TRAIN_SENTENCE_COUNT = 2  # one of them becomes dev


@dataclass(frozen=True, kw_only=True)
class Fold:
    """One division of the corpus. Documents and sentences are in corpus order."""

    train: list[Document]  # the sentences of the other folds, except those that also occur in `test`
    test: list[Document]
    test_indices: list[int]  # of the sentences of `test` in the corpus


@dataclass(frozen=True, kw_only=True)
class Partition:
    """Folds whose test data covers each non-empty sentence once."""

    folds: list[Fold]
    messages: list[str]  # where it is not a plain split by document


def split_into_folds(documents: Sequence[Document], fold_count: int, seed: int) -> Partition:
    """Divides `documents` into folds of about equally many sentences.

    A document stays whole and with its duplicates, unless it is too long for a fold or there are too few. Sentences
    without a document stay with their neighbours, which probably come from the same text.
    """
    keys = list(map(_get_duplicate_key, get_sentences(documents)))
    non_empty_documents = _index_documents(documents, keys)
    sentence_count = sum(map(len, non_empty_documents))
    for max_document_size in (_MAX_DOCUMENT_SIZE_RATIO * sentence_count / fold_count, 1):
        units = _create_units(non_empty_documents, keys, max_document_size, fold_count)
        if len(units) >= fold_count:
            break
    else:
        raise NerdistError(
            f"{fold_count} folds need at least {fold_count} distinct sentences, and the corpus has {len(units)}. "
            "Add data, or lower --folds."
        )

    folds = []
    duplicate_count = 0
    for test_indices in _assign_units(units, fold_count, seed):
        test_keys = {keys[index] for index in test_indices}
        train_indices = {index for index, key in enumerate(keys) if key and key not in test_keys}
        if len(train_indices) < _MIN_TRAIN_SENTENCE_COUNT:
            raise NerdistError(
                f"With {fold_count} folds, one has under {_MIN_TRAIN_SENTENCE_COUNT} training sentences that its test "
                "data does not repeat. Add data, or raise --folds."
            )
        duplicate_count += sentence_count - len(train_indices) - len(test_indices)
        train = _select_sentences(documents, train_indices)
        test = _select_sentences(documents, set(test_indices))
        folds.append(Fold(train=train, test=test, test_indices=test_indices))

    messages = _describe_division(non_empty_documents, max_document_size)
    if duplicate_count:
        messages.append(
            f"Sentences left out of a fold's training data because its test data repeats them: {duplicate_count:,}."
        )
    return Partition(folds=folds, messages=messages)


def subsample_documents(documents: Sequence[Document], sentence_count: int, seed: int) -> list[Document]:
    """Returns random documents with `sentence_count` sentences, one of them truncated if necessary.

    With the same `seed`, a sample contains every smaller one.
    """
    keys = list(map(_get_duplicate_key, get_sentences(documents)))
    indices_by_document = _index_documents(documents, keys)
    random.Random(seed).shuffle(indices_by_document)
    shuffled_indices = list(chain.from_iterable(indices_by_document))
    return _select_sentences(documents, set(shuffled_indices[:sentence_count]))


def _get_duplicate_key(sentence: Sentence) -> str:
    """Returns a string that is equal for sentences that differ only in case, spacing, tokenization or Unicode form."""
    return "".join(normalize("NFKC", "".join(sentence.tokens)).casefold().split())


def _index_documents(documents: Sequence[Document], keys: Sequence[str]) -> list[_SentenceIndices]:
    """Returns the non-empty sentences of each document that has any."""
    indices_by_document = []
    start = 0
    for document in documents:
        stop = start + len(document.sentences)
        if indices := [index for index in range(start, stop) if keys[index]]:
            indices_by_document.append(indices)
        start = stop
    return indices_by_document


def _create_units(
    documents: Sequence[_SentenceIndices], keys: Sequence[str], max_document_size: float, fold_count: int
) -> list[_SentenceIndices]:
    """Returns the indivisible sets of sentences: documents, and blocks of consecutive single sentences."""
    pieces = []
    for document in documents:
        pieces += [document] if len(document) <= max_document_size else [[index] for index in document]
    document_units: list[_SentenceIndices] = []
    sentence_units: list[_SentenceIndices] = []
    for original_index, indices in _cluster_duplicates(pieces, keys).items():
        (document_units if len(pieces[original_index]) > 1 else sentence_units).append(indices)
    sentence_units.sort(key=min)
    block_size = min(len(sentence_units) // (_MIN_BLOCKS_PER_FOLD * fold_count), _MAX_BLOCK_SIZE) or 1
    blocks = [list(chain.from_iterable(block)) for block in batched(sentence_units, block_size, strict=False)]
    return document_units + blocks


def _cluster_duplicates(pieces: Sequence[_SentenceIndices], keys: Sequence[str]) -> dict[int, _SentenceIndices]:
    """Joins each piece to the cluster of longer pieces that has over half of its text, if there is one.

    Returns the sentences of each cluster, by the index of its longest piece. Two clusters are never joined, so a
    common sentence such as a dateline cannot chain unrelated documents together.
    """
    character_counts = [sum(len(keys[index]) for index in piece) for piece in pieces]
    clusters: dict[int, _SentenceIndices] = {}
    cluster_by_key: dict[str, int] = {}
    for piece_index in sorted(range(len(pieces)), key=lambda index: -character_counts[index]):
        piece_keys = [keys[index] for index in pieces[piece_index]]
        shared_counts = Counter[int]()
        for key in piece_keys:
            if key in cluster_by_key:
                shared_counts[cluster_by_key[key]] += len(key)
        originals = (cluster for cluster, count in shared_counts.items() if 2 * count > character_counts[piece_index])
        cluster_index = next(originals, piece_index)
        clusters.setdefault(cluster_index, []).extend(pieces[piece_index])
        for key in piece_keys:
            cluster_by_key.setdefault(key, cluster_index)
    return clusters


def _assign_units(units: Sequence[_SentenceIndices], fold_count: int, seed: int) -> list[_SentenceIndices]:
    """Returns the sorted sentences of each fold. Each unit, the longest first, goes to the smallest fold so far."""
    shuffled_units = random.Random(seed).sample(units, len(units))
    folds: list[_SentenceIndices] = [[] for _ in range(fold_count)]
    for unit in sorted(shuffled_units, key=len, reverse=True):
        min(folds, key=len).extend(unit)
    return list(map(sorted, folds))


def _select_sentences(documents: Sequence[Document], indices: Container[int]) -> list[Document]:
    _, selected = partition_sentences(documents, indices)
    return selected


def _describe_division(documents: Sequence[_SentenceIndices], max_document_size: float) -> list[str]:
    if all(len(document) == 1 for document in documents):
        return ["No document has several sentences, so the folds consist of blocks of consecutive sentences."]
    divided_count = sum(len(document) > max(max_document_size, 1) for document in documents)
    if not divided_count:
        return []
    return [
        f"Documents divided among folds, in blocks of consecutive sentences: {divided_count:,} of {len(documents):,}. "
        "Blocks of one document share names, so expect a lower F1 on new documents."
    ]
