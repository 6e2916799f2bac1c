"""Measures nerdist and its peers, on the GPU if torch detects one."""

from argparse import ArgumentParser
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import report
from benchmarks.harness import BenchmarkConfig
from nerdist.runtime import configure_libraries

SUITES_WITHOUT_RAY = ["network", "crf", "groups"]
SUITES = [*SUITES_WITHOUT_RAY, "command", "nested", "export", "against_spacy", "batch", "scale", "embeddings"]


def _create_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("corpora", type=Path, help="the directory that holds conll2003, genia, nkjp and poleval2018")
    parser.add_argument("--only", nargs="+", choices=SUITES, help="by default all, or on a GPU those that need no Ray")
    parser.add_argument("--english-vectors", default="en_core_web_lg", help="a spaCy pipeline's name or directory")
    parser.add_argument("--polish-vectors", default="pl_core_news_md", help="a spaCy pipeline's name or directory")
    parser.add_argument("--runs", type=int, default=3, help="how many times each measurement is repeated")
    parser.add_argument("--spacy-minutes", type=float, default=10, help="the time limit of each spaCy training")
    parser.add_argument("--work", type=Path, help="a directory that keeps trained models for later runs")
    parser.add_argument("--write", action="store_true", help="write the results into docs/performance.md")
    return parser


def _resolve_pipeline(name_or_path: str) -> str:
    path = Path(name_or_path)
    return str(path.resolve()) if path.exists() else name_or_path


def main() -> None:
    options = _create_parser().parse_args()
    configure_libraries()

    import torch

    on_gpu = torch.cuda.is_available()
    results = {}
    with TemporaryDirectory() as temporary_directory:
        config = BenchmarkConfig(
            corpora_directory=options.corpora.resolve(),
            english_vectors=_resolve_pipeline(options.english_vectors),
            polish_vectors=_resolve_pipeline(options.polish_vectors),
            work_directory=(options.work or Path(temporary_directory)).resolve(),
            run_count=options.runs,
            spacy_minutes=options.spacy_minutes,
        )
        config.work_directory.mkdir(parents=True, exist_ok=True)
        for name in options.only or (SUITES_WITHOUT_RAY if on_gpu else SUITES):
            result = import_module(f"benchmarks.{name}").run_suite(config)
            results[name] = result
            if result.table:
                print(report.format_markdown_table(result.table), end="\n\n", flush=True)
            if options.write:
                report.write_results(results, on_gpu=on_gpu)
    print(report.format_measurements(results, show_goals=True))


if __name__ == "__main__":
    main()
