"""Training one fold's model, and predicting its test data."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from nerdist.corpus import Document, Span, get_sentences, split_train_dev
from nerdist.corpus.formats.reading import remove_entities
from nerdist.jobs.cross_validation.folds import Fold, subsample_documents
from nerdist.jobs.job import JobContext
from nerdist.jobs.planning.plan import Plan
from nerdist.jobs.planning.splits import create_splits
from nerdist.jobs.train import TrainJob
from nerdist.model import NestedModel
from nerdist.scoring.annotation_errors import MIN_MARGINAL
from nerdist.training import TrainingData
from nerdist.training.data.precomputed import EmbedFunction


class SentencePrediction(NamedTuple):
    """A model's output for one sentence, with output offsets."""

    entities: list[Span]
    marginals: list[Span]


def plan_fold(corpus_plan: Plan, fold: Fold, fraction: float, embed: EmbedFunction) -> Plan:
    """Returns the plan of the whole corpus, with `fraction` of the fold's training data in place of its own.

    Dev is held out of the fold's training data, and is the same for every `fraction`. The plan never has test data.
    """
    settings = corpus_plan.settings
    train, dev = split_train_dev(fold.train, dev_fraction=settings.dev_share, seed=settings.seed)
    if fraction < 1:
        sentence_count = max(round(fraction * len(get_sentences(train))), 1)
        train = subsample_documents(train, sentence_count, settings.seed)
    if settings.train_on_dev:
        train = [*train, *dev]
    return replace(
        corpus_plan, splits=create_splits(train, dev), selection_dev=dev, data=TrainingData(train, dev, embed)
    )


class FoldJob(TrainJob):
    """The runs of one fold, in the context of the cross-validation. Its model is neither saved nor registered."""

    def __init__(self, plan: Plan, context: JobContext, *, number: int, fraction: float) -> None:
        """`number` counts the folds from 1. `fraction` is that of the fold's training data which `plan` has."""
        super().__init__(plan, context)
        self.number = number
        self._fraction = fraction
        self.run_key_prefix = f"fold{number}-{round(1000 * fraction)}-"
        self.run_name_prefix = f"fold {number}: " if fraction == 1 else f"fold {number} at {100 * fraction:g}%: "

    def predict_documents(self, documents: Sequence[Document]) -> list[SentencePrediction]:
        """Returns the trained model's output for each sentence. A model of a subsample gives no marginals."""
        parts = self.build_parts(self.select_runs())
        model = NestedModel(list(parts.values()))
        predict = partial(_predict_sentences, with_marginals=self._fraction == 1)
        predictions = []
        for _, chunk_predictions in self.plan.runner.map_documents(predict, model, documents, "scoring"):
            predictions += chunk_predictions
        return predictions


def _predict_sentences(
    model: NestedModel, documents: Sequence[Document], *, with_marginals: bool
) -> list[SentencePrediction]:
    inputs = [remove_entities(document, model.tokenizer) for document in documents]
    sentences = get_sentences(inputs)
    entities = model.predict_spans(inputs)
    marginals = model.predict_marginals(inputs, MIN_MARGINAL) if with_marginals else [[] for _ in sentences]
    predictions = []
    for sentence, *span_lists in zip(sentences, entities, marginals, strict=True):
        output_span_lists = [replace(sentence, entities=spans).get_output_spans() for spans in span_lists]
        predictions.append(SentencePrediction(*output_span_lists))
    return predictions
