"""The order of a command that distils: it plans every student, trains the missing teachers, and trains the students."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial

from nerdist.errors import NerdistError
from nerdist.jobs.distillation.student_job import open_student_job
from nerdist.jobs.distillation.student_plan import StudentPlan, plan_student
from nerdist.jobs.distillation.teacher_job import find_trained_teacher, open_teacher_job
from nerdist.jobs.distillation.teachers import Teacher
from nerdist.jobs.driver import run_jobs
from nerdist.jobs.planning.request import Command, Request
from nerdist.jobs.reporting import JobReporter, Reporter, Result
from nerdist.jobs.train import open_tagger_job
from nerdist.runtime import disable_gc
from nerdist.tracking.store import MlflowStore


def run_distillation(
    requests: Sequence[Request], command: Command, store: MlflowStore, reporter: Reporter
) -> dict[str, Result | NerdistError]:
    """Returns the result or the error of each request, by configuration. Outputs are locked in the order given."""
    errors: dict[str, NerdistError] = {}
    students: dict[str, StudentPlan] = {}
    for request in requests:
        name = str(request.configuration)
        try:
            if request.unlabelled is not None:
                with disable_gc():
                    students[name] = _reuse_teacher(plan_student(request, command, reporter), store, reporter)
        except NerdistError as error:
            errors[name] = error
            if len(requests) > 1:
                reporter.log_message(f"{name} cannot start: {error}")

    with _share_ray_connection(list(students.values()), has_other_jobs=len(students) < len(requests)):
        errors |= _train_teachers(students, store, reporter)
        job_openers = {}
        for request in requests:
            name = str(request.configuration)
            if request.unlabelled is None:
                job_openers[name] = partial(open_tagger_job, request, command, store, reporter)
            elif name not in errors:
                job_reporter = JobReporter(reporter, request.configuration)
                job_openers[name] = partial(open_student_job, students[name], command, store, job_reporter)
        return {**errors, **run_jobs(job_openers, command, reporter)}


def _share_ray_connection(students: Sequence[StudentPlan], *, has_other_jobs: bool) -> AbstractContextManager[None]:
    """Connects to Ray once for both rounds of training. Without a teacher to train, the students' executor does."""
    if not any(student.teacher_plan for student in students):
        return nullcontext()
    from nerdist.jobs.distributed.cluster import connect_to_ray

    devices = {device for student in students for device in (student.teacher_device, student.gold_plan.settings.device)}
    return connect_to_ray(lambda message: None, use_gpu=has_other_jobs or devices != {"cpu"})


def _reuse_teacher(student: StudentPlan, store: MlflowStore, reporter: Reporter) -> StudentPlan:
    """Returns `student`, with the teacher of its recipe if an earlier command has trained that."""
    store.check_logged_models_api()
    teacher = student.teacher_plan and find_trained_teacher(student.teacher_plan, store)
    if not teacher:
        return student
    message = f"Reusing the teacher in {teacher.name}, which was trained on this data with these settings."
    JobReporter(reporter, student.gold_plan.request.configuration).log_message(message)
    return _with_teacher(student, teacher)


def _with_teacher(student: StudentPlan, teacher: Teacher) -> StudentPlan:
    """Replaces the plan of a teacher, which holds another copy of its transformer, by the trained teacher."""
    return replace(student, teachers=[teacher], teacher_plan=None)


def _train_teachers(
    students: dict[str, StudentPlan], store: MlflowStore, reporter: Reporter
) -> dict[str, NerdistError]:
    """Trains the planned teachers concurrently, and adds each to its entry of `students`. Returns the errors."""

    def add_teacher(name: str, teacher: Teacher) -> None:
        students[name] = _with_teacher(students[name], teacher)

    job_openers = {}
    for name, student in students.items():
        if student.teacher_plan:
            job_reporter = JobReporter(JobReporter(reporter, student.gold_plan.request.configuration), "teacher")
            on_trained = partial(add_teacher, name)
            job_openers[name] = partial(open_teacher_job, student.teacher_plan, store, job_reporter, on_trained)
    outcomes = run_jobs(job_openers, "train", reporter)
    return {
        name: NerdistError(f"teacher: {outcome}")
        for name, outcome in outcomes.items()
        if isinstance(outcome, NerdistError)
    }
