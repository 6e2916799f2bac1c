"""`nerdist tune` with the defaults of a cluster's head node: its Ray, its data directory and its persistent storage."""

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from nerdist.cli import main
from nerdist.config import Recipe
from nerdist.corpus.sample import write_sample
from nerdist.runtime import get_cluster_config_path, override_environment


def tune_conll(arguments: Sequence[str]) -> None:
    """Runs `nerdist tune` with `arguments`. Unless they have a recipe or --train, it selects the corpora itself."""
    is_head_node = get_cluster_config_path().exists()
    environment = {"RAY_ADDRESS": os.environ.get("RAY_ADDRESS", "auto")} if is_head_node else {}
    with TemporaryDirectory() as temporary_directory, override_environment(environment):
        default_arguments = _build_default_arguments(arguments, Path(temporary_directory))
        main(["tune", *map(str, default_arguments), *arguments])  # the last occurrence of an option takes precedence


def _build_default_arguments(arguments: Sequence[str], temporary_directory: Path) -> list[str | Path]:
    """Returns the arguments that precede the user's. Files that they name are written to `temporary_directory`."""
    options = _parse_corpus_options(arguments)
    models_directory = Path(os.environ.get("NERDIST_STORAGE") or ".", "models")
    has_recipe = bool(arguments) and not arguments[0].startswith("-")
    if options.train or has_recipe:
        return ["--output", models_directory / "tuned"]

    data_directory = options.data or Path.home() / "data"
    configurations = _select_configurations(data_directory, options.only)
    if configurations:
        print(f"Tuning on the CoNLL corpora in {data_directory}: {', '.join(configurations)}.", file=sys.stderr)
        recipe_path = temporary_directory / "conll.yaml"
        recipe_path.write_text(yaml.safe_dump({"extends": "conll", "configurations": configurations}, sort_keys=False))
        return [recipe_path, "--data", data_directory, "--output", models_directory / "conll"]

    print(f"There is no CoNLL corpus in {data_directory}. Tuning on the bundled synthetic sample.", file=sys.stderr)
    write_sample(temporary_directory)
    split_options = [f"--{split}={temporary_directory / split}.jsonl" for split in ("train", "dev", "test")]
    return [*split_options, "--output", models_directory / "sample", "--trials", "3", "--set", "epochs=3"]


def _parse_corpus_options(arguments: Sequence[str]) -> Namespace:
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--train")
    parser.add_argument("--only", action="append")
    options, _ = parser.parse_known_args(arguments)
    return options


def _select_configurations(data_directory: Path, names: list[str] | None) -> dict[str, dict[str, Any]]:
    """Returns the conll recipe's configurations in `names`, or else those whose training file exists.

    Optional files that are missing are removed from them.
    """
    configurations = Recipe("conll").configurations
    if not names:
        names = [name for name, values in configurations.items() if (data_directory / values["train"]).exists()]
    elif not set(names) <= set(configurations):
        return configurations  # `nerdist tune` reports the unknown name
    selected = {name: configurations[name] for name in names}
    for name, values in selected.items():
        for key in ("dev", "test", "vectors"):
            if key in values and not (data_directory / values[key]).exists():
                missing_path = data_directory / values.pop(key)
                print(f"{name} runs without {missing_path}, which does not exist.", file=sys.stderr)
    return selected
