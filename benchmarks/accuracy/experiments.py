"""The experiments of experiments.yaml, with their paths resolved."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from nerdist.config import TrainerConfig, load_pretraining_config, load_settings

EXPERIMENT_DEFINITIONS = yaml.safe_load(Path(__file__).with_name("experiments.yaml").read_text())
EXPERIMENT_NAMES = list(EXPERIMENT_DEFINITIONS["experiments"])
PRETRAIN = "pretrain"  # in place of a recipe, marks an experiment that trains language models


@dataclass(frozen=True)
class BenchmarkPaths:
    """The directories that the command line names."""

    corpora_directory: Path
    vectors_directory: Path | None
    work_directory: Path

    def get_model_directory(self, experiment_name: str) -> Path:
        return self.work_directory / "models" / experiment_name

    def find_pipeline(self, name: str) -> str:
        """Returns the directory of a spaCy pipeline in `vectors_directory`, or `name` if it is not there."""
        if self.vectors_directory:
            for pattern in (f"{name}*/vocab", f"{name}/{name}-*/vocab"):
                for vocab_directory in self.vectors_directory.glob(pattern):
                    return str(vocab_directory.parent)
        return name


@dataclass(frozen=True)
class Experiment:
    """One training of a recipe on a corpus."""

    name: str
    corpus: str
    recipe: str
    split_paths: dict[str, Path]
    overrides: dict[str, Any]
    caps: dict[str, Any]  # the overrides that only save time
    dependency: str | None  # the experiment that trains its language model
    on_poleval: bool  # whether it is also scored on PolEval 2018

    @classmethod
    def from_name(cls, name: str, paths: BenchmarkPaths, *, capped: bool) -> Self:
        definition = EXPERIMENT_DEFINITIONS["experiments"][name]
        corpus = EXPERIMENT_DEFINITIONS["corpora"][definition["corpus"]]
        caps = definition.get("cap", {}) if capped else {}
        corpus_overrides = {} if definition["recipe"] == PRETRAIN else corpus["set"]
        overrides = corpus_overrides | definition.get("set", {}) | caps
        if overrides.get("vectors"):
            overrides["vectors"] = paths.find_pipeline(overrides["vectors"])
        dependency = overrides.get("language_model")
        if dependency:
            overrides["language_model"] = str(paths.get_model_directory(dependency))
        splits = definition.get("splits", ("train", "dev", "test"))
        return cls(
            name=name,
            corpus=definition["corpus"],
            recipe=definition["recipe"],
            split_paths={split: paths.corpora_directory / corpus[split] for split in splits if split in corpus},
            overrides=overrides,
            caps=caps,
            dependency=dependency,
            on_poleval=definition.get("poleval", False),
        )

    @property
    def settings(self) -> TrainerConfig:
        if self.recipe == PRETRAIN:
            return load_pretraining_config(self.overrides)
        return load_settings(self.recipe, self.overrides)
