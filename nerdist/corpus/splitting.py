"""Holding out part of a corpus as dev data, and selecting sentences without losing their documents."""

import random
from collections.abc import Container, Sequence

from nerdist.corpus.documents import Document, get_sentences
from nerdist.errors import NerdistError

# The factor by which a dev set of whole documents may differ from the target number of sentences.
_SIZE_TOLERANCE = 1.5


def split_train_dev(
    documents: Sequence[Document], *, dev_fraction: float, seed: int
) -> tuple[list[Document], list[Document]]:
    """Returns the train and dev documents, in corpus order.

    Dev consists of whole documents if they give about `dev_fraction` of the sentences, and otherwise of sentences.
    """
    if not 0 < dev_fraction < 1:
        raise NerdistError(f"The fraction to hold out as dev data must be between 0 and 1, not {dev_fraction}.")
    # Empty sentences do not count, so that both train and dev have some text.
    non_empty_indices = [index for index, sentence in enumerate(get_sentences(documents)) if sentence.tokens]
    sentence_count = len(non_empty_indices)
    if sentence_count < 2:
        raise NerdistError("Holding out dev data requires at least 2 sentences. Add more, or pass a --dev file.")
    target_count = min(max(round(dev_fraction * sentence_count), 1), sentence_count - 1)
    rng = random.Random(seed)

    dev_indices = set()
    dev_count = 0
    for index in rng.sample(range(len(documents)), len(documents)):
        new_count = dev_count + sum(bool(sentence.tokens) for sentence in documents[index].sentences)
        is_closer = abs(new_count - target_count) < abs(dev_count - target_count)
        if is_closer and new_count <= target_count * _SIZE_TOLERANCE and new_count < sentence_count:
            dev_indices.add(index)
            dev_count = new_count
    if dev_count * _SIZE_TOLERANCE < target_count:
        return partition_sentences(documents, set(rng.sample(non_empty_indices, target_count)))
    train = [document for index, document in enumerate(documents) if index not in dev_indices]
    dev = [document for index, document in enumerate(documents) if index in dev_indices]
    return train, dev


def partition_sentences(
    documents: Sequence[Document], selected_indices: Container[int]
) -> tuple[list[Document], list[Document]]:
    """Returns the documents of the other sentences, and those of the selected ones. Empty documents are omitted.

    `selected_indices` counts sentences across all `documents`.
    """
    remaining = []
    selected = []
    first_index = 0
    for document in documents:
        remaining_sentences = []
        selected_sentences = []
        for index, sentence in enumerate(document.sentences, start=first_index):
            if index in selected_indices:
                selected_sentences.append(sentence)
            else:
                remaining_sentences.append(sentence)
        if remaining_sentences:
            remaining.append(Document(remaining_sentences, document.id))
        if selected_sentences:
            selected.append(Document(selected_sentences, document.id))
        first_index += len(document.sentences)
    return remaining, selected
