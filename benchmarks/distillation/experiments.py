"""The corpora and the settings of each distillation experiment."""

import random
from dataclasses import dataclass, field
from typing import Any

import nerdist
from benchmarks.accuracy.experiments import EXPERIMENT_DEFINITIONS, BenchmarkPaths
from nerdist.corpus import Document

_SAMPLE_SENTENCE_COUNTS = {"train": 500, "dev": 150}
_ENGLISH_VECTORS = "en_core_web_lg"
_ENGLISH = {"language": "en", "vectors": _ENGLISH_VECTORS}
_ROBERTA = {"teacher.transformer": "FacebookAI/roberta-base"}
_WHOLE_CORPUS = _ROBERTA | {"teacher.vectors": _ENGLISH_VECTORS}


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """A run of `distilled`, and optionally one of `default` on the same gold data."""

    title: str
    corpus: str  # a key of the accuracy benchmark's corpora
    sample_seed: int | None = None  # None trains on the whole corpus
    unlabelled: str | None = None  # relative to the corpora directory; a sample uses the rest of its corpus
    settings: dict[str, Any] = field(default_factory=dict)  # of both recipes
    student_settings: dict[str, Any] = field(default_factory=dict)
    has_baseline: bool = True

    def get_split_path(self, split: str, paths: BenchmarkPaths) -> Any:
        return paths.corpora_directory / EXPERIMENT_DEFINITIONS["corpora"][self.corpus][split]

    def load_corpora(self, paths: BenchmarkPaths) -> dict[str, Any]:
        """Returns the `train`, `dev`, `test` and `unlabelled` arguments."""
        corpora = {split: self.get_split_path(split, paths) for split in ("train", "dev", "test")}
        if self.sample_seed is None:
            return corpora | {"unlabelled": paths.corpora_directory / str(self.unlabelled)}
        return corpora | sample_documents(nerdist.read(corpora["train"]), self.sample_seed)


def sample_documents(documents: list[Document], seed: int) -> dict[str, list[Document]]:
    """Splits shuffled documents into a small train set, a small dev set, and the rest, whose labels are not read."""
    remaining_documents = list(documents)
    random.Random(seed).shuffle(remaining_documents)
    splits: dict[str, list[Document]] = {}
    for split, sentence_count in _SAMPLE_SENTENCE_COUNTS.items():
        splits[split] = []
        while sum(len(document.sentences) for document in splits[split]) < sentence_count:
            splits[split].append(remaining_documents.pop())
    return splits | {"unlabelled": remaining_documents}


def resolve_vectors(settings: dict[str, Any], paths: BenchmarkPaths) -> dict[str, Any]:
    return {key: paths.find_pipeline(value) if key.endswith("vectors") else value for key, value in settings.items()}


EXPERIMENTS = {
    **{
        f"conll2003-small-{seed}": Experiment(
            title="CoNLL-2003, small",
            corpus="conll2003",
            sample_seed=seed,
            settings=_ENGLISH,
            student_settings=_ROBERTA,
        )
        for seed in range(3)
    },
    **{f"dutch-small-{seed}": Experiment(title="Dutch, small", corpus="dutch", sample_seed=seed) for seed in range(3)},
    # The limits on epochs and tokens only save CPU time.
    "conll2003": Experiment(
        title="CoNLL-2003",
        corpus="conll2003",
        unlabelled="unlabelled/news.txt",
        settings=_ENGLISH,
        student_settings=_WHOLE_CORPUS
        | {"teacher.epochs": 8, "unlabelled_tokens": 600_000, "distillation_epochs": 4, "epochs": 8},
        has_baseline=False,
    ),
    "genia": Experiment(
        title="GENIA",
        corpus="genia",
        unlabelled="unlabelled/pubmed.txt",
        settings=_ENGLISH | {"shared": True},
        student_settings=_WHOLE_CORPUS
        | {"teacher.epochs": 5, "unlabelled_tokens": 400_000, "distillation_epochs": 4, "epochs": 6},
        has_baseline=False,
    ),
}
