"""A nested model: parts, and a merger for their spans. Exported wheels carry this module, so it needs no torch."""

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import chain, combinations, pairwise
from operator import or_
from typing import Any, NamedTuple, Self

from nerdist.corpus import Document, Passages, Sentence, Span, Tokenizer, find_sentence_starts, flatten_documents
from nerdist.errors import NerdistError
from nerdist.hashing import compute_digest
from nerdist.model.features.indexed_corpus import IndexedCorpus
from nerdist.model.features.tag_set import SpansBySentence
from nerdist.model.inputs import check_min_score, read_items
from nerdist.model.part import Part, format_part_name
from nerdist.nesting import Group, LabelLevel
from nerdist.nesting.dependencies import sort_into_stages
from nerdist.nesting.groups import get_sort_key
from nerdist.runtime import disable_gc

_CombineSpans = Callable[[Sequence[list[Span]]], list[Span]]  # from each group's spans to those of their sentence


class Entity(NamedTuple):
    """A predicted entity. `start` and the exclusive `end` count tokens, or characters if the input was a string."""

    start: int
    end: int
    label: str
    score: float
    text: str


class Prediction(NamedTuple):
    """The result for one input item."""

    tokens: list[str]
    entities: list[Entity]


class NestedModel:
    """Runs its parts in dependency order, and merges their spans. Several threads may use one model."""

    def __init__(self, parts: Sequence[Part]) -> None:
        if not parts:
            raise NerdistError("A model needs at least one part.")
        for first, second in combinations(parts, 2):
            _check_parts_compatible(first, second)
        self.parts = list(parts)
        self.language: str = parts[0].metadata.settings["language"]
        self.tokenizer = Tokenizer(self.language, parts[0].metadata.tokenizer_rules)
        self.merger = reduce(or_, (part.metadata.merger for part in parts))
        self._ordered_parts = _sort_by_dependencies(parts)
        self._input_groups = {group for part in parts for group in part.input_groups}
        # One prediction at a time: it already uses every core, and the parts share their pretrained embedders.
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles only the parts, without the lock and the tokenizer's caches."""
        return type(self), (self.parts,)

    def __repr__(self) -> str:
        group_names = [group.name for group in self.groups]
        return f"{type(self).__name__}(labels={self.labels}, groups={group_names}, language={self.language!r})"

    @property
    def groups(self) -> list[Group]:
        return [group for part in self.parts for group in part.groups]

    @property
    def labels(self) -> list[str]:
        return sorted({label for group in self.groups for label in group.labels})

    def with_device(self, device: str) -> Self:
        """Returns a model with the same weights that predicts on `device`: auto, cpu or cuda."""
        return type(self)([part.with_device(device) for part in self.parts])

    @disable_gc()
    def predict(self, items: Iterable[Any], *, min_score: float = 0) -> list[Prediction]:
        """Returns one result for each item, in order, or for each sentence of an item that is a document.

        An item is a string, a list of tokens, or a record or table row with `tokens` or `text`. A positive `min_score`
        replaces the model's own threshold, and also admits spans that are not on the best path.
        """
        passages = read_items(items, self.tokenizer)
        sentences, _ = flatten_documents(passages)
        return list(map(self._create_prediction, sentences, self.predict_spans(passages, min_score)))

    def _create_prediction(self, sentence: Sentence, spans: list[Span]) -> Prediction:
        return Prediction(sentence.tokens, create_entities(sentence, spans))

    @disable_gc()
    def annotate(self, documents: Sequence[Document], *, min_score: float = 0) -> list[Document]:
        """Returns copies of `documents` whose entities are the predicted ones."""
        spans_by_sentence = iter(self.predict_spans(documents, min_score))
        annotated_documents = []
        for document in documents:
            sentences = [replace(sentence, entities=next(spans_by_sentence)) for sentence in document.sentences]
            annotated_documents.append(replace(document, sentences=sentences))
        return annotated_documents

    def predict_spans(self, passages: Passages, min_score: float = 0) -> SpansBySentence:
        """Returns the spans of each sentence of `passages`. Any entities that a sentence already has are ignored."""
        check_min_score(min_score)
        merge_spans = self.merger.resolve_conflicts if min_score else self.merger.merge_spans
        return self._predict_passages(passages, min_score, merge_spans)

    def predict_marginals(self, passages: Passages, min_score: float) -> SpansBySentence:
        """Returns, for each sentence, every span of every group whose marginal probability reaches `min_score`.

        The spans are in reading order, and may conflict. Groups that predict one label at different nesting levels may
        each list the same span. A part without marginals gives its best path, with scores of 1.
        """
        check_min_score(min_score)
        if not min_score:
            raise NerdistError("predict_marginals needs a min_score above 0.")
        return self._predict_passages(passages, min_score, _concatenate_spans)

    def _predict_passages(self, passages: Passages, min_score: float, combine: _CombineSpans) -> SpansBySentence:
        """Splits raw text into sentences, and returns the spans of each passage or tokenized sentence."""
        flat_passages, document_ids = flatten_documents(passages)
        if all(passage.text is None for passage in flat_passages):
            return self._predict_sentences(flat_passages, document_ids, min_score, combine)

        abbreviations = self.tokenizer.rules.abbreviations
        starts_by_passage = []
        sentences = []
        sentence_document_ids = []
        for passage, document_id in zip(flat_passages, document_ids):
            # Sentence boundaries must not depend on gold entities.
            unlabelled_passage = replace(passage, entities=[]) if passage.entities else passage
            starts = find_sentence_starts(unlabelled_passage, abbreviations)
            starts_by_passage.append(starts)
            for start, end in pairwise([*starts, len(passage.tokens)]):
                sentences.append(_slice_sentence(passage, start, end))
                sentence_document_ids.append(document_id)

        spans_by_sentence = iter(self._predict_sentences(sentences, sentence_document_ids, min_score, combine))
        spans_by_passage = []
        for starts in starts_by_passage:
            spans_by_passage.append([span.shift(start) for start in starts for span in next(spans_by_sentence)])
        return spans_by_passage

    def _predict_sentences(
        self, sentences: Sequence[Sentence], document_ids: Sequence[int], min_score: float, combine: _CombineSpans
    ) -> SpansBySentence:
        corpus = IndexedCorpus.from_sentences(sentences, document_ids)
        chunk_token_count = min(part.chunk_token_count for part in self.parts)
        spans_by_sentence: SpansBySentence = []
        with self._lock:
            for chunk in corpus.iter_chunks(chunk_token_count):
                spans_by_sentence += map(combine, zip(*self._predict_chunk(chunk, min_score)))
        return spans_by_sentence

    def _predict_chunk(self, chunk: IndexedCorpus, min_score: float) -> list[SpansBySentence]:
        """Returns each group's spans."""
        input_spans: dict[Group, SpansBySentence] = {}
        predictions: list[SpansBySentence] = []
        for part in self._ordered_parts:
            part_predictions = part.predict(chunk, input_spans, min_score)
            predictions += part_predictions
            if not self._input_groups.isdisjoint(part.groups):
                # Other parts were trained on the default decoding, so they read that whatever `min_score` is.
                default_predictions = part.predict(chunk, input_spans) if min_score else part_predictions
                input_spans.update(zip(part.groups, default_predictions))
        return predictions

    def compute_digest(self) -> str:
        """Returns a digest of the parts' weights, settings and tokenizer rules."""
        descriptions = [
            (part.compute_digest(), part.metadata.settings, part.metadata.tokenizer_rules.to_dict())
            for part in self.parts
        ]
        return compute_digest([repr(descriptions).encode()])

    def was_trained_on(self, passages: Passages) -> bool:
        """Whether any part was trained on enough of `passages` to inflate a score on them."""
        sentences, _ = flatten_documents(passages)
        return any(part.metadata.was_trained_on(sentences) for part in self.parts)


def _sort_by_dependencies(parts: Sequence[Part]) -> list[Part]:
    """Returns `parts` in an order in which each one follows those that predict its input groups."""
    parts_by_groups = {part.groups: part for part in parts}
    stages = sort_into_stages({part.groups: part.input_groups for part in parts})
    return [parts_by_groups[groups] for stage in stages for groups in stage]


def _slice_sentence(passage: Sentence, start: int, end: int) -> Sentence:
    """Returns tokens `start` to `end` of raw text. A tokenized passage is one sentence, and keeps its lemmas."""
    if passage.text is None:
        return passage
    return Sentence(passage.tokens[start:end], file=passage.file, line=passage.line)


def _concatenate_spans(spans_by_group: Sequence[list[Span]]) -> list[Span]:
    return sorted(chain.from_iterable(spans_by_group), key=get_sort_key)


def create_entities(sentence: Sentence, spans: Iterable[Span]) -> list[Entity]:
    """Returns `spans` with their text, and with character offsets if `sentence` is raw text."""
    entities = []
    for span in spans:
        start, end, text = sentence.locate_span(span)
        entities.append(Entity(start, end, span.label, span.score or 0.0, text))
    return entities


def _check_parts_compatible(first: Part, second: Part) -> None:
    """Raises NerdistError if the parts predict a common member, or have different languages."""
    prefix = f"The parts {format_part_name(first.groups)} and {format_part_name(second.groups)} do not fit together"
    common_members = _get_members(first) & _get_members(second)
    if common_members:
        raise NerdistError(f"{prefix}: both tag {min(common_members)}. Merge one part for each label.")
    first_language = first.metadata.settings["language"]
    second_language = second.metadata.settings["language"]
    if first_language != second_language:
        raise NerdistError(f"{prefix}: their languages are {first_language} and {second_language}.")


def _get_members(part: Part) -> set[LabelLevel]:
    return {member for group in part.groups for member in group.members}
