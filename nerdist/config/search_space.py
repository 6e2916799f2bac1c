"""The hyperparameter search space of one group."""

from typing import Any

from nerdist.config.settings import SearchRange, Settings
from nerdist.errors import NerdistError

SearchSpace = dict[str, SearchRange | list[Any]]


def build_search_space(settings: Settings) -> SearchSpace:
    """Validates `settings.search`, and widens it to include the configured values, which the first trial uses."""
    if settings.train_on_dev:
        raise NerdistError("train_on_dev leaves no dev set to compare trials on. Tune without it, then train with it.")
    search_space: SearchSpace = {}
    for key, domain in settings.search.items():
        if isinstance(domain, SearchRange):
            search_space[key] = _build_range(settings, key, domain)
        elif domain is not None:
            search_space[key] = _build_choices(settings, key, domain)
    if not search_space:
        raise NerdistError("search is empty, so there is nothing to tune. Use nerdist train.")
    return search_space


def _build_range(settings: Settings, key: str, bounds: SearchRange) -> SearchRange:
    _validate_values(settings, key, [bounds.low, bounds.high])
    configured_value = getattr(settings, key)
    if type(configured_value) not in (int, float):
        raise NerdistError(f"search: {key} is {configured_value}, not a number. Give it a list of choices.")
    low = min(bounds.low, configured_value)
    high = max(bounds.high, configured_value)
    if bounds.low > bounds.high or (bounds.log and low <= 0):
        raise NerdistError(f"search: {key} needs low <= high. With log, low and the value of {key} must be above 0.")
    return SearchRange(low=low, high=high, log=bounds.log)


def _build_choices(settings: Settings, key: str, choices: list[Any]) -> list[Any]:
    values = _validate_values(settings, key, choices)
    configured_value = getattr(settings, key)
    if any(isinstance(value, list) for value in (configured_value, *values)):
        raise NerdistError(f"search: {key} is a list, so it cannot be searched.")
    return list(dict.fromkeys([configured_value, *values]))


def _validate_values(settings: Settings, key: str, values: list[Any]) -> list[Any]:
    """Returns `values` converted to the type of the setting `key`. Raises if one is invalid."""
    return [getattr(settings.with_overrides({key: value}, "search"), key) for value in values]
