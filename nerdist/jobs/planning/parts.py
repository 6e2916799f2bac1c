"""Dividing a job's labels into parts, and ordering the parts into stages."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from nerdist.config import Settings
from nerdist.corpus import Sentence
from nerdist.errors import NerdistError, suggest_name
from nerdist.jobs.planning.part_resolver import PartResolver
from nerdist.jobs.planning.warm_start import WarmStart
from nerdist.model import format_part_name
from nerdist.nesting import Group, Groups, find_group, plan_groups
from nerdist.nesting.dependencies import find_inner_groups, sort_into_stages


def plan_parts(
    sentences: Sequence[Sentence], settings: Settings, warm_start: WarmStart, teacher_labels: Collection[str]
) -> list[Groups]:
    """Returns the parts of the `--from` model, if any, and new parts for the labels that it lacks.

    Only a group that the `groups` setting lists can put `teacher_labels` and other labels in one part.
    """
    parts = list(warm_start.taggers)
    if warm_start.selected_groups:
        return parts
    if known_labels := warm_start.labels:
        sentences = [_remove_labels(sentence, known_labels) for sentence in sentences]
        settings = settings.model_copy(update={"groups": "auto"})
    sentence_sets = [sentences]
    if teacher_labels and settings.groups == "auto":
        other_labels = {span.label for sentence in sentences for span in sentence.entities}.difference(teacher_labels)
        sentence_sets = [
            [_remove_labels(sentence, labels) for sentence in sentences] for labels in (other_labels, teacher_labels)
        ]
    new_groups = [group for sentence_set in sentence_sets for group in plan_groups(sentence_set, settings)]
    if not settings.shared:
        return parts + [(group,) for group in new_groups]
    taught_groups = tuple(group for group in new_groups if set(group.labels).issubset(teacher_labels))
    other_groups = tuple(group for group in new_groups if group not in taught_groups)
    return parts + [groups for groups in (taught_groups, other_groups) if groups]


def _remove_labels(sentence: Sentence, labels: Collection[str]) -> Sentence:
    return replace(sentence, entities=[span for span in sentence.entities if span.label not in labels])


def check_per_group_names(settings: Settings, parts: Sequence[Groups]) -> None:
    part_names = list(map(format_part_name, parts))
    for name in settings.per_group:
        if name in part_names:
            continue
        if settings.shared:
            raise NerdistError(f"per_group: '{name}' shares its encoder, so it cannot have settings of its own.")
        raise NerdistError(f"per_group: there is no group '{name}'. {suggest_name(name, part_names)}")


def resolve_input_groups(
    resolver: PartResolver, parts: Sequence[Groups], sentences: Sequence[Sentence]
) -> dict[Groups, Groups]:
    """Returns the groups whose tags each part reads: those stored in its tagger, or else its `reads` setting."""
    all_groups = flatten_parts(parts)
    input_groups = {groups: tagger.input_groups for groups, tagger in resolver.warm_start.taggers.items()}
    reads_settings = {groups: resolver.get_settings(groups).reads for groups in parts if groups not in input_groups}
    inner_groups = find_inner_groups(all_groups, sentences) if "inner" in reads_settings.values() else {}
    for groups, reads in reads_settings.items():
        if reads == "inner":
            candidates = list(inner_groups[groups[0]])
        else:
            candidates = [find_group(name, all_groups, "reads") for name in reads]
        input_groups[groups] = tuple(group for group in dict.fromkeys(candidates) if group not in groups)
    return input_groups


def plan_stages(input_groups: dict[Groups, Groups], trained_parts: Sequence[Groups]) -> list[list[Groups]]:
    """Returns `trained_parts` in stages, each part after those that it reads."""
    stages = []
    for stage in sort_into_stages(input_groups):
        trained_stage = [groups for groups in stage if groups in trained_parts]
        if trained_stage:
            stages.append(trained_stage)
    return stages


def flatten_parts(parts: Sequence[Groups]) -> list[Group]:
    return [group for groups in parts for group in groups]
