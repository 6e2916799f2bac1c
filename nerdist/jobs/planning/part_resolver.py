"""Resolving each part's settings, pretrained resources and search space."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from nerdist.config import SearchRange, SearchSpace, Settings, build_search_space
from nerdist.errors import NerdistError
from nerdist.jobs.planning.pretrained_resources import PretrainedResourceLoader
from nerdist.jobs.planning.request import Request
from nerdist.jobs.planning.warm_start import WarmStart
from nerdist.model import format_part_name
from nerdist.model.tagger.decoder import AUTO_MIN_SCORE
from nerdist.nesting import Groups
from nerdist.training import PretrainedResources


@dataclass(frozen=True)
class PartResolver:
    """Resolves the settings and the pretrained resources of each part of a request."""

    request: Request
    warm_start: WarmStart
    resource_loader: PretrainedResourceLoader = field(default_factory=PretrainedResourceLoader)

    def get_settings(self, groups: Groups, hyperparameters: Mapping[str, Any] | None = None) -> Settings:
        """Returns the request's settings, overridden by the part's `per_group` entry and then by `hyperparameters`."""
        settings = self.warm_start.build_settings(self.request, groups)
        settings = settings.with_overrides(settings.per_group.get(format_part_name(groups), {}), "per_group")
        settings = settings.with_overrides(hyperparameters or {}, "search")
        self.warm_start.check_fixed_settings(settings, groups)
        return settings

    def load_resources(self, settings: Settings, groups: Groups) -> PretrainedResources:
        return self.warm_start.get_resources(groups) or self.resource_loader(settings)

    def validate_part(self, groups: Groups, hyperparameters: Mapping[str, Any] | None = None) -> None:
        """Raises if the part's settings are invalid, or name a resource that cannot be loaded."""
        self.load_resources(self.get_settings(groups, hyperparameters), groups)

    def get_first_trial_settings(self, groups: Groups) -> Settings:
        """Returns the part's settings. A search over numeric values of `min_score` starts from a number too."""
        settings = self.get_settings(groups)
        domain = settings.search.get("min_score")
        is_numeric = domain is not None and (isinstance(domain, SearchRange) or "auto" not in domain)
        if is_numeric and settings.min_score == "auto":
            return self.get_settings(groups, {"min_score": AUTO_MIN_SCORE})
        return settings

    def resolve_search_space(self, groups: Groups) -> SearchSpace:
        """Returns the part's search space, after validating each choice and each bound that a trial could take."""
        search_space = build_search_space(self.get_first_trial_settings(groups))
        if "reads" in search_space:
            raise NerdistError("search: reads decides the order of training, so it cannot be searched.")
        for key, domain in search_space.items():
            values = domain if isinstance(domain, list) else [domain.low, domain.high]
            for value in values:
                self.validate_part(groups, {key: value})
        return search_space
