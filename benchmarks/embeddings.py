"""Compares contextual string embeddings with Flair's, from the same files, which Flair creates with random weights."""

from pathlib import Path

from benchmarks.harness import (
    BenchmarkConfig,
    Metrics,
    SuiteResult,
    compare_runs,
    count_tokens,
    dispatch,
    measure_interleaved,
    measure_module,
    measure_seconds,
    read_sentences,
)
from nerdist.corpus import Sentence
from nerdist.runtime import configure_openmp

DIRECTIONS = ("forward", "backward")
_SAMPLE_STRIDES = {1024: 4, 2048: 12}  # by hidden size: one dev sentence in this many is embedded
_FLAIR_BATCH_SIZES = (32, 128)
_COMPARED_SENTENCE_COUNT = 12


def get_model_paths(directory: str, hidden: str) -> list[str]:
    return [str(Path(directory, f"{direction}-{hidden}.pt")) for direction in DIRECTIONS]


def read_sample(corpus_path: str, hidden: str) -> list[Sentence]:
    return read_sentences(corpus_path)[:: _SAMPLE_STRIDES[int(hidden)]]


def create_and_compare_models(directory: str, corpus_path: str, hidden: str) -> Metrics:
    """Creates the model files. Returns the largest differences from Flair's embeddings of a few sentences."""
    from benchmarks.peers.flair_embeddings import embed_sentences, save_random_models
    from nerdist.kernels import Kernels, select_kernels
    from nerdist.model import IndexedCorpus
    from nerdist.model.embeddings.char_lm.embedder import read_char_lm

    model_paths = get_model_paths(directory, hidden)
    sentences = read_sample(corpus_path, hidden)[:_COMPARED_SENTENCE_COUNT]
    save_random_models(model_paths, int(hidden))
    flair_embeddings, _ = embed_sentences(model_paths, sentences, batch_size=32)
    expected = flair_embeddings.cpu()
    embedder = read_char_lm(model_paths)
    metrics = {"largest": expected.abs().max().item()}
    for name, kernels in (("float32", Kernels()), ("kernels", select_kernels())):
        actual = embedder.embed(IndexedCorpus.from_sentences(sentences), kernels).cpu()
        metrics[name] = (actual - expected).abs().max().item()
    return metrics


def measure_embedding(directory: str, corpus_path: str, hidden: str) -> Metrics:
    """Measures nerdist's tokens per second."""
    from nerdist.kernels import select_kernels
    from nerdist.model import IndexedCorpus
    from nerdist.model.embeddings.char_lm.embedder import read_char_lm

    embedder = read_char_lm(get_model_paths(directory, hidden))
    kernels = select_kernels()
    sentences = read_sample(corpus_path, hidden)
    embedder.embed(IndexedCorpus.from_sentences([Sentence(["Warming", "up"])]), kernels)
    seconds = measure_seconds(lambda: embedder.embed(IndexedCorpus.from_sentences(sentences), kernels))
    return {"embed": count_tokens(sentences) / seconds}


def run_suite(config: BenchmarkConfig) -> SuiteResult:
    _, dev_path, _ = config.get_conll_paths()
    measurements = []
    table = [["Hidden units", "Largest value", "Largest difference in float32", "On the fast kernels"]]
    for hidden in _SAMPLE_STRIDES:
        arguments = (config.work_directory, dev_path, hidden)
        errors = measure_module("embeddings", "create_and_compare_models", *arguments)
        table.append(
            [f"{hidden:,}", f"{errors['largest']:.2f}", f"{errors['float32']:.1e}", f"{errors['kernels']:.1e}"]
        )
        flair_commands = [
            ("peers.flair_embeddings", "measure_embedding", *arguments, batch_size) for batch_size in _FLAIR_BATCH_SIZES
        ]
        commands = {
            "nerdist": ("embeddings", "measure_embedding", *arguments),
            "flair": max(flair_commands, key=lambda command: measure_module(*command)["embed"]),
        }
        runs = measure_interleaved(commands, config.run_count)
        measurements.append(
            compare_runs(
                runs["nerdist"]["embed"],
                runs["flair"]["embed"],
                workload=f"language-model embeddings, {hidden:,} units",
                unit="tokens/s",
                peer="Flair",
                goal=2,
            )
        )
    return SuiteResult(measurements, table)


if __name__ == "__main__":
    configure_openmp()
    dispatch(create_and_compare_models, measure_embedding)
