"""Requests: the arguments of a command, one request for each model that it makes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from nerdist.config import PretrainingConfig, Recipe
from nerdist.config.recipes import FILE_KEYS, READ_OPTION_KEYS
from nerdist.config.settings import get_base_name
from nerdist.corpus import Source, parse_tag_columns
from nerdist.errors import NerdistError, suggest_name
from nerdist.files import PathLike, is_url, to_path

if TYPE_CHECKING:
    from nerdist.model import NestedModel

type Command = Literal["train", "tune"]


@dataclass(frozen=True, kw_only=True)
class Request:
    """A request to train or tune a nested model."""

    recipe: Recipe
    output: Path
    name: str
    train: Source | None
    dev: Source | None = None
    test: Source | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    read_options: Mapping[str, Any] = field(default_factory=dict)
    from_model: PathLike | NestedModel | None = None  # the model to start from
    groups: Sequence[str] = ()  # the groups of that model to retrain; empty for all
    teachers: Sequence[PathLike | NestedModel] = ()
    unlabelled: Source | None = None  # the text that the teachers label
    configuration: str | None = None  # one of the recipe's configurations

    @property
    def inputs(self) -> list[object]:
        """The corpora, models and recipe that the request reads. Some may be None, or objects in memory."""
        return [self.train, self.dev, self.test, self.unlabelled, self.from_model, *self.teachers, self.recipe.file]


@dataclass(frozen=True, kw_only=True)
class PretrainingRequest:
    """A request to pretrain character language models."""

    texts: Sequence[Source]
    settings: PretrainingConfig
    output: Path
    name: str
    dev: Source | None
    select_like: Source | None
    read_options: Mapping[str, Any]


def get_default_model_name(output: PathLike) -> str:
    return get_base_name(str(output)) if is_url(output) else to_path(output).resolve().name


def expand_configurations(request: Request, only: Sequence[str]) -> list[Request]:
    """Returns `request` or, if its recipe lists configurations, a request for each of `only` (by default, all)."""
    configurations = request.recipe.configurations
    if not configurations:
        if only:
            raise NerdistError("--only chooses among a recipe's configurations, and this recipe lists none.")
        if request.train is None:
            raise NerdistError("Give the training data with --train, or a recipe that lists configurations.")
        return [request]
    if request.train or request.dev or request.test or request.from_model:
        raise NerdistError("This recipe lists its own corpora, so it takes no --train, --dev, --test or --from.")
    for name in only:
        if name not in configurations:
            raise NerdistError(
                f"--only: the recipe has no configuration '{name}'. {suggest_name(name, configurations)}"
            )
    names = dict.fromkeys(only or configurations)
    for name in names:
        if request.unlabelled is not None and configurations[name].get("unlabelled"):
            raise NerdistError(f"The configuration '{name}' has its own unlabelled text, so it takes no --unlabelled.")
    return [_apply_configuration(request, name, configurations[name]) for name in names]


def _apply_configuration(request: Request, name: str, configuration: Mapping[str, Any]) -> Request:
    paths: dict[str, Any] = {}
    for key in FILE_KEYS:
        if path := configuration.get(key):
            paths[key] = path if is_url(path) else request.recipe.base_directory / path
    read_options = {key: configuration[key] for key in READ_OPTION_KEYS if configuration.get(key)}
    if tag_columns := read_options.get("tag_columns"):
        text = ",".join(map(str, tag_columns)) if isinstance(tag_columns, list) else str(tag_columns)
        read_options["tag_columns"] = parse_tag_columns(text)
    if token_column := read_options.get("token_column"):
        if not str(token_column).isdecimal():
            raise NerdistError(f"{name}: token_column cannot be {token_column!r}. Give a column number, from 1.")
        read_options["token_column"] = int(token_column)
    return replace(
        request,
        configuration=name,
        read_options={**request.read_options, **read_options},
        output=request.output / name,
        name=f"{request.name}-{name}",
        **paths,
    )
