"""Reading recipes: YAML files of settings, which may also list several configurations."""

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from nerdist.config.merging import ConfigSource, merge_and_validate
from nerdist.config.settings import PATH_KEYS, PretrainingConfig, Settings, map_paths
from nerdist.config.yaml_parsing import parse_yaml
from nerdist.errors import NerdistError, suggest_name
from nerdist.files import PathLike

BUILTIN_RECIPES = {path.stem: path for path in sorted(Path(__file__).parent.with_name("recipes").glob("*.yaml"))}
_PRETRAINING_RECIPE = Path(__file__).with_name("pretraining.yaml")
# The keys with which a configuration describes its corpus. Its other keys are settings.
FILE_KEYS = ("train", "dev", "test", "unlabelled")
READ_OPTION_KEYS = ("format", "encoding", "tag_columns", "token_column", "outside_tag", "text_column")
_TEACHER_PREFIX = "teacher."
# A teacher takes these from its student, unless its own recipe sets them.
_INHERITED_KEYS = ("language", "groups", "max_lost", "max_lost_per_label", "seed", "device", "upload_sentences")
_SPLIT_KEYS = ("dev_share", "train_on_dev")  # a teacher uses its student's dev split


class Recipe:
    """A built-in recipe or a YAML file, with the built-in recipe that it extends.

    Relative paths are resolved against `data`, or else the file's directory, or else the working directory.
    """

    def __init__(self, name: PathLike | None = None, *, data: PathLike | None = None) -> None:
        self._sources = _read_sources(name) if name is not None else []
        self.file = None if name is None or str(name) in BUILTIN_RECIPES else Path(name)
        self.base_directory = Path(data or (self.file.parent if self.file else "."))
        self.configurations: dict[str, dict[str, Any]] = {}
        for source_name, values in self._sources:
            if "configurations" in values:
                self.configurations = _validate_configurations(values.pop("configurations"), source_name)

    @property
    def has_teacher(self) -> bool:
        return any(layer.get("teacher") for _, values in self._sources for layer in _nest_teacher_keys(values))

    def build_settings(
        self,
        overrides: Mapping[str, Any] | None = None,
        *,
        configuration: str | None = None,
        base: Mapping[str, Any] | None = None,
    ) -> Settings:
        """Merges, in rising precedence: the default recipe, `base`, this recipe, `configuration` and `overrides`.

        If none of the last four sets `vectors`, a student takes them from the transformer of its `teacher` setting.
        """
        recipe_sources = list(self._sources)
        if configuration is not None:
            recipe_sources.append((configuration, self._get_configuration_settings(configuration)))
        sources: list[ConfigSource] = [("the model", base or {})]
        for source_name, values in recipe_sources:
            sources += [
                (source_name, _map_path_values(layer, self._resolve_path)) for layer in _nest_teacher_keys(values)
            ]
        sources += [("--set", _map_path_values(layer, str)) for layer in _nest_teacher_keys(overrides or {})]
        settings = merge_and_validate([*_read_sources("default"), *sources], Settings)

        encoder = None if settings.teacher is None else build_teacher_settings(settings).transformer
        if encoder and not any("vectors" in values for _, values in sources):
            return settings.with_overrides({"vectors": f"hf:{encoder}"}, "teacher")
        return settings

    def _get_configuration_settings(self, name: str) -> dict[str, Any]:
        corpus_keys = FILE_KEYS + READ_OPTION_KEYS
        return {key: value for key, value in self.configurations[name].items() if key not in corpus_keys}

    def _resolve_path(self, path: str) -> str:
        """Joins `path` to the base directory, unless nothing exists there: it may be a URL or a model's name."""
        candidate = self.base_directory / path
        return str(candidate) if candidate.exists() else path


def build_teacher_settings(student_settings: Settings) -> Settings:
    """Returns the settings of the nested recipe in `student_settings.teacher`."""
    overrides = dict(student_settings.teacher or {})
    recipe_name = overrides.pop("extends", None)
    inherited = {key: getattr(student_settings, key) for key in (*_INHERITED_KEYS, *_SPLIT_KEYS)}
    try:
        recipe = Recipe(None if recipe_name is None else str(recipe_name))
        if recipe.configurations or recipe.has_teacher or any(str(key).startswith("teacher") for key in overrides):
            raise NerdistError("its recipe cannot have configurations, or a teacher of its own.")
        settings = recipe.build_settings(overrides, base=inherited)
    except NerdistError as error:
        raise NerdistError(f"teacher: {error}") from None
    for key in _SPLIT_KEYS:
        if getattr(settings, key) != inherited[key]:
            raise NerdistError(f"teacher: it uses the student's dev split, so set {key} and not teacher.{key}.")
    return settings


def load_settings(recipe: PathLike | None = None, overrides: Mapping[str, Any] | None = None) -> Settings:
    """Returns the settings of a recipe, or of the default one, with `overrides` applied."""
    return Recipe(recipe).build_settings(overrides)


def load_pretraining_config(overrides: Mapping[str, Any] | None = None) -> PretrainingConfig:
    """Returns the settings of `nerdist pretrain`, with `overrides` applied."""
    return merge_and_validate([*_read_sources(_PRETRAINING_RECIPE), ("--set", overrides or {})], PretrainingConfig)


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """Parses KEY=VALUE pairs, each value as YAML."""
    overrides = {}
    for assignment in assignments:
        key, separator, value = assignment.partition("=")
        if not separator:
            raise NerdistError(f"--set {assignment}: expected KEY=VALUE, as in --set epochs=3.")
        overrides[key.strip()] = parse_yaml(value, f"--set {key}")
    return overrides


def _nest_teacher_keys(values: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Returns `values` without its keys of the form teacher.KEY, and then those keys as a `teacher` mapping."""
    plain_values = {key: value for key, value in values.items() if not str(key).startswith(_TEACHER_PREFIX)}
    teacher_values = {key.removeprefix(_TEACHER_PREFIX): values[key] for key in values if key not in plain_values}
    return [plain_values, {"teacher": teacher_values}] if teacher_values else [plain_values]


def _map_path_values(values: Mapping[str, Any], transform: Callable[[str], str]) -> dict[str, Any]:
    """Applies `transform` to the path settings in `values`, and to those of its nested teacher recipe."""
    mapped_values = dict(values)
    for key, value in values.items():
        if key == "teacher" and isinstance(value, Mapping):
            mapped_values[key] = _map_path_values(value, transform)
        elif key in PATH_KEYS or (key in ("teacher", "extends") and str(value) not in BUILTIN_RECIPES):
            mapped_values[key] = map_paths(value, transform)
    return mapped_values


def _read_sources(recipe: PathLike) -> list[tuple[str, dict[str, Any]]]:
    """Returns the name and values of `recipe`, after those of the built-in recipes that it extends."""
    path = BUILTIN_RECIPES.get(str(recipe), Path(recipe))
    if not path.is_file():
        raise NerdistError(f"'{recipe}' is neither a file nor a shipped recipe ({', '.join(BUILTIN_RECIPES)}).")
    values = parse_yaml(path.read_bytes(), str(path)) or {}
    if not isinstance(values, dict):
        raise NerdistError(f"{path}: a recipe has one 'key: value' on each line, such as 'epochs: 3'.")
    parent = values.pop("extends", None)
    if parent is not None and str(parent) not in BUILTIN_RECIPES:
        suggestion = suggest_name(str(parent), BUILTIN_RECIPES)
        raise NerdistError(f"{path}: there is no shipped recipe '{parent}'. {suggestion}")
    parent_sources = _read_sources(parent) if parent else []
    return [*parent_sources, (str(recipe), values)]


def _validate_configurations(configurations: Any, source_name: str) -> dict[str, dict[str, Any]]:
    if not isinstance(configurations, dict) or not configurations:
        raise NerdistError(f"{source_name}: configurations maps names to corpora, as in 'dutch: {{train: ned.train}}'.")
    for name, values in configurations.items():
        if not re.fullmatch(r"\w[\w.-]*", name or ""):
            raise NerdistError(
                f"{source_name}: '{name}' becomes a directory name, so use only letters, digits, - and _."
            )
        if not isinstance(values, dict) or not values.get("train"):
            raise NerdistError(f"{source_name}: the configuration '{name}' needs 'train: PATH'.")
        for key in (*FILE_KEYS, "format", "encoding", "outside_tag", "text_column"):
            if not isinstance(values.get(key) or "", str):
                raise NerdistError(f"{source_name}: in '{name}', {key} cannot be {values[key]!r}. Give a single value.")
    return configurations
