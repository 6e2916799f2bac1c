"""Checks an export against the model that it was made from."""

import importlib.util
import random
import string
import sys
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import cast
from zipfile import ZipFile

from nerdist.corpus import Document, Sentence, get_sentences
from nerdist.errors import NerdistError
from nerdist.model.features.tag_set import SpansBySentence
from nerdist.model.nested import NestedModel
from nerdist.model.tagger.part import Tagger

_DOCUMENT_COUNT = 30
_SENTENCES_PER_DOCUMENT = 4
_WORDS_PER_DOCUMENT = 40
_MAX_SENTENCE_LENGTH = 40
_UNKNOWN_WORD_COUNT = 100
_UNKNOWN_WORD_LENGTH = 12
_MIN_MARGINAL = 0.01
# The tolerance for the summed differences of the spans' scores: a fraction of their summed scores, plus a constant.
# Quantization, which the model's own kernels use too, moves some spans across the threshold.
_RELATIVE_TOLERANCE = 0.05
_ABSOLUTE_TOLERANCE = 2


def verify_export(model: NestedModel, exported_model: NestedModel, wheel_path: Path, package_name: str) -> None:
    """Raises NerdistError unless `exported_model` agrees with `model`, and the wheel's model with `exported_model`."""
    documents = _generate_documents(model)
    compare_spans(model.predict_spans(documents), exported_model.predict_spans(documents), "entities")
    compare_spans(
        model.predict_marginals(documents, _MIN_MARGINAL),
        exported_model.predict_marginals(documents, _MIN_MARGINAL),
        "span probabilities",
    )
    token_lists = [sentence.tokens for sentence in get_sentences(documents)]
    with import_wheel(wheel_path, package_name) as package:
        if package.load().predict(token_lists) != exported_model.predict(token_lists):
            raise NerdistError("The export failed its check: the wheel and the ONNX files give different entities.")


def compare_spans(expected: SpansBySentence, actual: SpansBySentence, description: str) -> None:
    """Raises NerdistError if the spans' scores differ by more than the tolerance. A missing span has a score of 0."""
    expected_scores = _sum_scores(expected)
    actual_scores = _sum_scores(actual)
    keys = expected_scores.keys() | actual_scores.keys()
    difference = sum(abs(expected_scores[key] - actual_scores[key]) for key in keys)
    total = sum(max(expected_scores[key], actual_scores[key]) for key in keys)
    if not difference <= _RELATIVE_TOLERANCE * total + _ABSOLUTE_TOLERANCE:  # NaN fails too
        raise NerdistError(
            f"The export failed its check: its {description} differ from the model's by {difference / total:.0%} on "
            "generated sentences. Nothing was written. Try again with --no-quantize."
        )


@contextmanager
def import_wheel(wheel_path: Path, package_name: str) -> Iterator[ModuleType]:
    """Yields the wheel's package, imported under a unique name so that it cannot replace an imported module."""
    module_name = f"{package_name}_{uuid.uuid4().hex}"
    with TemporaryDirectory(ignore_cleanup_errors=True) as directory, ZipFile(wheel_path) as archive:
        archive.extractall(directory)
        spec = importlib.util.spec_from_file_location(module_name, Path(directory, package_name, "__init__.py"))
        assert spec is not None and spec.loader is not None
        package = importlib.util.module_from_spec(spec)
        sys.modules[module_name] = package
        try:
            spec.loader.exec_module(package)
            yield package
        finally:
            for name in [name for name in list(sys.modules) if name.partition(".")[0] == module_name]:
                del sys.modules[name]


def _sum_scores(spans_by_sentence: SpansBySentence) -> defaultdict[tuple[int, int, int, str], float]:
    scores = defaultdict[tuple[int, int, int, str], float](float)
    for sentence_index, spans in enumerate(spans_by_sentence):
        for span in spans:
            scores[sentence_index, span.start, span.end, span.label] += span.score or 0
    return scores


def _generate_documents(model: NestedModel) -> list[Document]:
    """Returns random sequences of the model's words and of unknown words. They repeat in a document, so they vote."""
    rng = random.Random(0)
    words = _list_words(cast(list[Tagger], model.parts), rng)
    documents = []
    for _ in range(_DOCUMENT_COUNT):
        document_words = rng.choices(words, k=_WORDS_PER_DOCUMENT)
        lengths = [rng.randint(1, _MAX_SENTENCE_LENGTH) for _ in range(_SENTENCES_PER_DOCUMENT)]
        documents.append(Document([Sentence(rng.choices(document_words, k=length)) for length in lengths]))
    return documents


def _list_words(taggers: Sequence[Tagger], rng: random.Random) -> list[str]:
    """Returns words on whose vectors `max_vectors` has no effect: those with a learned row, and random strings."""
    known_words = sorted({word for tagger in taggers for word in tagger.vocabulary.words})
    unknown_words = [
        "".join(rng.choices(string.ascii_letters, k=_UNKNOWN_WORD_LENGTH)) for _ in range(_UNKNOWN_WORD_COUNT)
    ]
    return known_words + unknown_words
