"""Merging several sources of settings into one config, with errors that name the source of an invalid value."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel, ValidationError

from nerdist.config.field_types import expand_recipe_name
from nerdist.errors import NerdistError, suggest_name

ConfigSource = tuple[str, Mapping[str, Any]]  # the source's name for error messages, and its values

_MERGED_KEYS = ("search", "teacher")
# These replace pydantic's messages for the settings whose types are unions or nested.
_SYNTAX_HINTS = {
    "groups": "Give 'auto' or lists of labels, as in [[PER, LOC], [ORG]]",
    "reads": "Give 'inner' or a list of groups or labels, as in [PER, LOC]",
    "min_score": "Give 'auto', or a probability from 0 to below 1",
    "vectors": "Give a file, a spaCy pipeline, a Hugging Face model, or a list of them",
    "transformer_layers": "Give a number of layers, or a fraction of them between 0 and 1",
    "teacher": "Give a recipe's name, or settings as in --set teacher.epochs=3",
    "per_group": "Give settings by group, as in {PER: {lr: 0.001}}",
    "search": "Give each setting a range, as in {lr: {low: 0.001, high: 0.01, log: true}}, or a list of choices",
}


def merge_and_validate[Config: BaseModel](sources: Sequence[ConfigSource], config_class: type[Config]) -> Config:
    """Builds a config from `sources`, of which later ones take precedence. Mappings of `_MERGED_KEYS` are merged."""
    merged: dict[str, Any] = {}
    for _, values in sources:
        for key, value in values.items():
            previous_value = expand_recipe_name(merged.get(key)) if key == "teacher" else merged.get(key)
            is_mergeable = key in _MERGED_KEYS and isinstance(value, dict) and isinstance(previous_value, dict)
            merged[key] = previous_value | value if is_mergeable else value
    try:
        return config_class.model_validate(merged)
    except ValidationError as error:
        raise NerdistError(_describe_validation_error(error, sources, config_class)) from None


def _describe_validation_error(
    error: ValidationError, sources: Sequence[ConfigSource], config_class: type[BaseModel]
) -> str:
    """Describes the first invalid setting, and names the last source that set it."""
    details = error.errors()[0]
    key = str(details["loc"][0])
    source_name, values = next(source for source in reversed(sources) if key in map(str, source[1]))
    if key not in config_class.model_fields:
        return f"{source_name}: unknown setting '{key}'. {suggest_name(key, config_class.model_fields)}"
    return f"{source_name}: {key} cannot be {values[key]!r}. {_SYNTAX_HINTS.get(key, details['msg'])}."
