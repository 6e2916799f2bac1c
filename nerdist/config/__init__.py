"""Typed settings, and the recipes that give them values."""

from nerdist.config.recipes import (
    Recipe,
    build_teacher_settings,
    load_pretraining_config,
    load_settings,
    parse_overrides,
)
from nerdist.config.search_space import SearchSpace, build_search_space
from nerdist.config.settings import (
    LEGACY_DEFAULTS,
    ModelConfig,
    PretrainingConfig,
    SearchRange,
    Settings,
    TrainerConfig,
)

__all__ = [
    "LEGACY_DEFAULTS",
    "ModelConfig",
    "PretrainingConfig",
    "Recipe",
    "SearchRange",
    "SearchSpace",
    "Settings",
    "TrainerConfig",
    "build_search_space",
    "build_teacher_settings",
    "load_pretraining_config",
    "load_settings",
    "parse_overrides",
]
