"""Measures `nerdist cross-validate` on CoNLL-2003, for docs/small-corpora.md.

python -m benchmarks.cross_validation swaps --corpora DIR --work DIR --set vectors=PATH
python -m benchmarks.cross_validation samples --corpora DIR --work DIR
"""

import argparse
import json
import os
import random
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import batched
from pathlib import Path
from statistics import mean
from typing import Any

from benchmarks.harness import ROOT
from nerdist.corpus import Document, get_sentences, read, write
from nerdist.jobs.cross_validation.folds import subsample_documents

_SWAP_SENTENCE_COUNT = 4000
_SWAPPED_FRACTION = 0.03
_SUSPECT_COUNTS = (50, 100, 200)
_SAMPLE_COUNT = 3
_SAMPLE_DOCUMENT_COUNT = 30
_SCORE_KEYS = ("f1", "interval", "gold")
_TRAIN_SCRIPT = """
import json, sys, nerdist
from nerdist.config import parse_overrides
result = nerdist.train(train=sys.argv[1], test=sys.argv[2], output="model", set=parse_overrides(sys.argv[3:]))
print(json.dumps({"dev": result.dev.to_dict(), "test": result.test.to_dict()}))
"""


def swap_labels(documents: Sequence[Document], fraction: float, seed: int) -> list[Document]:
    """Returns `documents` with a random other label on `fraction` of their entities."""
    rng = random.Random(seed)
    entity_labels = [span.label for sentence in get_sentences(documents) for span in sentence.entities]
    labels = sorted(set(entity_labels))
    for index in rng.sample(range(len(entity_labels)), round(fraction * len(entity_labels))):
        entity_labels[index] = rng.choice([label for label in labels if label != entity_labels[index]])
    new_labels = iter(entity_labels)
    swapped_documents = []
    for document in documents:
        sentences = []
        for sentence in document.sentences:
            entities = [span._replace(label=next(new_labels)) for span in sentence.entities]
            sentences.append(replace(sentence, entities=entities))
        swapped_documents.append(replace(document, sentences=sentences))
    return swapped_documents


def measure_swaps(corpus_directory: Path, work_directory: Path, overrides: Sequence[str], seed: int) -> dict[str, Any]:
    """Counts the swapped labels among the top suspected errors."""
    documents = subsample_documents(read(corpus_directory / "eng.train"), _SWAP_SENTENCE_COUNT, seed)
    path = work_directory / f"swapped-{seed}.conll"
    write(swap_labels(documents, _SWAPPED_FRACTION, seed), path)
    swapped_locations = set()
    for original, sentence in zip(get_sentences(documents), get_sentences(read(path)), strict=True):
        swapped_spans = set(sentence.entities) - set(original.entities)
        swapped_locations |= {(sentence.token_lines[span.start], span.start, span.end) for span in swapped_spans}

    result = _cross_validate(path, overrides)
    is_swapped = [
        (error["line"], error["start"], error["end"]) in swapped_locations for error in result["suspected_errors"]
    ]
    return {
        "entities": result["gold"],
        "swapped": len(swapped_locations),
        "f1": result["f1"],
        "swapped_among_top": {count: sum(is_swapped[:count]) for count in (*_SUSPECT_COUNTS, len(is_swapped))},
    }


def measure_samples(
    corpus_directory: Path, work_directory: Path, overrides: Sequence[str], seed: int
) -> dict[str, Any]:
    """Compares two estimates of the F1 on eng.testa of a model that `train` makes from each of the disjoint samples."""
    documents = read(corpus_directory / "eng.train")
    random.Random(seed).shuffle(documents)
    paths = [work_directory / f"sample-{seed}-{index}.conll" for index in range(_SAMPLE_COUNT)]
    for path, sample_documents in zip(paths, batched(documents, _SAMPLE_DOCUMENT_COUNT, strict=False)):
        write(sample_documents, path)
    # `train` runs one worker, so it runs beside the cross-validations.
    with ThreadPoolExecutor(1) as executor:
        trainings = executor.map(lambda path: _train(path, corpus_directory / "eng.testa", overrides), paths)
        cross_validations = [_cross_validate(path, overrides) for path in paths]
    samples = []
    for training, cross_validation in zip(trainings, cross_validations):
        scores = {"testa": training["test"], "held_out": training["dev"], "cross_validated": cross_validation}
        samples.append({name: {key: score[key] for key in _SCORE_KEYS} for name, score in scores.items()})
    mean_errors = {
        name: mean(abs(sample[name]["f1"] - sample["testa"]["f1"]) for sample in samples)
        for name in ("held_out", "cross_validated")
    }
    return {"samples": samples, "mean_absolute_error": mean_errors}


def _train(path: Path, test_path: Path, overrides: Sequence[str]) -> dict[str, Any]:
    return _run_python(["-c", _TRAIN_SCRIPT, path, test_path, *overrides], path.parent)


def _cross_validate(path: Path, overrides: Sequence[str]) -> dict[str, Any]:
    options = ["--train", path, "--json", "--html", path.with_suffix(".html")]
    options += [f"--set={override}" for override in overrides]
    return _run_python(["-m", "nerdist", "cross-validate", *options], path.parent)


def _run_python(arguments: Sequence[str | Path], work_directory: Path) -> dict[str, Any]:
    """Runs Python on this checkout, with MLflow's store in `work_directory`, and returns the JSON that it prints."""
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.run(command, cwd=work_directory, env=environment, stdout=subprocess.PIPE, check=True)
    return json.loads(process.stdout)


def main() -> None:
    measurements = {"swaps": measure_swaps, "samples": measure_samples}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measurement", choices=measurements)
    parser.add_argument("--corpora", type=Path, required=True, help="the directory that contains conll2003/")
    parser.add_argument("--work", type=Path, required=True, help="a directory for the samples, reports and MLflow")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting; paths are absolute")
    parser.add_argument("--seed", type=int, default=0, help="selects the documents and the swapped labels")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    corpus_directory = arguments.corpora.resolve() / "conll2003"
    measure = measurements[arguments.measurement]
    print(json.dumps(measure(corpus_directory, arguments.work.resolve(), arguments.set, arguments.seed), indent=2))


if __name__ == "__main__":
    main()
