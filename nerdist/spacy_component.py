"""The component behind `nlp.add_pipe("nerdist", config={"model": ...})`, which spaCy finds through an entry point."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spacy.language import Language
from spacy.tokens import Doc, Span
from spacy.util import minibatch

from nerdist import api
from nerdist.corpus import Sentence
from nerdist.errors import NerdistError
from nerdist.model.inputs import check_min_score

if TYPE_CHECKING:
    from nerdist.model import NestedModel

_OPTIONS_FILE = "component.json"


@dataclass(frozen=True)
class Options:
    """The component's config, other than the model."""

    spans_key: str = "sc"
    min_score: float = 0.0
    labels: list[str] | None = None  # None selects every label
    annotate_ents: bool = False

    def __post_init__(self) -> None:
        check_min_score(self.min_score)
        if self.labels is not None and not (isinstance(self.labels, list) and self.labels):
            raise NerdistError(f"labels must be a list of at least one label, or None for all, not {self.labels!r}.")


class Component:
    """A pipeline component that writes a nerdist model's entities to `doc.spans`, and optionally to `doc.ents`.

    It tags each doc's text with the model's tokenizer, and expands a span that ends inside one of the doc's tokens.
    """

    def __init__(self, model: str | None, **options: Any) -> None:
        """`options` are fields of `Options`. One that is None takes its saved value in `from_disk`, or its default."""
        self._explicit_options = {name: value for name, value in options.items() if value is not None}
        self.options = Options(**self._explicit_options)
        self._model_path = model
        self._model: NestedModel | None = None

    @property
    def nested_model(self) -> NestedModel:
        """The model, loaded on first use because a saved pipeline contains its own copy.

        spaCy would read a property named `model` as soon as the component is added.
        """
        if self._model is None:
            if self._model_path is None:
                raise NerdistError('Give the component a model: nlp.add_pipe("nerdist", config={"model": "DIRECTORY"})')
            model = api.load(self._model_path)
            _check_labels(self.options.labels or [], model.labels)
            self._model = model
        return self._model

    def __call__(self, doc: Doc) -> Doc:
        return next(self.pipe([doc]))

    def pipe(self, docs: Iterable[Doc], *, batch_size: int = 1000) -> Iterator[Doc]:
        options = self.options
        for batch in minibatch(docs, batch_size):
            sentences = [self._tokenize_doc(doc) for doc in batch]
            entities_by_doc = self.nested_model.predict_spans(sentences, options.min_score)
            for doc, sentence, all_entities in zip(batch, sentences, entities_by_doc):
                entities = [span for span in all_entities if options.labels is None or span.label in options.labels]
                output_spans = replace(sentence, entities=entities).get_output_spans()
                spans = [_create_span(doc, span.start, span.end, span.label) for span in output_spans]
                scores = [entity.score for entity in entities]
                _add_spans(doc, options.spans_key, spans, scores)
                if options.annotate_ents:
                    _add_ents(doc, spans, scores)
                yield doc

    def _tokenize_doc(self, doc: Doc) -> Sentence:
        """Converts a doc to the model's input. A doc that was made from words keeps them as its tokens."""
        if doc.has_unknown_spaces:
            return Sentence([token.text for token in doc])
        return self.nested_model.tokenizer(doc.text)

    def to_disk(self, path: Path, *, exclude: Iterable[str] = ()) -> None:
        from nerdist.model import save_model

        model = self.nested_model
        options_path = Path(path, _OPTIONS_FILE)
        options_path.unlink(missing_ok=True)  # save_model refuses to replace a directory that has other files
        save_model(model, Path(path))
        options_path.write_text(json.dumps(asdict(self.options)))

    def from_disk(self, path: Path, *, exclude: Iterable[str] = ()) -> Component:
        options_path = Path(path, _OPTIONS_FILE)
        if options_path.exists():  # a pipeline of 0.4.0 or earlier has its options only in spaCy's config
            self.options = Options(**json.loads(options_path.read_bytes()) | self._explicit_options)
        self._model_path = str(path)
        self._model = None
        return self


def _check_labels(labels: Sequence[str], model_labels: Sequence[str]) -> None:
    for label in labels:
        if label not in model_labels:
            raise NerdistError(f"Unknown label {label!r} in labels. The model has: {', '.join(model_labels)}.")


def _create_span(doc: Doc, start: int, end: int, label: str) -> Any:
    """Creates a span from token indices if the doc was made from words, and otherwise from character offsets."""
    if doc.has_unknown_spaces:
        return Span(doc, start, end, label)
    return doc.char_span(start, end, label, alignment_mode="expand")


def _add_spans(doc: Doc, key: str, spans: Sequence[Any], scores: Sequence[float | None]) -> None:
    """Appends to `doc.spans[key]` the spans that it lacks. `attrs["scores"]` has None for a span without a score."""
    if key not in doc.spans:
        doc.spans[key] = []
    group = doc.spans[key]
    all_scores = [None if score is None else float(score) for score in group.attrs.get("scores", ())]
    if len(all_scores) > len(group):  # spans were removed after scoring, so the alignment is unknown
        all_scores = []
    all_scores += [None] * (len(group) - len(all_scores))
    existing_keys = {(span.start, span.end, span.label) for span in group}
    for span, score in zip(spans, scores):
        span_key = (span.start, span.end, span.label)
        if span_key not in existing_keys:
            existing_keys.add(span_key)
            group.append(span)
            all_scores.append(score)
    group.attrs["scores"] = all_scores


def _add_ents(doc: Doc, spans: Sequence[Any], scores: Sequence[float | None]) -> None:
    """Adds to `doc.ents` the spans that overlap none of its entities: the longest first, then the highest-scoring."""
    existing_ents = doc.ents
    occupied_indices = {token.i for ent in existing_ents for token in ent}
    candidates = sorted(zip(spans, scores), key=lambda pair: (-len(pair[0]), -(pair[1] or 0)))
    new_ents = []
    for span, _ in candidates:
        token_indices = range(span.start, span.end)
        if occupied_indices.isdisjoint(token_indices):
            occupied_indices.update(token_indices)
            new_ents.append(span)
    doc.ents = (*existing_ents, *new_ents)


@Language.factory(
    "nerdist",
    default_config={"model": None, "spans_key": None, "min_score": None, "labels": None, "annotate_ents": None},
    assigns=["doc.spans", "doc.ents", "token.ent_iob", "token.ent_type"],
)
def make_component(
    nlp: Language,
    name: str,
    model: str | None,
    spans_key: str | None,
    min_score: float | None,
    labels: list[str] | None,
    annotate_ents: bool | None,
) -> Component:
    return Component(model, spans_key=spans_key, min_score=min_score, labels=labels, annotate_ents=annotate_ents)
