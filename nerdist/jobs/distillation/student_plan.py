"""The plan of a distillation. Building it validates all input and selects the text before any teacher runs."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from nerdist.config import Recipe, build_teacher_settings
from nerdist.corpus import ReadOptions, Tokenizer, TokenizerRules, get_sentences, segment_documents
from nerdist.errors import NerdistError
from nerdist.files import check_output_is_not_input, is_url, translate_io_errors
from nerdist.jobs.distillation.selection import Selection, select_unlabelled
from nerdist.jobs.distillation.teachers import Teacher, find_gold_only_parts, find_unknown_members, open_teachers
from nerdist.jobs.planning.plan import Plan, build_plan
from nerdist.jobs.planning.request import Command, Request
from nerdist.jobs.reporting import JobReporter, Reporter
from nerdist.jobs.storage.checkpoint_store import get_storage_directory
from nerdist.nesting import Group, Groups
from nerdist.nesting.groups import format_short_name


@dataclass(frozen=True, kw_only=True)
class StudentPlan:
    """What a distillation will do."""

    gold_plan: Plan  # of the student, without pseudo-labels
    teachers: list[Teacher]  # those of `--teacher`
    teacher_plan: Plan | None  # of the teacher that the recipe trains, if there are no others
    teacher_device: str
    selection: Selection
    taught_parts: list[Groups]  # the other trained parts use only the gold data
    initial_model_labels: set[str]  # no teacher has these, so the `--from` model predicts them

    @property
    def taught_labels(self) -> set[str]:
        return {label for groups in self.taught_parts for label in _get_labels(groups)}


def plan_student(request: Request, command: Command, reporter: Reporter) -> StudentPlan:
    """Validates a request that has unlabelled text, and reports what the student will learn from which teacher."""
    job_reporter = JobReporter(reporter, request.configuration)
    teachers = open_teachers(request.teachers)
    teacher_groups = [group for teacher in teachers for group in teacher.model.groups]
    plan = build_plan(request, command, reporter, teacher_labels=_get_labels(teacher_groups))
    teacher_plan = None if teachers else _plan_teacher(plan, JobReporter(job_reporter, "teacher"))
    if teacher_plan:
        teacher_groups = teacher_plan.groups
    elif plan.settings.teacher is not None:
        job_reporter.log_message("--teacher replaces the teacher that this recipe would train.")

    teacher_labels = _get_labels(teacher_groups)
    initial_model_labels = plan.warm_start.labels - teacher_labels
    known_members = {member for group in teacher_groups for member in group.members}
    for group in plan.warm_start.groups:
        known_members.update(member for member in group.members if member.label in initial_model_labels)
    gold_only_parts = find_gold_only_parts(plan.trained_parts, plan.input_groups, known_members)
    taught_parts = [groups for groups in plan.trained_parts if groups not in gold_only_parts]
    taught_labels = {label for groups in taught_parts for label in _get_labels(groups)}
    gold_only_groups = tuple(group for groups in gold_only_parts for group in groups)
    unknown_names = _format_names(find_unknown_members(gold_only_groups, known_members) or initial_model_labels)
    if not taught_labels & teacher_labels:
        raise NerdistError(
            f"The student cannot learn from its teachers, which have {_format_names(teacher_labels)} but not "
            f"{unknown_names}. Add a --teacher with those labels, put them in a tagger of their own with the groups "
            "setting, or use the distilled recipe, which trains a teacher."
        )

    log = job_reporter.log_message
    if unused_labels := teacher_labels - _get_labels(plan.groups):
        log(f"The student has no {_format_names(unused_labels)}, so the teachers' predictions of them are ignored.")
    if gold_only_parts:
        log(f"No teacher has {unknown_names}, so only the gold data trains {format_short_name(gold_only_groups)}.")
    if initial_model_labels := initial_model_labels & taught_labels:
        log(f"No teacher has {_format_names(initial_model_labels)}, so the --from model predicts those pseudo-labels.")
    return StudentPlan(
        gold_plan=plan,
        teachers=teachers,
        teacher_plan=teacher_plan,
        teacher_device=(teacher_plan or plan).settings.device,
        selection=_select_text(plan, job_reporter),
        taught_parts=taught_parts,
        initial_model_labels=initial_model_labels,
    )


def get_teacher_output(output: Path) -> Path:
    """Returns the sibling of `output` in which a recipe's own teacher is saved."""
    if not is_url(output) and output.name == "..":
        output = output.resolve()
    if not output.name:
        raise NerdistError(f"The teacher is saved beside {output}, which has no parent. Give an --output inside it.")
    return output.with_name(f"{output.name}.teacher")


def _get_labels(groups: Sequence[Group]) -> set[str]:
    return {label for group in groups for label in group.labels}


def _format_names(names: Collection[object]) -> str:
    return ", ".join(sorted(set(map(str, names))))


def _plan_teacher(student_plan: Plan, reporter: Reporter) -> Plan:
    """Plans the nested `teacher` recipe on the student's splits."""
    student_request = student_plan.request
    output = get_teacher_output(student_request.output)
    check_output_is_not_input(output, *student_request.inputs, *student_plan.settings.paths)
    request = replace(
        student_request,
        recipe=Recipe(),
        overrides=dict(build_teacher_settings(student_plan.settings)),
        output=output,
        name=f"{student_request.name}-teacher",
        from_model=None,
        groups=(),
        unlabelled=None,
        configuration=None,
    )
    try:
        return build_plan(request, "train", reporter, splits=student_plan.splits)
    except NerdistError as error:
        raise NerdistError(f"teacher: {error}") from None


@contextmanager
def _name_unlabelled_settings() -> Iterator[None]:
    """Extends a reader's error that recommends --format or --encoding, as these options apply to the labelled data."""
    try:
        yield
    except NerdistError as error:
        if option := re.search(r"--(format|encoding)\b", str(error)):
            remedy = f"For the unlabelled text, use --set unlabelled_{option[1]}=NAME in place of {option[0]}."
            raise NerdistError(f"{error} {remedy}") from None
        raise


def _select_text(plan: Plan, reporter: Reporter) -> Selection:
    settings = plan.settings
    splits = plan.splits
    source = plan.request.unlabelled
    assert source is not None
    corpus_options = ReadOptions(**plan.request.read_options)
    encoding = settings.unlabelled_encoding or corpus_options.encoding
    if plan.warm_start.model:
        tokenizer = plan.warm_start.model.tokenizer
    else:
        tokenizer = Tokenizer(settings.language, TokenizerRules.from_sentences(get_sentences(splits.train)))
    storage_directory = get_storage_directory()
    with _name_unlabelled_settings(), translate_io_errors(storage_directory, "write a copy of the unlabelled text to"):
        selection = select_unlabelled(
            source,
            splits.train,
            [*splits.dev, *segment_documents(splits.test)],
            max_token_count=settings.unlabelled_tokens,
            tokenizer=tokenizer,
            options=replace(corpus_options, format=settings.unlabelled_format, encoding=encoding, tag_columns=None),
            log=reporter.log_message,
            temporary_directory=storage_directory,
        )
    for line in selection.describe():
        reporter.log_message(line)
    if selection.is_ranked and not selection.documents:
        raise NerdistError(f"unlabelled_tokens cannot be {settings.unlabelled_tokens}: it is less than one sentence.")
    if not selection.documents:
        raise NerdistError(f"{source} has no text besides that of train, dev and test. Give another --unlabelled.")
    return selection
