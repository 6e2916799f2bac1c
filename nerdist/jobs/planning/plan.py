"""The plan of a job: its data, its parts and their order. Building it rejects invalid input before Ray starts."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from nerdist.config import SearchSpace, Settings
from nerdist.corpus import Document, get_sentences
from nerdist.errors import NerdistError
from nerdist.files import check_output_is_not_input
from nerdist.jobs.inference.model_runner import ModelRunner
from nerdist.jobs.loading import open_model
from nerdist.jobs.planning.label_retention import LabelRetention
from nerdist.jobs.planning.part_resolver import PartResolver
from nerdist.jobs.planning.parts import (
    check_per_group_names,
    flatten_parts,
    plan_parts,
    plan_stages,
    resolve_input_groups,
)
from nerdist.jobs.planning.request import Command, Request
from nerdist.jobs.planning.splits import Splits, read_splits
from nerdist.jobs.planning.warm_start import WarmStart
from nerdist.jobs.reporting import Reporter
from nerdist.model import check_model_output
from nerdist.nesting import Group, Groups, count_uncovered_entities
from nerdist.tracking.registry import check_model_name
from nerdist.training import TrainingData


@dataclass(frozen=True, kw_only=True)
class PseudoLabels:
    """The training data of a student, which includes its teachers' predictions on unlabelled text."""

    data: TrainingData
    parts: list[Groups]  # those that train on `data`
    digest: str  # of the teachers and the text
    params: dict[str, Any]  # for MLflow


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What a `train` or `tune` job will do. A part is identified by its groups."""

    request: Request
    settings: Settings
    runner: ModelRunner
    warm_start: WarmStart
    resolver: PartResolver
    retention: LabelRetention
    splits: Splits  # reported scores and promotion use its dev data
    selection_dev: list[Document]  # dev with pseudo-labels, which selects epochs and trials
    data: TrainingData  # train and dev, with the pseudo-labels of `retention`
    parts: list[Groups]
    trained_parts: list[Groups]  # the others are kept from the `--from` model
    input_groups: dict[Groups, Groups]  # for each part, the groups whose tags it reads
    stages: list[list[Groups]]  # the trained parts, each after those that it reads
    search_spaces: dict[Groups, SearchSpace]  # empty for `train`
    uncovered_counts: Counter[str]  # by label, the training entities that no group can predict
    pseudo_labels: PseudoLabels | None = None

    @property
    def has_teacher(self) -> bool:
        return self.pseudo_labels is not None

    @property
    def held_out_splits(self) -> dict[str, list[Document]]:
        """The splits that are scored and not meant to be trained on, by name."""
        test = {"test": self.splits.test}
        return test if self.settings.train_on_dev else {"dev": self.splits.dev} | test

    @property
    def groups(self) -> list[Group]:
        return flatten_parts(self.parts)

    @property
    def coverage(self) -> float:
        """The fraction of the training entities that the groups can predict."""
        return 1 - self.uncovered_counts.total() / self.splits.label_counts.total()

    @property
    def untrained_labels(self) -> set[str]:
        """The labels of the `--from` model that the training data lacks."""
        return self.warm_start.labels - self.splits.label_counts.keys()

    def get_data(self, groups: Groups) -> TrainingData:
        """Returns the data that the part `groups` trains on."""
        if self.pseudo_labels and groups in self.pseudo_labels.parts:
            return self.pseudo_labels.data
        return self.data

    def dump_settings(self) -> dict[str, Any]:
        """Returns the settings as a recipe, with the planned groups."""
        return self.settings.model_dump() | {"groups": [group.member_names for group in self.groups]}


def build_plan(
    request: Request,
    command: Command,
    reporter: Reporter,
    *,
    splits: Splits | None = None,
    teacher_labels: Collection[str] = (),
) -> Plan:
    """Validates `request`, reads its data and resources, and plans its parts. `reporter` shows inference progress.

    `splits` replace the request's corpora. Automatic groups do not mix `teacher_labels` with other labels.
    """
    initial_model = open_model(request.from_model) if request.from_model else None
    warm_start = WarmStart(initial_model, request.groups)
    settings = warm_start.build_settings(request)
    _check_distillation(request, settings)
    _check_output(request, settings)

    splits = splits or read_splits(request, settings)
    gold_sentences = get_sentences(splits.train)
    runner = ModelRunner(settings.device, reporter)
    data = TrainingData(splits.train, splits.dev, runner.embed_corpus)

    parts = plan_parts(data.train, settings, warm_start, teacher_labels)
    trained_parts = [groups for groups in parts if warm_start.should_train(groups, gold_sentences)]
    if not trained_parts:
        raise NerdistError(f"{request.train} has no entities of the groups to train.")
    check_per_group_names(settings, parts)

    resolver = PartResolver(request, warm_start)
    search_spaces = {}
    if command == "tune":
        search_spaces = {groups: resolver.resolve_search_space(groups) for groups in trained_parts}
    input_groups = resolve_input_groups(resolver, parts, data.train)
    stages = plan_stages(input_groups, trained_parts)
    for groups in trained_parts:
        resolver.validate_part(groups)

    # Pseudo-labelling may connect to Ray, so it follows all validation.
    retrained_taggers = [tagger for groups, tagger in warm_start.taggers.items() if groups in trained_parts]
    retention = LabelRetention(warm_start.model, retrained_taggers, splits.train, runner)
    selection_dev = retention.label_dev(splits.dev)
    if retention.missing_members:
        data = TrainingData(retention.train, selection_dev, runner.embed_corpus)
        input_groups = resolve_input_groups(resolver, parts, data.train)
        stages = plan_stages(input_groups, trained_parts)
    return Plan(
        request=request,
        settings=settings,
        runner=runner,
        warm_start=warm_start,
        resolver=resolver,
        retention=retention,
        splits=splits,
        selection_dev=selection_dev,
        data=data,
        parts=parts,
        trained_parts=trained_parts,
        input_groups=input_groups,
        stages=stages,
        search_spaces=search_spaces,
        uncovered_counts=count_uncovered_entities(flatten_parts(parts), gold_sentences, layered=settings.layered),
    )


def _check_distillation(request: Request, settings: Settings) -> None:
    has_teacher = bool(request.teachers) or settings.teacher is not None
    if has_teacher and request.unlabelled is None:
        raise NerdistError("A teacher needs text to label. Give raw or tokenized text with --unlabelled PATH.")
    if request.unlabelled is not None and not has_teacher:
        raise NerdistError(
            "--unlabelled needs a teacher to label it. Give --teacher MODEL, or use the distilled recipe."
        )
    if has_teacher and settings.learner == "search":
        raise NerdistError("The search recipe cannot learn from a teacher. It can be one.")


def _check_output(request: Request, settings: Settings) -> None:
    check_output_is_not_input(request.output, *request.inputs, *settings.paths)
    check_model_output(request.output)
    check_model_name(request.name)
