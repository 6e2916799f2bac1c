"""The model that `load` returns, and its predictions."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from nerdist.api.arguments import TAG_OPTIONS
from nerdist.api.corpora import read_with_warnings
from nerdist.api.documents import Documents
from nerdist.api.signatures import expand_keywords
from nerdist.corpus import Corpus, Document, ReadOptions, Sentence, Span, resolve_source
from nerdist.model.nested import NestedModel, Prediction, create_entities


class SentencePrediction(Prediction):
    """A prediction that keeps its input, so that a notebook can draw it, and `write` and `evaluate` can read it."""

    _input: Sentence
    _spans: list[Span]

    @property
    def sentence(self) -> Sentence:
        """The input with the predicted spans."""
        return replace(self._input, entities=self._spans)

    def __repr__(self) -> str:
        return repr(Prediction(*self))

    def _replace(self, /, **changes: Any) -> Prediction:  # type: ignore[override]
        return Prediction(*self)._replace(**changes)

    def _repr_html_(self) -> str:
        return Predictions([self])._repr_html_()


class Predictions(list[SentencePrediction]):
    """A list of predictions, which a notebook draws."""

    def to_pandas(self) -> Any:
        """Returns a DataFrame with a row for each prediction: its `tokens` or `text`, and its `entities`."""
        return self._to_documents().to_pandas()

    def _repr_html_(self) -> str:
        return self._to_documents()._repr_html_()

    def _to_documents(self) -> Documents:
        return Documents(Document([prediction.sentence]) for prediction in self)


class Model(NestedModel):
    """A nested model whose methods take any corpus, and whose results a notebook draws."""

    def predict(self, items: Iterable[Any] | os.PathLike[str], *, min_score: float = 0) -> Predictions:  # type: ignore[override]
        """Returns one result for each item, in order, or for each sentence of a document or of a file.

        An item is a string, a list of tokens, a record or table row with `tokens` or `text`, or a document. A string is
        always text: name a file with a `pathlib.Path`. A positive `min_score` replaces the model's own threshold.
        """
        if isinstance(items, Iterator):
            items = list(items)
        first_item = items[0] if isinstance(items, list | tuple) and items else items
        if isinstance(first_item, os.PathLike | Document | Sentence):
            items = self._read_documents(items, "items")
        return Predictions(super().predict(items, min_score=min_score))  # type: ignore[arg-type]

    @expand_keywords(ReadOptions, exclude=TAG_OPTIONS)
    def annotate(self, documents: Corpus, *, min_score: float = 0, **read_options: Any) -> Documents:
        """Returns the documents of whatever `read` takes, with the predicted entities in place of any others."""
        if isinstance(documents, list | tuple) and not documents:
            return Documents()
        unlabelled_documents = self._read_documents(documents, "documents", **read_options)
        return Documents(super().annotate(unlabelled_documents, min_score=min_score))

    def _read_documents(self, documents: Corpus, name: str, **read_options: Any) -> list[Document]:
        source = resolve_source(documents, name)
        return read_with_warnings(source, self.tokenizer, read_options, labelled=False)

    def _create_prediction(self, sentence: Sentence, spans: list[Span]) -> SentencePrediction:
        prediction = SentencePrediction(sentence.tokens, create_entities(sentence, spans))
        prediction._input = sentence
        prediction._spans = spans
        return prediction
