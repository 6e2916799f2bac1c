"""The command line that the accuracy and distillation benchmarks share."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Collection
from fnmatch import fnmatch
from pathlib import Path

from benchmarks.accuracy.experiments import BenchmarkPaths
from nerdist.runtime import configure_libraries


def create_parser(program: str, description: str) -> ArgumentParser:
    parser = ArgumentParser(prog=program, description=description)
    parser.add_argument("corpora", type=Path, help="the directory that holds the experiments' corpora")
    parser.add_argument("--work", type=Path, required=True, help="the directory for the models and MLflow's store")
    parser.add_argument("--vectors", type=Path, help="a directory of spaCy pipelines that are not installed")
    parser.add_argument("--only", nargs="*", default=["*"], metavar="NAME", help="experiments, such as 'dutch-*'")
    parser.add_argument("--time", action="store_true", help="also time prediction, which needs an idle machine")
    parser.add_argument("--write", action="store_true", help="write the results into the docs")
    return parser


def start_benchmark(parser: ArgumentParser, all_names: Collection[str]) -> tuple[Namespace, list[str], BenchmarkPaths]:
    """Parses the arguments and enters the work directory. Returns the options, the experiments to run and the paths."""
    options = parser.parse_args()
    names = [name for pattern in options.only for name in all_names if fnmatch(name, pattern)]
    if options.only and not names:
        parser.error(f"no experiment matches --only. Choose from: {', '.join(all_names)}")
    configure_libraries()
    paths = BenchmarkPaths(
        corpora_directory=options.corpora.resolve(),
        vectors_directory=options.vectors.resolve() if options.vectors else None,
        work_directory=options.work.resolve(),
    )
    paths.work_directory.mkdir(parents=True, exist_ok=True)
    os.chdir(paths.work_directory)
    return options, names, paths
