"""`--from` and `--group`: which taggers training starts from, and which settings they fix."""

from collections.abc import Sequence

from nerdist.config import Settings
from nerdist.config.settings import FIXED_KEYS
from nerdist.corpus import Sentence
from nerdist.errors import NerdistError
from nerdist.jobs.planning.request import Request
from nerdist.model import NestedModel, Tagger, format_part_name
from nerdist.model.tagger.decoder import SELECTED_MIN_SCORE_KEY
from nerdist.nesting import Groups, find_group
from nerdist.training import PretrainedResources

_UNINHERITED_KEYS = ("groups", "device", SELECTED_MIN_SCORE_KEY)


class WarmStart:
    """The model that training starts from. Without a model, it has no taggers and fixes no settings."""

    def __init__(self, model: NestedModel | None, group_names: Sequence[str]) -> None:
        """`group_names` select the groups to retrain. If it is empty, all are."""
        if group_names and model is None:
            raise NerdistError("--group retrains part of an existing model, so it needs --from MODEL.")
        parts = model.parts if model else []
        self.model = model
        self.taggers = {part.groups: part for part in parts if isinstance(part, Tagger)}
        if len(self.taggers) < len(parts):
            raise NerdistError("--from cannot continue a model of the search recipe. Train it without --from.")
        self.groups = [group for groups in self.taggers for group in groups]
        self.labels = {label for group in self.groups for label in group.labels}
        self.selected_groups = {find_group(name, self.groups, "--group") for name in group_names}

    def build_settings(self, request: Request, groups: Groups | None = None) -> Settings:
        """Returns the request's settings, applied over those that the part was trained with."""
        tagger = self._get_reference_tagger(groups)
        stored_settings = tagger.metadata.settings if tagger else {}
        base = {key: value for key, value in stored_settings.items() if key not in _UNINHERITED_KEYS}
        return request.recipe.build_settings(request.overrides, configuration=request.configuration, base=base)

    def check_fixed_settings(self, settings: Settings, groups: Groups) -> None:
        """Raises if `settings` change what the part's weights depend on."""
        tagger = self._get_reference_tagger(groups)
        if tagger is None:
            return
        stored_settings = tagger.metadata.settings
        requested_settings = settings.to_stored_dict()
        for key in FIXED_KEYS:
            if requested_settings[key] != stored_settings[key]:
                raise NerdistError(
                    f"--from keeps the model's {key}, which is {stored_settings[key]}, "
                    f"so it cannot be {requested_settings[key]}."
                )
        stored_groups = {frozenset(group.member_names) for group in self.groups}
        if settings.groups != "auto" and set(map(frozenset, settings.groups)) != stored_groups:
            raise NerdistError("--from keeps the model's groups, so they cannot be set.")

    def get_resources(self, groups: Groups) -> PretrainedResources | None:
        tagger = self._get_reference_tagger(groups)
        return PretrainedResources(tagger.vectors, tagger.embedders) if tagger else None

    def should_train(self, groups: Groups, sentences: Sequence[Sentence]) -> bool:
        """Whether the part is trained. Data without its labels would teach it to predict nothing, so it is kept."""
        if groups not in self.taggers:
            return True
        selected = [group for group in groups if not self.selected_groups or group in self.selected_groups]
        unselected = [group for group in groups if group not in selected]
        has_entities = any(group.select_spans(sentence.entities) for group in selected for sentence in sentences)
        if has_entities and unselected:
            raise NerdistError(
                f"{format_part_name(selected)} shares its encoder with {format_part_name(unselected)}, "
                "so it cannot be retrained alone. Omit --group."
            )
        return has_entities

    def compute_digest(self) -> str:
        return " ".join(tagger.compute_digest() for tagger in self.taggers.values())

    def _get_reference_tagger(self, groups: Groups | None) -> Tagger | None:
        """Returns the part's tagger. A new part inherits from the first tagger."""
        if groups in self.taggers:
            return self.taggers[groups]
        return next(iter(self.taggers.values()), None)
