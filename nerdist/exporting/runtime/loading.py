"""Opens the files of an export as a `NestedModel`."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self, cast

import numpy as np

from nerdist.corpus.documents import Sentence, Span
from nerdist.corpus.tokenization import Tokenizer
from nerdist.corpus.tokenizer_rules import TokenizerRules
from nerdist.errors import NerdistError
from nerdist.exporting.runtime.part import OnnxTagger
from nerdist.exporting.runtime.predictor import OnnxPredictor
from nerdist.exporting.runtime.vectors import load_vectors
from nerdist.model.features.vector_table import VectorTable
from nerdist.model.features.vocabulary import Vocabulary
from nerdist.model.nested import NestedModel
from nerdist.model.part import Part, TrainingMetadata, parse_stored_groups
from nerdist.model.tagger.delegation import Delegation
from nerdist.nesting.groups import LabelLevel
from nerdist.nesting.merging import SpanMerger

MANIFEST_FILE = "export.json"


class ExportedModel(NestedModel):
    """The model in an export's `directory`. It predicts in `thread_count` threads, by default one for each core."""

    def __init__(self, directory: Path, thread_count: int | None = None) -> None:
        if thread_count is not None and not (isinstance(thread_count, int) and thread_count > 0):
            raise NerdistError(f"thread_count must be a positive integer or None, not {thread_count!r}.")
        self._arguments = (directory, thread_count)
        manifest = json.loads((directory / MANIFEST_FILE).read_bytes())
        reader = _PartReader(directory, manifest["vectors"], thread_count or os.process_cpu_count() or 1)
        super().__init__([cast(Part, reader.read_part(description)) for description in manifest["parts"]])
        self.tokenizer = _OptionalTokenizer(self.tokenizer, manifest["package"])

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles only the arguments, as ONNX Runtime's sessions cannot be pickled."""
        return type(self), self._arguments

    def with_device(self, device: str) -> Self:
        if device not in ("auto", "cpu"):
            raise NerdistError(f"An exported model runs on the CPU, so device must be auto or cpu, not {device!r}.")
        return self


class _PartReader:
    """Reads the parts of an export, which share its tables of vectors."""

    def __init__(self, directory: Path, vector_arrays: Mapping[str, Sequence[str]], thread_count: int) -> None:
        self._directory = directory
        self._thread_count = thread_count
        self._vectors: dict[str | None, VectorTable] = {
            name: load_vectors(directory / name, array_names) for name, array_names in vector_arrays.items()
        }

    def read_part(self, description: Mapping[str, Any]) -> OnnxTagger:
        groups = parse_stored_groups(description["groups"])
        merger = SpanMerger.from_dict(description["merger"])
        tokenizer_rules = TokenizerRules.from_dict(description["tokenizer_rules"])
        delegates = []
        for delegate in description["delegates"]:
            members = frozenset(LabelLevel(*member) for member in delegate["members"])
            delegates.append((Delegation(groups, members, merger), self._read_network(delegate["network"])))
        return OnnxTagger(
            groups=groups,
            metadata=TrainingMetadata(description["settings"], merger, np.empty(0, np.int64), tokenizer_rules),
            digest=description["digest"],
            predictor=self._read_network(description["network"]),
            delegates=delegates,
        )

    def _read_network(self, description: Mapping[str, Any]) -> OnnxPredictor:
        vocabulary = Vocabulary(description["words"], description["characters"])
        vectors = self._vectors.get(description["vectors"])
        return OnnxPredictor(self._directory / description["directory"], vocabulary, vectors, self._thread_count)


class _OptionalTokenizer(Tokenizer):
    """A tokenizer that names the wheel's extra if spaCy is not installed."""

    def __init__(self, tokenizer: Tokenizer, package_name: str) -> None:
        super().__init__(tokenizer.language, tokenizer.rules)
        self._package_name = package_name

    def __call__(self, text: str, entities: Sequence[Span] = ()) -> Sentence:
        try:
            return super().__call__(text, entities)
        except ModuleNotFoundError as error:
            if error.name != "spacy":
                raise
            raise NerdistError(
                "Raw text needs spaCy, which is not installed. Pass lists of tokens, or install the wheel of "
                f"{self._package_name} with its extra: pip install 'WHEEL_FILE[text]'"
            ) from None
