"""Flair's contextual string embeddings."""

import torch
from flair import data, embeddings
from flair.models import LanguageModel

from benchmarks.embeddings import DIRECTIONS, get_model_paths, read_sample
from benchmarks.harness import Metrics, count_tokens, dispatch, measure_seconds
from nerdist.corpus import Sentence


def save_random_models(model_paths: list[str], hidden: int) -> None:
    """Saves a forward and a backward language model over ASCII, with random weights."""
    dictionary = data.Dictionary()
    for character in map(chr, [10, *range(32, 127)]):
        dictionary.add_item(character)
    torch.manual_seed(0)
    for direction, path in zip(DIRECTIONS, model_paths):
        model = LanguageModel(dictionary, direction == "forward", hidden, nlayers=1)
        # With the default initialization all states are near zero, so any two implementations would agree.
        model.encoder.weight.data.normal_(0, 3)
        model.save(path)


def embed_sentences(model_paths: list[str], sentences: list[Sentence], batch_size: int) -> tuple[torch.Tensor, float]:
    """Returns the embeddings, [tokens, width], and the seconds that they took.

    Flair's sentences are built and sorted by length before timing starts, which favours it.
    """
    models = [embeddings.FlairEmbeddings(path) for path in model_paths]
    flair_sentences = [data.Sentence(sentence.tokens) for sentence in sentences]
    sorted_sentences = sorted(flair_sentences, key=lambda sentence: len(sentence.to_tokenized_string()))

    def embed_batches() -> None:
        for start in range(0, len(sorted_sentences), batch_size):
            for model in models:
                model.embed(sorted_sentences[start : start + batch_size])

    with torch.no_grad():
        models[0].embed(data.Sentence(["Warming", "up"]))
        seconds = measure_seconds(embed_batches)
    tokens = [token for sentence in flair_sentences for token in sentence]
    directions = [torch.stack([token.get_embedding([model.name]) for token in tokens]) for model in models]
    return torch.cat(directions, 1), seconds


def measure_embedding(directory: str, corpus_path: str, hidden: str, batch_size: str) -> Metrics:
    sentences = read_sample(corpus_path, hidden)
    _, seconds = embed_sentences(get_model_paths(directory, hidden), sentences, int(batch_size))
    return {"embed": count_tokens(sentences) / seconds}


if __name__ == "__main__":
    dispatch(measure_embedding)
