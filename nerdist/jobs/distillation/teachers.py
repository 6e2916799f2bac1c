"""Teachers, and which parts of a student can learn from them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from nerdist.errors import redact_credentials
from nerdist.files import PathLike
from nerdist.hashing import compute_json_digest
from nerdist.jobs.loading import open_model
from nerdist.jobs.planning.digest import remove_legacy_defaults
from nerdist.model import NestedModel, format_part_name
from nerdist.nesting import Groups, LabelLevel


@dataclass(frozen=True)
class Teacher:
    """A model that labels text for a student."""

    name: str
    model: NestedModel
    uri: str | None = None  # its registered version, if a recipe trained it

    @cached_property
    def digest(self) -> str:
        """Identifies the model's predictions, whether it is in memory or stored, and across versions of nerdist."""
        entries = [
            (part.compute_digest(), format_part_name(part.groups), remove_legacy_defaults(part.metadata.settings))
            for part in self.model.parts
        ]
        return compute_json_digest(entries, length=32, sort_keys=True)


def open_teachers(sources: Sequence[PathLike | NestedModel]) -> list[Teacher]:
    teachers = []
    for number, source in enumerate(sources, 1):
        name = f"<teacher {number}>" if isinstance(source, NestedModel) else redact_credentials(str(source))
        teachers.append(Teacher(name, open_model(source)))
    return teachers


def find_unknown_members(groups: Groups, known_members: Collection[LabelLevel]) -> list[LabelLevel]:
    """Returns the members that pseudo-labels would teach a part never to predict.

    A group has one set of tags for all levels of a label, so one known level suffices.
    """
    unknown_members = []
    for group in groups:
        known_labels = {member.label for member in group.members if member in known_members}
        unknown_members += [member for member in group.members if member.label not in known_labels]
    return unknown_members


def find_gold_only_parts(
    parts: Sequence[Groups], input_groups: Mapping[Groups, Groups], known_members: Collection[LabelLevel]
) -> list[Groups]:
    """Returns those of `parts` that have an unknown member, and those that are linked to one of them by `reads`."""
    gold_only = {groups for groups in parts if find_unknown_members(groups, known_members)}
    while True:
        used_groups = {group for groups in gold_only for group in (*groups, *input_groups[groups])}
        linked = {groups for groups in parts if not used_groups.isdisjoint((*groups, *input_groups[groups]))}
        if linked == gold_only:
            return [groups for groups in parts if groups in gold_only]
        gold_only = linked
