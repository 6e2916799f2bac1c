"""Validating the arguments that several functions share. `resolve_source` resolves the corpora."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nerdist.errors import NerdistError
from nerdist.files import PathLike, to_path

if TYPE_CHECKING:
    from nerdist.jobs.reporting import Result
    from nerdist.model import NestedModel

type ModelLike = "PathLike | Result | NestedModel"

TAG_OPTIONS = ("tag_columns", "outside_tag")  # the read options that unlabelled input does not need
_DEFAULT_OUTPUT_DIRECTORY = "nerdist-models"


def check_path(value: Any, name: str) -> PathLike:
    """Returns `value`, the argument `name`, if it is a path or URL."""
    if not isinstance(value, str | os.PathLike):
        raise NerdistError(f"`{name}` must be a path or a URL, not {type(value).__name__}.")
    return value


def resolve_model(model: Any, name: str) -> "PathLike | NestedModel":
    """Returns a loaded model or a model's location. A result gives its registered version, which never changes."""
    if isinstance(model, str | os.PathLike):
        return model
    from nerdist.jobs.reporting import Result
    from nerdist.model.nested import NestedModel

    if isinstance(model, Result):
        return model.uri
    if not isinstance(model, NestedModel):
        raise NerdistError(
            f"`{name}` must be a model's directory, URL or MLflow URI, a result of train, or a loaded model, not "
            f"{type(model).__name__}."
        )
    return model


def resolve_output(output: PathLike | None, name: str | None, default_name: str = "model") -> tuple[Path, str]:
    """Returns a model's output directory and its name in MLflow. Each defaults to one derived from the other."""
    from nerdist.jobs.planning.request import get_default_model_name

    if output is None:
        name = name or default_name
        return Path(_DEFAULT_OUTPUT_DIRECTORY, name), name
    return to_path(check_path(output, "output")), name or get_default_model_name(output)


def wrap_in_list(value: Any) -> list[Any]:
    """Returns the elements of an argument that takes one value, or a list or tuple of values. None gives none."""
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]
