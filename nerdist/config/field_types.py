"""The constrained types of settings, and the conversions of their shorthand forms."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field


def _wrap_single_name(value: Any) -> Any:
    """Reads a string as a list of one name, and null as an empty list."""
    return [value] if isinstance(value, str) else value or []


def _unwrap_single_name(value: Any) -> Any:
    """Reads a list of one name as that name, and an empty list as null, so that equal settings are stored alike."""
    if isinstance(value, list) and len(value) <= 1:
        return value[0] if value else None
    return value


def expand_recipe_name(value: Any) -> Any:
    """Reads the name of a nested recipe as a mapping that extends that recipe."""
    return {"extends": value} if isinstance(value, str) else value


Width = Annotated[int, Field(ge=1, le=4096)]
OptionalWidth = Annotated[int, Field(ge=0, le=4096)]  # 0 omits the layer
PositiveInt = Annotated[int, Field(ge=1)]
NonNegativeInt = Annotated[int, Field(ge=0)]
PositiveFloat = Annotated[float, Field(gt=0)]
NonNegativeFloat = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
ProperFraction = Annotated[float, Field(ge=0, lt=1)]
OpenFraction = Annotated[float, Field(gt=0, lt=1)]
Names = Annotated[list[str], BeforeValidator(_wrap_single_name)]
LabelGroup = Annotated[list[str], Field(min_length=1)]
LabelGroups = Annotated[list[LabelGroup], Field(min_length=1)]
Choices = Annotated[list[Any], Field(min_length=1)]
OneOrMoreNames = Annotated[str | list[str] | None, BeforeValidator(_unwrap_single_name)]
NestedRecipe = Annotated[dict[str, Any] | None, BeforeValidator(expand_recipe_name)]
