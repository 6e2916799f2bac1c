"""`train` and `tune`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from nerdist.api.arguments import ModelLike, check_path, resolve_model, resolve_output, wrap_in_list
from nerdist.api.signatures import expand_keywords
from nerdist.corpus import Corpus, resolve_optional_source
from nerdist.errors import NerdistError
from nerdist.files import PathLike
from nerdist.runtime import configure_libraries, disable_gc

if TYPE_CHECKING:
    from nerdist.jobs.planning.request import Command
    from nerdist.jobs.reporting import Reporter, Result

_TIME_LIMITED_TRIAL_COUNT = 10_000


class ConfigurationsFailed(NerdistError):
    """Some of a recipe's configurations failed. `outcomes` has each one's result or error."""

    def __init__(self, outcomes: "dict[str, Result | NerdistError]") -> None:
        errors = [f"{name}: {outcome}" for name, outcome in outcomes.items() if isinstance(outcome, NerdistError)]
        super().__init__("\n".join(errors))
        self.outcomes = outcomes


def _run_training_command(
    command: "Command",
    recipe: PathLike | None,
    /,
    *,
    train: Corpus | None = None,
    dev: Corpus | None = None,
    test: Corpus | None = None,
    output: PathLike | None = None,
    name: str | None = None,
    from_model: ModelLike | None = None,
    group: str | Sequence[str] = (),
    teacher: ModelLike | Sequence[ModelLike] = (),
    unlabelled: Corpus | None = None,
    data: PathLike | None = None,
    only: str | Sequence[str] = (),
    format: str | None = None,
    encoding: str = "utf-8",
    tag_columns: Sequence[int] | None = None,
    token_column: int | None = None,
    outside_tag: str | None = None,
    text_column: str | None = None,
    reporter: "Reporter | None" = None,
    set: Mapping[str, Any] | None = None,
    **settings: Any,
) -> "Result | dict[str, Result]":
    """Declares the options of `train` and `tune`, and runs `command` with them."""
    configure_libraries()
    from nerdist.config import Recipe
    from nerdist.jobs.planning.request import Request, expand_configurations

    if recipe is not None and not isinstance(recipe, str) and not hasattr(recipe, "__fspath__"):
        raise NerdistError(
            f"The first argument is a recipe's name or path, not {type(recipe).__name__}. Pass the training data as "
            "train=..., and settings as keywords."
        )
    output_path, name = resolve_output(output, name)
    request = Request(
        recipe=Recipe(recipe, data=None if data is None else check_path(data, "data")),
        overrides={**(set or {}), **settings},
        train=resolve_optional_source(train, "train"),
        dev=resolve_optional_source(dev, "dev"),
        test=resolve_optional_source(test, "test"),
        unlabelled=resolve_optional_source(unlabelled, "unlabelled"),
        read_options={
            "format": format,
            "encoding": encoding,
            "tag_columns": tag_columns,
            "token_column": token_column,
            "outside_tag": outside_tag,
            "text_column": text_column,
        },
        output=output_path,
        name=name,
        from_model=None if from_model is None else resolve_model(from_model, "from_model"),
        groups=wrap_in_list(group),
        teachers=[resolve_model(model, "teacher") for model in wrap_in_list(teacher)],
    )
    requests = expand_configurations(request, wrap_in_list(only))
    # Rejects a mistyped setting before torch is imported. With a model to start from or a configuration, the
    # overrides are valid or not only together with its settings, so the plan validates them.
    if from_model is None and not request.recipe.configurations:
        request.recipe.build_settings(request.overrides)

    with disable_gc():
        from nerdist.jobs.reporting import Reporter, Result
        from nerdist.jobs.train import run_requests

    outcomes = run_requests(requests, command, reporter or Reporter())
    if not request.recipe.configurations:
        (outcome,) = outcomes.values()
        if isinstance(outcome, NerdistError):
            raise outcome
        return outcome
    results = {configuration: outcome for configuration, outcome in outcomes.items() if isinstance(outcome, Result)}
    if len(results) < len(outcomes):
        raise ConfigurationsFailed(outcomes)
    return results


@expand_keywords(_run_training_command)
def train(recipe: PathLike | None = None, **options: Any) -> "Result | dict[str, Result]":
    """Trains a tagger for each group of labels, merges them into one model, and registers that in MLflow.

    A call that was interrupted resumes from its checkpoints when it is repeated. Each corpus is whatever `read` takes,
    and the read options, from `format` to `text_column`, are those of `read`.

    Args:
        recipe: A YAML file, or the name of a built-in recipe.
        train: The training corpus. Required unless the recipe lists configurations.
        dev: The corpus that selects the best epoch. By default, a fraction of `train` is held out.
        test: A corpus to score the finished model on.
        output: The directory or URL that the model is saved in. By default, nerdist-models/`name`.
        name: The model's name in MLflow. By default, the last component of `output`, or else "model".
        from_model: A model whose weights and groups training starts from.
        group: With `from_model`, the groups to retrain, by name or by label. By default, all.
        teacher: Models whose averaged predictions on `unlabelled` the new model also trains on.
        unlabelled: Text for the teachers to label.
        data: The directory that the recipe's relative paths start from.
        only: The configurations of the recipe to run. By default, all.
        reporter: Receives messages and progress. By default, only warnings are shown.
        set: Settings that override the recipe's.
        **settings: More such settings, which take precedence over `set`.

    Returns:
        A result or, for a recipe that lists configurations, a dict of results by name.

    Raises:
        ConfigurationsFailed: A configuration failed. The others were completed.
        NerdistError: The input is invalid, or training failed.
    """
    return _run_training_command("train", recipe, **options)


@expand_keywords(_run_training_command)
def tune(
    recipe: PathLike | None = None, *, trials: int | None = None, minutes: float | None = None, **options: Any
) -> "Result | dict[str, Result]":
    """Searches each group's hyperparameters, merges the best trials into one model, and registers that in MLflow.

    `trials` is the number of trials per group. `minutes` limits the search's time and, without `trials`, lifts the
    limit on trials. `set` overrides both. The setting `search` defines the search space. The rest is as for
    `train`.
    """
    search_limits: dict[str, Any] = {}
    if minutes is not None:
        search_limits = {"search_minutes": minutes, "trials": _TIME_LIMITED_TRIAL_COUNT}
    if trials is not None:
        search_limits["trials"] = trials
    options["set"] = {**search_limits, **(options.get("set") or {})}
    return _run_training_command("tune", recipe, **options)
