"""`cross_validate`."""

from collections.abc import Mapping
from dataclasses import fields
from numbers import Integral
from typing import TYPE_CHECKING, Any

from nerdist.api.arguments import check_path
from nerdist.api.signatures import expand_keywords
from nerdist.corpus import Corpus, ReadOptions, resolve_source
from nerdist.errors import NerdistError
from nerdist.files import PathLike, check_output_is_not_input, to_path
from nerdist.runtime import configure_libraries, disable_gc

if TYPE_CHECKING:
    from nerdist.config import Recipe
    from nerdist.jobs.reporting import Reporter
    from nerdist.scoring.cross_validation import CrossValidationResult

MAX_FOLD_COUNT = 20  # every run has a Ray Train controller process, even while it waits for a core


@expand_keywords(ReadOptions)
def cross_validate(
    recipe: PathLike | None = None,
    *,
    train: Corpus,
    folds: int = 5,
    learning_curve: bool = False,
    html: PathLike | None = None,
    name: str | None = None,
    data: PathLike | None = None,
    reporter: "Reporter | None" = None,
    set: Mapping[str, Any] | None = None,
    **options: Any,
) -> "CrossValidationResult":
    """Scores a recipe on all of a corpus, and ranks the corpus's likely annotation errors. It saves no model.

    A call that was interrupted resumes from its checkpoints when it is repeated. The recipe, the read options and
    the settings, by keyword or in `set`, are as for `train`.

    Args:
        train: The corpus, which is divided into folds by document.
        folds: The number of folds, from 2 to 20.
        learning_curve: Whether to also train each fold on an eighth, a quarter and half of its data.
        html: A file to write the report to.
        name: The name of the MLflow run. By default, "cross-validation".

    Returns:
        The scores of all out-of-fold predictions, with `folds`, `suspected_errors` and `learning_curve`.
    """
    configure_libraries()
    from nerdist.config import Recipe
    from nerdist.jobs.planning.request import Request

    if not isinstance(folds, Integral) or not 2 <= folds <= MAX_FOLD_COUNT:
        raise NerdistError(f"folds must be an integer from 2 to {MAX_FOLD_COUNT}, not {folds!r}.")
    loaded_recipe = Recipe(recipe and check_path(recipe, "recipe"), data=data and check_path(data, "data"))
    read_options = {field.name: options.pop(field.name, field.default) for field in fields(ReadOptions)}
    overrides = {**(set or {}), **options}
    _check_recipe(loaded_recipe, overrides)
    source = resolve_source(train, "train")
    if html is not None:
        check_output_is_not_input(check_path(html, "html"), source, loaded_recipe.file)

    with disable_gc():
        from nerdist.jobs.cross_validation.job import CrossValidationOptions, run_cross_validation
        from nerdist.jobs.reporting import Reporter
        from nerdist.jobs.storage.checkpoint_store import get_storage_directory

    request = Request(
        recipe=loaded_recipe,
        overrides=overrides,
        train=source,
        read_options=read_options,
        output=get_storage_directory() / "cross-validation",  # only its lock files are created
        name=name or "cross-validation",
    )
    options = CrossValidationOptions(
        fold_count=int(folds), learning_curve=learning_curve, html=None if html is None else to_path(html)
    )
    return run_cross_validation(request, options, reporter or Reporter())


def _check_recipe(recipe: Recipe, overrides: Mapping[str, Any]) -> None:
    """Raises if the settings are invalid or cannot be cross-validated, before torch is imported."""
    if recipe.configurations:
        raise NerdistError("This recipe lists its own corpora. Cross-validate one corpus, with a recipe that does not.")
    if recipe.build_settings(overrides).teacher is not None:
        raise NerdistError(
            "A recipe with a teacher cannot be cross-validated: the teacher trains on the whole corpus, so its labels "
            "would leak each fold's test data to the student. Cross-validate the teacher's recipe, such as `frozen`, "
            "or score the student with `train --test`."
        )
