"""The job of a student: its teachers label the text, and are then compared with it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from nerdist.corpus import compute_fingerprint, segment_documents
from nerdist.errors import redact_credentials
from nerdist.hashing import compute_json_digest
from nerdist.jobs.distillation.comparison import compute_teacher_f1, measure_speed
from nerdist.jobs.distillation.labelling import average_marginals, predict_marginals
from nerdist.jobs.distillation.student_plan import StudentPlan
from nerdist.jobs.distillation.teachers import Teacher
from nerdist.jobs.inference.model_runner import ModelRunner
from nerdist.jobs.leakage import describe_leakage
from nerdist.jobs.planning.plan import PseudoLabels
from nerdist.jobs.planning.request import Command
from nerdist.jobs.reporting import ModelSummary, Reporter, Result
from nerdist.jobs.storage.checkpoint_store import lock_output_directory
from nerdist.jobs.tagger_job import TaggerJob
from nerdist.jobs.train import open_planned_job
from nerdist.model import NestedModel
from nerdist.tracking.run_logger import PARENT_RUN_KEY
from nerdist.tracking.store import MlflowStore
from nerdist.training import TrainingData


@contextmanager
def open_student_job(
    student: StudentPlan, command: Command, store: MlflowStore, reporter: Reporter
) -> Iterator[TaggerJob[Any]]:
    """Locks the output, scores the teachers, labels the text, and opens the student's `train` or `tune` job."""
    gold_plan = student.gold_plan
    teachers = student.teachers
    speeds: list[float] = []  # of each teacher, and then of the student

    def measure_speeds(student_model: NestedModel) -> None:
        documents = student.selection.documents
        for model in (*(teacher.model for teacher in teachers), student_model):
            speeds.append(measure_speed(model, documents, device=gold_plan.settings.device, reporter=reporter))
        metrics = _name_teacher_metrics("tokens_per_second", speeds[:-1]) | {"student_tokens_per_second": speeds[-1]}
        run_logger.log_metrics(PARENT_RUN_KEY, metrics)

    def add_summaries(result: Result) -> Result:
        summaries = [
            ModelSummary(name=teacher.name, dev_f1=dev_f1, test_f1=test_f1, tokens_per_second=speed)
            for teacher, (dev_f1, test_f1), speed in zip(teachers, teacher_scores, speeds)
        ]
        student_summary = ModelSummary(
            name=redact_credentials(str(result.output)),
            dev_f1=0 if result.dev is None else result.dev.f1,
            test_f1=None if result.test is None else result.test.f1,
            tokens_per_second=speeds[-1],
        )
        return replace(result, teachers=summaries, student=student_summary)

    with lock_output_directory(gold_plan.request.output, reporter.log_message) as output_id:
        teacher_scores = [_score_teacher(teacher, student, reporter) for teacher in teachers]
        plan = replace(gold_plan, pseudo_labels=label_text(student, reporter))
        with open_planned_job(plan, command, store, reporter, output_id) as job:
            run_logger = job.context.run_logger
            for name, scores in zip(("dev_f1", "test_f1"), zip(*teacher_scores)):
                run_logger.log_metrics(PARENT_RUN_KEY, _name_teacher_metrics(name, scores))
            run_logger.log_metrics(PARENT_RUN_KEY, {"pseudo_labelled_tokens": student.selection.token_count})
            job.on_model_saved = measure_speeds
            job.complete_result = add_summaries
            yield job


def _name_teacher_metrics(name: str, values: Sequence[float | None]) -> dict[str, float | None]:
    """Returns the value of the first teacher as teacher_NAME, that of the second as teacher2_NAME, and so on."""
    return {f"teacher{number if number > 1 else ''}_{name}": value for number, value in enumerate(values, 1)}


def _score_teacher(teacher: Teacher, student: StudentPlan, reporter: Reporter) -> tuple[float, float | None]:
    """Returns the teacher's dev and test F1, and warns if it was trained on either split."""
    plan = student.gold_plan
    splits = plan.splits
    if teacher.uri is None:  # the job of a recipe's own teacher has warned already
        for split, documents in plan.held_out_splits.items():
            if teacher.model.was_trained_on(segment_documents(documents)):
                reporter.warn(describe_leakage(split, f"the training data of the teacher {teacher.name}"))
    runner = ModelRunner(student.teacher_device, reporter)
    dev_f1 = compute_teacher_f1(teacher, splits.dev, plan, runner)
    test_f1 = compute_teacher_f1(teacher, splits.test, plan, runner) if splits.test else None
    return dev_f1, test_f1


def label_text(student: StudentPlan, reporter: Reporter) -> PseudoLabels:
    """Returns the student's training data, with the averaged predictions of its teachers on the selected text."""
    plan = student.gold_plan
    documents = student.selection.documents
    sources = [(teacher, student.taught_labels.intersection(teacher.model.labels)) for teacher in student.teachers]
    if student.initial_model_labels and plan.warm_start.model:
        sources.append((Teacher("the --from model", plan.warm_start.model), student.initial_model_labels))
    predictions = []
    members_by_teacher = []
    for teacher, labels in sources:
        if labels:
            spans = predict_marginals(teacher, documents, device=student.teacher_device, reporter=reporter)
            predictions.append((labels, spans))
            members_by_teacher.append({member for group in teacher.model.groups for member in group.members})
    pseudo_labelled = average_marginals(documents, predictions, members_by_teacher)

    fingerprint = compute_fingerprint(documents)
    sentence_counts = [len(document.sentences) for document in documents]
    source_entries = [(teacher.digest, sorted(labels)) for teacher, labels in sources]
    return PseudoLabels(
        data=TrainingData(plan.retention.train, plan.selection_dev, plan.runner.embed_corpus, pseudo_labelled),
        parts=student.taught_parts,
        digest=compute_json_digest([fingerprint, sentence_counts, source_entries]),
        params={
            "teachers": [teacher.uri or teacher.name for teacher in student.teachers],
            "unlabelled": plan.request.unlabelled,
            "unlabelled_fingerprint": fingerprint,
        },
    )
