"""Typed settings. Their values come from recipes, and docs/settings.md explains each."""

import os
from collections.abc import Callable, Mapping
from enum import Enum, auto
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_serializer, model_validator

from nerdist.config.field_types import (
    Choices,
    Fraction,
    LabelGroups,
    Names,
    NestedRecipe,
    NonNegativeFloat,
    NonNegativeInt,
    OneOrMoreNames,
    OpenFraction,
    OptionalWidth,
    PositiveFloat,
    PositiveInt,
    ProperFraction,
    Width,
)
from nerdist.config.merging import merge_and_validate
from nerdist.errors import NerdistError, redact_credentials, redact_strings


class Trait(Enum):
    """Field metadata that says how jobs treat a setting. The `*_KEYS` constants are derived from it."""

    JOB = auto()  # applies to a whole model, so no group and no trial can have its own value
    PLAN = auto()  # controls how the job runs, so no model stores it
    PATH = auto()  # names files or directories
    FIXED = auto()  # determines what a tagger stores, so training from that tagger cannot change it
    TRANSFORMER = auto()  # determines the transformer embedder, so groups with equal values share one


class BaseConfig(BaseModel):
    """An immutable set of settings that rejects unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


class SearchRange(BaseConfig):
    """An interval that a search samples from: uniformly, or with `log` log-uniformly."""

    low: float
    high: float
    log: bool = False


class ModelConfig(BaseConfig):
    """The architecture of a tagger, which cannot change once it is trained.

    A field's default, here and in `Settings`, is not a recipe's value. It applies to a stored model that lacks the key.
    """

    tune_vectors: bool
    normalise_vectors: bool
    word_width: OptionalWidth
    char_width: Width
    char_hidden: OptionalWidth
    word_hidden: OptionalWidth
    layers: Annotated[int, Field(ge=1, le=2)]
    gates: bool
    gate_width: Width
    highways: bool
    sentence_characters: bool = False
    layered: Annotated[bool, Trait.JOB] = False


class TrainerConfig(BaseConfig):
    """The optimizer's settings and the stopping criteria."""

    optimizer: Literal["sgd", "adamw"]
    lr: PositiveFloat
    momentum: ProperFraction
    weight_decay: NonNegativeFloat
    clip: PositiveFloat
    average: ProperFraction
    batch_size: PositiveInt

    epochs: PositiveInt
    patience: PositiveInt
    patience_steps: NonNegativeInt
    max_minutes: PositiveFloat | None
    seed: NonNegativeInt
    device: Annotated[Literal["auto", "cpu", "cuda"], Trait.JOB]


class PretrainingConfig(TrainerConfig):
    """The settings for training a pair of character language models."""

    char_width: Width
    hidden: Width
    dropout: ProperFraction
    sequence: Annotated[int, Field(ge=2, le=10_000)]
    epoch_steps: PositiveInt
    plateau: PositiveInt
    select_share: Annotated[float, Field(gt=0, le=1)]


class Settings(TrainerConfig, ModelConfig):
    """All the settings of a training or tuning job."""

    learner: Annotated[Literal["crf", "search"], Trait.JOB, Trait.FIXED] = "crf"
    language: Annotated[str, Trait.JOB, Trait.FIXED]
    groups: Annotated[Literal["auto"] | LabelGroups, Trait.JOB]
    shared: Annotated[bool, Trait.JOB, Trait.FIXED]
    max_lost: Annotated[Fraction, Trait.JOB]
    max_lost_per_label: Annotated[Fraction, Trait.JOB]
    vectors: Annotated[OneOrMoreNames, Trait.PATH, Trait.FIXED]
    tune_min_count: PositiveInt = 1

    language_model: Annotated[Names, Field(max_length=2), Trait.PATH, Trait.FIXED] = []
    transformer: Annotated[str | None, Trait.TRANSFORMER, Trait.PATH, Trait.FIXED] = None
    transformer_layers: Annotated[PositiveInt | OpenFraction | None, Trait.TRANSFORMER, Trait.FIXED] = None
    tune_transformer: Annotated[bool, Trait.TRANSFORMER] = False
    transformer_lr: PositiveFloat = 5e-5
    pooling: Annotated[Literal["first", "last", "mean"], Trait.TRANSFORMER, Trait.FIXED] = "mean"
    window: Annotated[int, Field(ge=16), Trait.TRANSFORMER, Trait.FIXED] = 512
    context: Annotated[bool, Trait.TRANSFORMER, Trait.FIXED] = True
    reads: Annotated[Literal["inner"] | Names, Trait.FIXED] = []

    word_lists: Annotated[Names, Trait.PATH] = []
    token_keys: Names = ["lemmas", "morphs"]
    history: Annotated[int, Field(ge=0, le=25)] = 6

    min_score: Literal["auto"] | ProperFraction
    votes: NonNegativeFloat = 0

    dropout: ProperFraction
    locked_dropout: bool
    recurrent_dropout: ProperFraction
    word_dropout: ProperFraction
    rare_dropout: ProperFraction = 0
    lm_loss: NonNegativeFloat = 0

    distillation_epochs: PositiveInt = 8
    gold_share: ProperFraction = 0.15

    weight_decay_batches: PositiveInt | None = None
    lr_decay: NonNegativeFloat
    schedule: Literal["decay", "triangle"] = "decay"
    dev_share: Annotated[OpenFraction, Trait.JOB]
    train_on_dev: Annotated[bool, Trait.JOB] = False

    teacher: Annotated[NestedRecipe, Trait.PLAN]
    unlabelled_tokens: Annotated[PositiveInt, Trait.PLAN]
    unlabelled_format: Annotated[str | None, Trait.PLAN]
    unlabelled_encoding: Annotated[str | None, Trait.PLAN]

    per_group: Annotated[dict[str, dict[str, Any]], Trait.PLAN]
    search: Annotated[dict[str, SearchRange | Choices | None], Trait.PLAN]
    trials: Annotated[PositiveInt, Trait.PLAN]
    search_minutes: Annotated[PositiveFloat | None, Trait.PLAN]
    upload_sentences: Annotated[bool, Trait.PLAN]

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        has_pretrained_input = self.vectors or self.language_model or self.transformer
        has_input = has_pretrained_input or self.word_width or self.char_hidden
        has_neural_options = has_pretrained_input or self.reads or self.layered or self.shared
        conflicts = (
            (self.tune_transformer and not self.transformer, "tune_transformer needs a transformer"),
            (self.sentence_characters and not self.char_hidden, "sentence_characters needs char_hidden above 0"),
            (self.lm_loss and not self.sentence_characters, "lm_loss needs sentence_characters"),
            (self.layered and not self.word_hidden, "layered needs word_hidden above 0"),
            (self.layered and self.shared, "layered has one CRF for all levels, so it cannot be shared"),
            (self.reads and self.shared, "shared groups train as one, so none can read another"),
            (self.word_lists and self.learner != "search", "only the search recipe reads word_lists"),
            (
                self.learner == "search" and has_neural_options,
                "the search learner takes no vectors, language_model, transformer, reads, layered or shared",
            ),
            (not has_input, "the tagger has no input: give it vectors, a language_model or a transformer"),
        )
        for has_conflict, message in conflicts:
            if has_conflict:
                raise NerdistError(f"The settings do not fit together: {message}.")
        return self

    @model_serializer(mode="wrap")
    def _redact_credentials(self, serialize: Callable[[Self], dict[str, Any]]) -> dict[str, Any]:
        """Removes credentials from `model_dump`, which models, MLflow and best.yaml store. Attributes keep them."""
        return redact_strings(serialize(self))

    @property
    def paths(self) -> list[str]:
        """The values of the path settings. A transformer's may be a name on the Hugging Face hub."""
        paths = []
        for key in PATH_KEYS:
            value = getattr(self, key)
            paths += value if isinstance(value, list) else [value]
        return [path for path in paths if path]

    @property
    def architecture(self) -> ModelConfig:
        return ModelConfig(**self.model_dump(include=set(ModelConfig.model_fields)))

    def to_stored_dict(self) -> dict[str, Any]:
        """Returns one run's settings as a model stores them, with each path reduced to its base name."""
        base_names = {key: map_paths(getattr(self, key), get_base_name) for key in PATH_KEYS}
        return self.model_dump(exclude=set(PLAN_KEYS)) | base_names

    def with_overrides(self, values: Mapping[str, Any], source: str) -> Settings:
        """Returns a copy with the `values` of one group or trial. Error messages name `source`."""
        if model_wide_keys := values.keys() & {*JOB_KEYS, *PLAN_KEYS}:
            raise NerdistError(f"{source}: {min(model_wide_keys)} applies to the whole model, so it cannot vary.")
        return merge_and_validate([("", dict(self)), (source, values)], Settings)


def _select_keys(trait: Trait) -> tuple[str, ...]:
    return tuple(key for key, field in Settings.model_fields.items() if trait in field.metadata)


JOB_KEYS = _select_keys(Trait.JOB)
PLAN_KEYS = _select_keys(Trait.PLAN)
PATH_KEYS = _select_keys(Trait.PATH)
FIXED_KEYS = (*ModelConfig.model_fields, *_select_keys(Trait.FIXED))
TRANSFORMER_KEYS = _select_keys(Trait.TRANSFORMER)

# The values of the settings that did not exist when an older model was stored.
LEGACY_DEFAULTS = {key: field.default for key, field in Settings.model_fields.items() if not field.is_required()}


def get_base_name(path: str) -> str:
    """Returns the last component of a path or URL, without credentials."""
    public_path = redact_credentials(path)
    return PurePath(public_path).name or public_path


def map_paths(value: Any, transform: Callable[[str], str]) -> Any:
    """Applies `transform` to a setting's path, or to each path of its list. Other values are returned unchanged."""
    if isinstance(value, list | tuple):
        return [map_paths(item, transform) for item in value]
    return transform(os.fspath(value)) if isinstance(value, str | PurePath) else value
