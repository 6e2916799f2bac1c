"""Compares an encoder's subword vectors with spaCy's vectors, on small Dutch, Spanish and Polish training sets.

Run it as `python -m benchmarks.vectors CORPORA_DIRECTORY`. It prints the table of docs/vectors.md.
"""

import argparse
import random
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.harness import read_sentences
from nerdist.config import Settings, load_settings
from nerdist.corpus import Sentence
from nerdist.model import NestedModel, WordVectors, read_vectors
from nerdist.model.evaluation import score_model
from nerdist.nesting import plan_groups
from nerdist.training import TrainingData, train_tagger

_HELD_OUT_SENTENCE_COUNT = 150  # of the training file; they select the epoch, so the dev file only scores


@dataclass(frozen=True)
class Corpus:
    """A corpus's files, relative to the corpora directory, and the spaCy pipeline of its language."""

    train_file: str
    dev_file: str
    pipeline: str


_CORPORA = {
    "Dutch": Corpus("conll2002/ned.train", "conll2002/ned.testa", "nl_core_news_md"),
    "Spanish": Corpus("conll2002/esp.train", "conll2002/esp.testa", "es_core_news_md"),
    "Polish": Corpus("nkjp/train.jsonl", "nkjp/dev.jsonl", "pl_core_news_md"),
}


def measure_f1(data: TrainingData, dev: list[Sentence], settings: Settings, vectors: WordVectors | None) -> float:
    """Trains one tagger for all groups, and returns its F1 on `dev` in percent."""
    groups = tuple(plan_groups(data.train, settings))
    tagger = train_tagger(data.create_spec(settings, groups, vectors))
    model = NestedModel([replace(tagger, vectors=vectors)])
    return 100 * score_model(model, dev).f1


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora_directory", type=Path)
    parser.add_argument("--languages", nargs="+", choices=_CORPORA, default=list(_CORPORA))
    parser.add_argument("--pipelines", type=Path, default=Path(), help="holds the spaCy pipelines, unless installed")
    parser.add_argument("--encoder", default="FacebookAI/xlm-roberta-base")
    parser.add_argument("--sentences", type=int, default=1000)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def main() -> None:
    options = _parse_arguments()
    # With the one group of a flat corpus, `shared` is `default`.
    settings = load_settings("shared", {"epochs": options.epochs, "min_score": 0.4, "seed": options.seed})
    subword_vectors = read_vectors(options.encoder, normalize_rows=True)
    print(f"| Language | No vectors | spaCy `md` | {Path(options.encoder).name} | Both |\n|---|---|---|---|---|")
    for language in options.languages:
        corpus = _CORPORA[language]
        sentences = read_sentences(options.corpora_directory / corpus.train_file)
        sample = random.Random(options.seed).sample(sentences, options.sentences + _HELD_OUT_SENTENCE_COUNT)
        data = TrainingData(sample[: options.sentences], sample[options.sentences :])
        dev = read_sentences(options.corpora_directory / corpus.dev_file)
        spacy_vectors = read_vectors(str(options.pipelines / corpus.pipeline), normalize_rows=True)
        both_vectors = WordVectors.concatenate([spacy_vectors, subword_vectors])
        print(f"| {language} |", end="", flush=True)
        for vectors in (None, spacy_vectors, subword_vectors, both_vectors):
            print(f" {measure_f1(data, dev, settings, vectors):.1f} |", end="", flush=True)
        print()


if __name__ == "__main__":
    main()
