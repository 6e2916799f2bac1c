"""Retaining the labels of a `--from` model that the new data never uses.

Training on such data would teach a tagger that the labels do not occur. So the earlier model's predictions of them are
added to the data as pseudo-labels. Where those are too few to train on, its frozen tagger keeps predicting them.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from nerdist.corpus import Document, Sentence, Span, get_sentences
from nerdist.corpus.documents import sort_unique_spans
from nerdist.jobs.inference.model_runner import ModelRunner
from nerdist.jobs.threshold import with_selected_min_score
from nerdist.model import NestedModel, Part, Tagger
from nerdist.model.tagger.composite import Delegate, add_delegates, select_delegates
from nerdist.model.tagger.decoder import SELECTED_MIN_SCORE_KEY
from nerdist.nesting import Groups, LabelLevel
from nerdist.nesting.conflicts import remove_conflicts, remove_overlaps
from nerdist.nesting.groups import assign_label_levels

# Pseudo-labels alone retain a label only from this count and this fraction of its part's entities.
_MIN_PSEUDO_LABEL_COUNT = 500
_MIN_PSEUDO_LABEL_FRACTION = 0.15


class LabelRetention:
    """How the members that the training data lacks survive in the parts that are retrained."""

    def __init__(
        self, model: NestedModel | None, taggers: Sequence[Tagger], train: Sequence[Document], runner: ModelRunner
    ) -> None:
        """`taggers` are the parts of `model` that are retrained on `train`."""
        self._model = model
        self._taggers = taggers
        self._runner = runner
        self.missing_members = self._find_missing_members(train) if taggers else set()
        self.train = self._add_pseudo_labels(train, self.missing_members)
        self._counts = _count_members(self.train) if self.missing_members else Counter()
        self._delegates = {tagger.groups: self._select_delegates(tagger) for tagger in taggers}

    def label_dev(self, dev: Sequence[Document]) -> list[Document]:
        """`dev` with pseudo-labels for the members that it lacks too, so that selection rewards retaining them."""
        if not self.missing_members:
            return list(dev)
        return self._add_pseudo_labels(dev, self.missing_members & self._find_missing_members(dev))

    def apply_delegates(self, part: Part) -> Part:
        """A retrained part, with the frozen taggers that it needs. It keeps the threshold that they predicted with."""
        delegates = self._delegates.get(part.groups)
        if not delegates or not isinstance(part, Tagger):
            return part
        min_score = delegates[0].tagger.metadata.settings.get(SELECTED_MIN_SCORE_KEY)
        if min_score and part.metadata.settings["min_score"] == "auto":
            return add_delegates(with_selected_min_score(part, min_score), delegates)
        return add_delegates(part, delegates)

    def describe(self) -> list[str]:
        """Returns a line about how each missing member is retained."""
        delegated_members: set[LabelLevel] = set()
        for delegates in self._delegates.values():
            for delegate in delegates:
                delegated_members.update(delegate.members)
        lines = []
        for member in sorted(self.missing_members):
            summary = f"The data has no {member}. The earlier model finds {self._counts[member]:,} in it"
            if member in delegated_members:
                lines.append(f"{summary}, too few to train on, so its frozen tagger keeps predicting {member}.")
            else:
                lines.append(f"{summary}, which are added as pseudo-labels.")
        return lines

    def _find_missing_members(self, documents: Sequence[Document]) -> set[LabelLevel]:
        """A tag set has one set of tags for all levels of a label, so these are missing only together."""
        counts = _count_members(documents)
        missing = set()
        for group in (group for tagger in self._taggers for group in tagger.groups):
            used_labels = {member.label for member in group.members if counts[member]}
            missing |= {member for member in group.members if member.label not in used_labels}
        return missing

    def _select_delegates(self, tagger: Tagger) -> list[Delegate]:
        members = _list_members(tagger.groups)
        entity_count = sum(self._counts[member] for member in members)
        min_count = max(_MIN_PSEUDO_LABEL_COUNT, _MIN_PSEUDO_LABEL_FRACTION * entity_count)
        scarce_members = set()
        for group in tagger.groups:
            label_counts = Counter[str]()
            for member in group.members:
                label_counts[member.label] += self._counts[member]
            missing = self.missing_members.intersection(group.members)
            scarce_members |= {member for member in missing if label_counts[member.label] < min_count}
        return select_delegates(tagger, scarce_members)

    def _add_pseudo_labels(self, documents: Sequence[Document], members: Collection[LabelLevel]) -> list[Document]:
        if not members or self._model is None:
            return list(documents)
        model = self._model
        predictions = iter(self._runner.predict_spans(model, documents))
        labelled = []
        for document in documents:
            sentences = [
                _label_sentence(sentence, next(predictions), members, model) for sentence in document.sentences
            ]
            labelled.append(replace(document, sentences=sentences))
        return labelled


def _label_sentence(
    sentence: Sentence, predicted: list[Span], members: Collection[LabelLevel], model: NestedModel
) -> Sentence:
    """`sentence` with those `predicted` spans of `members` that contradict none of its gold entities."""
    gold = sentence.entities
    predicted_members = assign_label_levels(predicted)
    pseudo_labels = []
    for part in model.parts:
        for group in part.groups:
            spans = [
                span for span, member in predicted_members.items() if member in members and member in group.members
            ]
            if spans and not part.metadata.settings["layered"]:
                spans = remove_overlaps(spans, group.select_spans(gold))
            pseudo_labels += spans
    if not pseudo_labels:
        return sentence
    pseudo_labels = [span._replace(score=None) for span in remove_conflicts(pseudo_labels, gold, model.merger)]
    # An inner entity whose outer entity is not in the gold would become an outermost one.
    final_members = assign_label_levels(gold + pseudo_labels)
    pseudo_labels = [span for span in pseudo_labels if final_members[span] in members]
    return replace(sentence, entities=sort_unique_spans(gold + pseudo_labels))


def _count_members(documents: Iterable[Document]) -> Counter[LabelLevel]:
    counts = Counter[LabelLevel]()
    for sentence in get_sentences(documents):
        counts.update(assign_label_levels(sentence.entities).values())
    return counts


def _list_members(groups: Groups) -> list[LabelLevel]:
    return [member for group in groups for member in group.members]
