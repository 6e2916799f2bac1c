"""Ranking likely annotation errors, from the marginals of models that were not trained on the annotation."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

from nerdist.corpus import Sentence, Span
from nerdist.scoring.alignment import AlignedSentence
from nerdist.scoring.error_analysis import Outcome, classify_errors
from nerdist.scoring.matching import SpanKey
from nerdist.scoring.metrics import get_span_keys

MIN_MARGINAL = 0.01  # less probable spans are not needed
_MIN_SUGGESTION_MARGINAL = 0.5  # two spans that exclude each other cannot both exceed it
_MIN_SCORE = 0.1
# The annotation's fault, for each outcome of scoring the model against the annotation.
_KINDS_BY_OUTCOME = {
    "wrong label": "wrong label",
    "wrong boundary": "wrong boundary",
    "wrong label and boundary": "wrong boundary",
    "missed": "spurious entity",
    "spurious": "missing entity",
}
# The line breaks of a passage from one of these are those of the file, unless the passage is a record.
_TEXT_FILE_SUFFIXES = (".txt", ".txt.gz")


class SentenceMarginals(NamedTuple):
    """An annotated sentence, and a model's marginals for it."""

    sentence: Sentence
    marginals: list[Span]  # with output offsets
    passage: Sentence  # the record or file that `sentence` was split from, or else `sentence`
    passage_offset: int  # where `sentence` starts in `passage`


class LocatedEntity(NamedTuple):
    """An entity with its text, and with output offsets in its passage."""

    start: int
    end: int
    label: str
    text: str


@dataclass(frozen=True, kw_only=True)
class SuspectedError:
    """An annotated entity that is probably wrong or, for a missing entity, the one that is probably missing.

    `line` is where the entity starts in a column file or a text file, and otherwise where its record does. `start` and
    `end` count the tokens of its sentence or, for raw text, the characters of its record or file.
    """

    file: str
    line: int
    start: int
    end: int
    label: str
    text: str
    kind: str  # "missing entity", "wrong label", "wrong boundary" or "spurious entity"
    score: float  # from 0 to 1; it ranks, and is not a calibrated probability
    suggestion: LocatedEntity | None  # what the model finds more probable; None for a spurious entity
    sentence: Sentence = field(repr=False)
    passage_offset: int = field(repr=False)  # where `sentence` starts, in the unit of `start`

    @property
    def location(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def output_span(self) -> Span:
        """The entity, with output offsets in `sentence`."""
        return Span(self.start, self.end, self.label).shift(-self.passage_offset)

    def to_dict(self) -> dict[str, Any]:
        keys = ("file", "line", "start", "end", "label", "kind", "score", "text")
        result = {key: getattr(self, key) for key in keys}
        result["suggestion"] = self.suggestion and self.suggestion._asdict()
        result["sentence"] = self.sentence.with_text().text
        return result


def find_suspected_errors(predictions: Sequence[SentenceMarginals]) -> list[SuspectedError]:
    """Returns the suspected errors, the most likely first.

    A score is the product of two fractions: by how much the model prefers its suggestion to the annotation, and how
    often the rest of the corpus agrees with the suggestion. The second keeps names that the model merely does not
    know from the top.
    """
    word_labels = _WordLabelCounts(prediction.sentence for prediction in predictions)
    errors = []
    for prediction in predictions:
        for outcome, margin in _iter_disagreements(prediction):
            score = margin * word_labels.compute_agreement(prediction.sentence, outcome)
            if score >= _MIN_SCORE:
                errors.append(_create_error(prediction, outcome, score))
    return sorted(errors, key=lambda error: -error.score)


def _iter_disagreements(prediction: SentenceMarginals) -> Iterator[tuple[Outcome, float]]:
    """Yields each disagreement of the model with the annotation, and the difference of their probabilities."""
    gold = prediction.sentence.get_output_spans()
    gold_keys = get_span_keys(gold)
    marginals = defaultdict[SpanKey, float](float)
    for start, end, label, score in prediction.marginals:
        marginals[start, end, label] = max(marginals[start, end, label], score or 0)
    probable_spans = [Span(*key) for key, marginal in marginals.items() if marginal > _MIN_SUGGESTION_MARGINAL]
    outcomes = [
        outcome
        for outcome in classify_errors(AlignedSentence(prediction.sentence, gold, probable_spans, 0))
        if outcome.kind != "correct"
    ]
    alternatives = [key for key in marginals if key not in gold_keys]
    disputed_keys = [outcome.gold for outcome in outcomes if outcome.gold]
    for outcome in sorted(outcomes, key=lambda outcome: outcome.gold or outcome.predicted or ()):
        if outcome.gold and outcome.predicted:
            yield outcome, marginals[outcome.predicted] - marginals[outcome.gold]
        elif outcome.gold:
            rival_probability = sum(marginals[key] for key in alternatives if _overlaps(key, outcome.gold))
            entity_probability = marginals[outcome.gold] + rival_probability
            yield outcome, 1 - entity_probability - marginals[outcome.gold]
        elif outcome.predicted and not any(_overlaps(key, outcome.predicted) for key in disputed_keys):
            yield outcome, 2 * marginals[outcome.predicted] - 1


def _overlaps(first: SpanKey, second: SpanKey) -> bool:
    return first[0] < second[1] and second[0] < first[1]


class _WordLabelCounts:
    """How often each word occurs in a corpus, in all and inside an entity of each label."""

    def __init__(self, sentences: Iterable[Sentence]) -> None:
        self._word_counts = Counter[str]()
        self._labelled_counts = Counter[tuple[str, str]]()
        for sentence in sentences:
            self._word_counts.update(sentence.tokens)
            for index, label in _get_labelled_tokens(sentence, sentence.get_output_spans()):
                self._labelled_counts[sentence.tokens[index], label] += 1

    def compute_agreement(self, sentence: Sentence, outcome: Outcome) -> float:
        """Returns the smoothed fraction of other occurrences that are annotated as the suggestion has it.

        It is the mean over the labels that the suggestion adds to or removes from a token, and 0.5 for unique words.
        """
        annotated = _get_labelled_tokens(sentence, [Span(*outcome.gold)] if outcome.gold else [])
        suggested = _get_labelled_tokens(sentence, [Span(*outcome.predicted)] if outcome.predicted else [])
        fractions = []
        # A suggestion that changes no token's label only splits or joins entities.
        for index, label in sorted(annotated ^ suggested):
            word = sentence.tokens[index]
            other_count = self._word_counts[word] - 1
            if (index, label) in suggested:
                agreeing_count = min(self._labelled_counts[word, label], other_count)
            else:
                agreeing_count = self._word_counts[word] - self._labelled_counts[word, label]
            fractions.append((agreeing_count + 0.5) / (other_count + 1))
        return sum(fractions) / len(fractions) if fractions else 0.5


def _get_labelled_tokens(sentence: Sentence, spans: Iterable[Span]) -> set[tuple[int, str]]:
    """Returns the index of each token under one of `spans`, which have output offsets, with that span's label."""
    labelled_tokens = set()
    for span in spans:
        labelled_tokens |= {(index, span.label) for index in _get_token_range(sentence, span)}
    return labelled_tokens


def _get_token_range(sentence: Sentence, span: Span) -> range:
    if sentence.text is None or sentence.offsets is None:
        return range(span.start, span.end)
    first_index = bisect_right(sentence.offsets, span.start, key=itemgetter(1))
    return range(first_index, bisect_left(sentence.offsets, span.end, key=itemgetter(0)))


def _create_error(prediction: SentenceMarginals, outcome: Outcome, score: float) -> SuspectedError:
    suggestion = outcome.predicted and _locate_entity(prediction, outcome.predicted)
    entity = _locate_entity(prediction, outcome.gold) if outcome.gold else suggestion
    assert entity is not None  # every outcome has a side
    return SuspectedError(
        file=prediction.passage.file,
        line=_find_line(prediction.passage, entity.start),
        **entity._asdict(),
        kind=_KINDS_BY_OUTCOME[outcome.kind],
        score=score,
        suggestion=suggestion,
        sentence=prediction.sentence,
        passage_offset=prediction.passage_offset,
    )


def _find_line(passage: Sentence, output_offset: int) -> int:
    """Returns the line of the token or character at `output_offset` if it is known, and otherwise that of `passage`."""
    if passage.text is None:
        has_token_lines = len(passage.token_lines) == len(passage.tokens)
        return passage.token_lines[output_offset] if has_token_lines else passage.line
    is_record = bool(passage.extra)
    if is_record or not passage.file.lower().endswith(_TEXT_FILE_SUFFIXES):
        return passage.line
    return passage.line + passage.text.count("\n", 0, output_offset)


def _locate_entity(prediction: SentenceMarginals, key: SpanKey) -> LocatedEntity:
    """Returns the entity with its text, and with offsets in the passage."""
    start, end, label = key
    sentence = prediction.sentence
    text = " ".join(sentence.tokens[start:end]) if sentence.text is None else sentence.text[start:end]
    return LocatedEntity(prediction.passage_offset + start, prediction.passage_offset + end, label, text)
