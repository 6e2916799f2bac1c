"""Compares a tagger for each group with the `shared` recipe, on GENIA and NKJP: training time, speed and F1."""

from statistics import median

from benchmarks.command import train_model
from benchmarks.harness import BenchmarkConfig, Metrics, SuiteResult, format_percentage, measure_interleaved

_NKJP_EPOCHS = 2


def train_on_corpus(config: BenchmarkConfig, corpus: str, recipe: str) -> Metrics:
    """Trains `recipe` on "genia" or "nkjp", or reuses an earlier model."""
    settings: dict[str, object] = {"vectors": config.english_vectors}
    if corpus == "nkjp":
        settings = {"vectors": config.polish_vectors, "language": "pl", "epochs": _NKJP_EPOCHS}
    return train_model(config, f"{corpus}-{recipe}", config.get_jsonl_paths(corpus), recipe=recipe, **settings)


def _measure_recipe(config: BenchmarkConfig, corpus: str, recipe: str) -> list[str]:
    """Returns the table row of one model."""
    training = train_on_corpus(config, corpus, recipe)
    _, _, test_path = config.get_jsonl_paths(corpus)
    commands = {recipe: ["command", "measure_prediction", training["model"], test_path]}
    rates = measure_interleaved(commands, config.run_count)[recipe]["predict"]
    return [
        corpus.upper(),
        f"`{recipe}`",
        ", ".join(map(str, training["epochs"])),
        f"{training['seconds']:,.0f}",
        f"{median(rates):,.0f}",
        format_percentage(training["dev"]),
        format_percentage(training["test"]),
    ]


def run_suite(config: BenchmarkConfig) -> SuiteResult:
    table = [
        ["Corpus", "Recipe", "Epochs of each tagger", "Seconds to train", "Predicted tokens/s", "Dev F1", "Test F1"]
    ]
    for corpus in ("genia", "nkjp"):
        for recipe in ("default", "shared"):
            table.append(_measure_recipe(config, corpus, recipe))
    return SuiteResult(table=table)
