"""Flair's SequenceTagger at the sizes of `aligned`. It has no gates or highways, so it does less work."""

import logging
from collections.abc import Iterable

from flair import data, embeddings
from flair.models import SequenceTagger
from torch import Tensor

from benchmarks.harness import Metrics, dispatch, read_sentences
from benchmarks.peers.timing import CHAR_WIDTH, STEP_COUNT, WIDTH, get_labels, get_words, measure_peer_throughput
from nerdist.corpus import Sentence


def _create_dictionary(items: Iterable[str], *, add_unk: bool = True) -> data.Dictionary:
    dictionary = data.Dictionary(add_unk=add_unk)
    for item in sorted(items):
        dictionary.add_item(item)
    return dictionary


def _convert_sentence(sentence: Sentence) -> data.Sentence:
    flair_sentence = data.Sentence(sentence.tokens)
    for span in sentence.entities:
        flair_sentence[span.start : span.end].add_label("ner", span.label)
    return flair_sentence


def measure_throughput(train_path: str, test_path: str, *, width: int = WIDTH, step_count: int = STEP_COUNT) -> Metrics:
    logging.getLogger("flair").setLevel(logging.ERROR)
    train = read_sentences(train_path)
    test = read_sentences(test_path)
    words = get_words(train + test)
    labels = _create_dictionary(get_labels(train), add_unk=False)
    labels.span_labels = True
    word_embeddings = embeddings.OneHotEmbeddings(_create_dictionary(words), embedding_length=width)
    char_embeddings = embeddings.CharacterEmbeddings(_create_dictionary(set("".join(words))), CHAR_WIDTH, width)
    stacked_embeddings = embeddings.StackedEmbeddings([word_embeddings, char_embeddings])
    model = SequenceTagger(stacked_embeddings, labels, "ner", hidden_size=width, reproject_embeddings=False)

    def collate(sentences: list[Sentence]) -> list[data.Sentence]:
        return [_convert_sentence(sentence) for sentence in sentences]

    def compute_loss(batch: list[data.Sentence]) -> Tensor:
        loss, _ = model.forward_loss(batch)
        return loss / len(batch)

    def predict(batch_size: int) -> None:
        model.predict([data.Sentence(sentence.tokens) for sentence in test], mini_batch_size=batch_size)

    return measure_peer_throughput(
        model,
        train=train,
        test=test,
        step_count=step_count,
        collate=collate,
        compute_loss=compute_loss,
        predict=predict,
    )


if __name__ == "__main__":
    dispatch(measure_throughput)
