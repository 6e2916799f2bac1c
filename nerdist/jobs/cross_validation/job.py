"""The `cross-validate` job."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import mean

from nerdist.corpus import flatten_documents, get_sentences, read, summarize_warnings
from nerdist.errors import NerdistError
from nerdist.files import write_file
from nerdist.hashing import compute_json_digest
from nerdist.jobs.advice import describe_rare_labels
from nerdist.jobs.cross_validation.corpus import SegmentedCorpus
from nerdist.jobs.cross_validation.fold_job import FoldJob, SentencePrediction, plan_fold
from nerdist.jobs.cross_validation.folds import Fold, Partition, split_into_folds
from nerdist.jobs.cross_validation.shared_embeddings import SharedEmbeddings
from nerdist.jobs.driver import run_jobs
from nerdist.jobs.job import JobContext, open_job_context
from nerdist.jobs.planning.digest import compute_plan_digest
from nerdist.jobs.planning.plan import Plan, build_plan
from nerdist.jobs.planning.request import Request
from nerdist.jobs.planning.splits import create_splits
from nerdist.jobs.planning.summary import describe_groups
from nerdist.jobs.reporting import JobReporter, Reporter
from nerdist.jobs.storage.checkpoint_store import lock_output_directory
from nerdist.jobs.tagger_job import TaggerRun
from nerdist.jobs.train import get_job_params
from nerdist.nesting.groups import iter_uncovered_entities
from nerdist.report.pages import render_cross_validation_page
from nerdist.scoring import AlignedSentence, Evaluation, compute_scores, evaluate_aligned
from nerdist.scoring.annotation_errors import SentenceMarginals, SuspectedError, find_suspected_errors
from nerdist.scoring.cross_validation import CrossValidationResult, FoldResult, LearningCurvePoint
from nerdist.tracking.run_logger import PARENT_RUN_KEY
from nerdist.tracking.store import MlflowStore

_LEARNING_CURVE_FRACTIONS = (0.125, 0.25, 0.5, 1.0)
_PAGE_ARTIFACT = "cross-validation.html"


@dataclass(frozen=True, kw_only=True)
class CrossValidationOptions:
    """What a cross-validation takes besides the `Request` of its models."""

    fold_count: int
    learning_curve: bool
    html: Path | None

    @property
    def fractions(self) -> Sequence[float]:
        """The fractions of each fold's training data to train on, in ascending order."""
        return _LEARNING_CURVE_FRACTIONS if self.learning_curve else (1.0,)


class CrossValidationJob:
    """Trains all folds together. For a learning curve it does so for one size after another, which bounds memory."""

    def __init__(
        self,
        plan: Plan,
        context: JobContext,
        *,
        corpus: SegmentedCorpus,
        folds: Sequence[Fold],
        fold_plans: dict[float, list[Plan]],
        html: Path | None,
    ) -> None:
        """`plan` is that of the whole corpus. `fold_plans` has each fold's, by ascending fraction of its data."""
        self.context = context
        self._plan = plan
        self._corpus = corpus
        self._folds = folds
        self._html = html
        self._fold_jobs: dict[float, list[FoldJob]] = {}
        for fraction, plans in fold_plans.items():
            self._fold_jobs[fraction] = [
                FoldJob(fold_plan, context, number=number, fraction=fraction)
                for number, fold_plan in enumerate(plans, 1)
            ]

    @property
    def stage_count(self) -> int:
        return len(self._fold_jobs) * len(self._plan.stages)

    def create_tasks(self, stage_index: int) -> list[TaggerRun]:
        fraction_index, fold_stage_index = divmod(stage_index, len(self._plan.stages))
        jobs = list(self._fold_jobs.values())[fraction_index]
        return [run for job in jobs for run in job.create_tasks(fold_stage_index)]

    def finish(self) -> CrossValidationResult:
        """Scores the out-of-fold predictions, and logs and writes the report."""
        self.context.reporter.log_message("Scoring each fold on its test data.")
        learning_curve = []
        for fraction, jobs in self._fold_jobs.items():  # the last has all the training data
            predictions = self._predict_out_of_fold(jobs)
            evaluation = self._evaluate_predictions(predictions)
            sentence_count = round(mean(len(job.plan.data.train) for job in jobs))
            learning_curve.append(
                LearningCurvePoint(
                    fraction=fraction,
                    train_sentence_count=sentence_count,
                    f1=evaluation.f1,
                    interval=evaluation.interval,
                )
            )
        run_logger = self.context.run_logger
        run_logger.flush()  # creates the runs whose ids the result has
        result = CrossValidationResult(
            **vars(evaluation),
            folds=[self._score_fold(job, fold, evaluation) for job, fold in zip(jobs, self._folds)],
            suspected_errors=self._find_suspected_errors(predictions),
            learning_curve=learning_curve if len(learning_curve) > 1 else [],
            advice=describe_rare_labels(self._plan.splits.label_counts),
            run_id=run_logger.run_ids[PARENT_RUN_KEY],
        )
        if self._html:
            write_file(self._html, render_cross_validation_page(result, self._plan.request.name))
        self._log_result(result, jobs)
        run_logger.finish_job()
        self.context.checkpoint_store.clear()
        return result

    def _predict_out_of_fold(self, jobs: Sequence[FoldJob]) -> list[SentencePrediction]:
        """Returns the predictions in corpus order."""
        predictions = [SentencePrediction([], [])] * len(self._corpus.origins)
        for job, fold in zip(jobs, self._folds):
            for index, prediction in zip(fold.test_indices, job.predict_documents(fold.test), strict=True):
                predictions[index] = prediction
        return predictions

    def _evaluate_predictions(self, predictions: Sequence[SentencePrediction]) -> Evaluation:
        sentences, document_ids = flatten_documents(self._corpus.documents)
        aligned_sentences = [
            AlignedSentence(sentence, sentence.get_output_spans(), prediction.entities, document_id)
            for sentence, prediction, document_id in zip(sentences, predictions, document_ids, strict=True)
        ]
        return evaluate_aligned(aligned_sentences)

    def _find_suspected_errors(self, predictions: Sequence[SentencePrediction]) -> list[SuspectedError]:
        """Omits the disagreements that the groups cause."""
        sentences = get_sentences(self._corpus.documents)
        marginals = [
            SentenceMarginals(sentence, prediction.marginals, *origin)
            for sentence, prediction, origin in zip(sentences, predictions, self._corpus.origins, strict=True)
        ]
        labels = {label for group in self._plan.groups for label in group.labels}
        errors = find_suspected_errors(marginals)
        return [error for error in errors if error.label in labels and not self._is_uncovered_entity(error)]

    def _is_uncovered_entity(self, error: SuspectedError) -> bool:
        """Whether `error` calls an entity spurious that no group can predict, such as one that is nested too deeply."""
        if error.suggestion is not None:
            return False
        entities = iter_uncovered_entities(self._plan.groups, [error.sentence], layered=self._plan.settings.layered)
        uncovered = replace(error.sentence, entities=[span for _, span in entities])
        return error.output_span in uncovered.get_output_spans()

    def _score_fold(self, job: FoldJob, fold: Fold, evaluation: Evaluation) -> FoldResult:
        sentences = [evaluation.aligned_sentences[index] for index in fold.test_indices]
        gold = [aligned.gold for aligned in sentences]
        predicted = [aligned.predicted for aligned in sentences]
        return FoldResult(
            number=job.number,
            train_sentence_count=len(job.plan.data.train),
            dev_sentence_count=len(job.plan.data.dev),
            test_sentence_count=len(sentences),
            scores=compute_scores(gold, predicted),
            run_ids=[self.context.run_logger.run_ids[run.key] for run in job.select_runs()],
        )

    def _log_result(self, result: CrossValidationResult, jobs: Sequence[FoldJob]) -> None:
        run_logger = self.context.run_logger
        lower_bound, upper_bound = result.interval
        metrics = {"cv_f1": result.f1, "cv_precision": result.precision, "cv_recall": result.recall}
        run_logger.log_metrics(PARENT_RUN_KEY, metrics | {"cv_f1_lower": lower_bound, "cv_f1_upper": upper_bound})
        for point in result.learning_curve:
            run_logger.log_metrics(PARENT_RUN_KEY, {"learning_curve_f1": point.f1}, step=point.train_sentence_count)
        for job, fold in zip(jobs, result.folds):
            for run in job.select_runs():
                run_logger.log_metrics(run.key, {"fold_f1": fold.scores.f1})
        with_sentences = self._plan.settings.upload_sentences or run_logger.store.is_local
        page = render_cross_validation_page(result, self._plan.request.name, with_sentences=with_sentences)
        run_logger.log_artifact(_PAGE_ARTIFACT, "".join(page).encode())


def run_cross_validation(
    request: Request, options: CrossValidationOptions, reporter: Reporter
) -> CrossValidationResult:
    """Cross-validates the models of `request` on `request.train`. No model is saved in `request.output`."""
    open_job = partial(_open_job, request, options, MlflowStore(), reporter)
    (outcome,) = run_jobs({request.name: open_job}, "train", reporter).values()
    if isinstance(outcome, NerdistError):
        raise outcome
    return outcome


@contextmanager
def _open_job(
    request: Request, options: CrossValidationOptions, store: MlflowStore, reporter: Reporter
) -> Iterator[CrossValidationJob]:
    """Plans the groups on the whole corpus, so that all folds have the same ones, and opens the MLflow run."""
    settings = request.recipe.build_settings(request.overrides)
    passages = read(request.train, language=settings.language, **request.read_options)
    corpus = SegmentedCorpus.from_passages(passages)
    splits = create_splits(corpus.documents, [], read_warnings=summarize_warnings(get_sentences(passages)))
    if not splits.label_counts:
        raise NerdistError(f"{request.train} has no entities to train on. Check it with: nerdist inspect FILE")
    partition = split_into_folds(corpus.documents, options.fold_count, settings.seed)
    plan = build_plan(request, "train", reporter, splits=splits)
    embed = SharedEmbeddings(corpus.documents, plan.runner.embed_corpus)
    fold_plans = {
        fraction: [plan_fold(plan, fold, fraction, embed) for fold in partition.folds] for fraction in options.fractions
    }
    job_digest = _compute_job_digest(fold_plans)
    job_reporter = JobReporter(reporter)
    # The job has no output, so its digest takes that role: cross-validations with other settings run concurrently.
    with (
        lock_output_directory(request.output.with_suffix(f".{job_digest}"), reporter.log_message) as output_id,
        open_job_context(
            store,
            job_reporter,
            output_id=output_id,
            job_digest=job_digest,
            device=settings.device,
            name=request.name,
            params=get_job_params(plan) | {"folds": options.fold_count},
            description=_describe_job(plan, partition),
        ) as context,
    ):
        yield CrossValidationJob(
            plan, context, corpus=corpus, folds=partition.folds, fold_plans=fold_plans, html=options.html
        )


def _compute_job_digest(fold_plans: dict[float, list[Plan]]) -> str:
    digests = [compute_plan_digest(plan) for plans in fold_plans.values() for plan in plans]
    return compute_json_digest(digests, length=16)


def _describe_job(plan: Plan, partition: Partition) -> list[str]:
    splits = plan.splits
    return [
        f"{len(plan.data.train):,} sentences with {splits.label_counts.total():,} entities, in {len(partition.folds)} "
        "folds. Each fold holds its dev data out of its training data.",
        *partition.messages,
        *describe_groups(plan),
    ]
