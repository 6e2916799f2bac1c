"""Nested models in MLflow's model registry."""

import shutil
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow
from mlflow import MlflowException
from mlflow.models import Model
from mlflow.types.schema import ParamSchema, ParamSpec

from nerdist.errors import NerdistError
from nerdist.model import NestedModel, load_model, save_model
from nerdist.remote_files import replace_path_in_errors
from nerdist.runtime import isolate_imports
from nerdist.tracking import compat
from nerdist.tracking.deduplication import deduplicate_artifacts
from nerdist.tracking.store import MlflowStore

CHAMPION_ALIAS = "champion"
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_MODEL_ARTIFACT = "artifacts/model"
# The distributions that prediction imports. nerdist's own code is stored with the model.
_REQUIREMENTS = ("mlflow", "numba", "numpy", "pydantic", "pyyaml", "safetensors", "spacy", "torch", "xxhash")


def check_model_name(name: str) -> None:
    """Raises unless `name` can be part of a models:/ URI."""
    if not name.strip() or any(character in name for character in "/:@%?#") or name in (".", ".."):
        raise NerdistError(f"'{name}' cannot name a model in MLflow. Give a --name without / : @ % ? or #.")


def register_model(store: MlflowStore, run_id: str, model: NestedModel, name: str) -> str:
    """Logs the model as a pyfunc, and returns its version under `name`."""
    client = store.client
    with store.translate_errors(), TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory:
        logged_model = client.create_logged_model(store.experiment_id, name="model", source_run_id=run_id)
        model_id = logged_model.model_id
        pyfunc_directory = _save_pyfunc(model, Path(temporary_directory), Model(run_id=run_id, model_id=model_id))
        client.log_model_artifacts(model_id, str(pyfunc_directory))
        deduplicate_artifacts(store, logged_model.artifact_location)
        client.finalize_logged_model(model_id, "READY")
        try:
            client.create_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        model_version = client.create_model_version(name, logged_model.artifact_location, run_id, model_id=model_id)
        return str(model_version.version)


def _save_pyfunc(model: NestedModel, directory: Path, mlflow_model: Model) -> Path:
    """Packages `model` and nerdist's code as a pyfunc below `directory`, and returns its path."""
    from nerdist.tracking.code_caches import block_bytecode_caches  # imports Numba

    model_directory = directory / "model"
    code_directory = directory / "nerdist"
    pyfunc_directory = directory / "pyfunc"
    save_model(model, model_directory)
    shutil.copytree(_PACKAGE_DIRECTORY, code_directory, ignore=shutil.ignore_patterns("__pycache__"))
    with isolate_imports():  # MLflow adds the stored code to sys.path, and runs the stored pyfunc.py
        mlflow.pyfunc.save_model(
            pyfunc_directory,
            python_model=str(Path(__file__).with_name("pyfunc.py")),
            artifacts={"model": str(model_directory)},
            code_paths=[str(code_directory)],
            pip_requirements=_pin_requirements(model),
            mlflow_model=mlflow_model,
            model_config={"warm_up": True},
            signature=compat.create_passthrough_signature(ParamSchema([ParamSpec("min_score", "double", 0.0)])),
        )
        # MLflow would register a model that does not load. The driver must not run its network.
        mlflow.pyfunc.load_model(str(pyfunc_directory), model_config={"warm_up": False})
    block_bytecode_caches(pyfunc_directory)
    return pyfunc_directory


def _pin_requirements(model: NestedModel) -> list[str]:
    """Returns the model's pip requirements at their installed versions, without local labels such as +cpu."""
    names = set(_REQUIREMENTS)
    for part in model.parts:
        names.update(part.requirements)
    return [f"{name}=={metadata.version(name).partition('+')[0]}" for name in sorted(names)]


def get_champion_version(store: MlflowStore, name: str) -> str | None:
    """Returns the version of the model `name` that has the champion alias, if any."""
    with store.translate_errors():
        version = store.client.get_registered_model(name).aliases.get(CHAMPION_ALIAS)
    return None if version is None else str(version)


def check_version(store: MlflowStore, name: str, version: str) -> None:
    """Raises unless `version` is registered under `name`."""
    if not (version.isascii() and version.isdigit()):
        raise NerdistError(f"'{version}' is not a version. Give a number, as in: nerdist promote {name} 1")
    with store.translate_errors():
        try:
            store.client.get_model_version(name, version)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            raise NerdistError(
                f"MLflow at {store.uri} has no version {version} of a model named '{name}'. nerdist ui lists them."
            ) from None


def set_champion_alias(store: MlflowStore, name: str, version: str) -> None:
    with store.translate_errors():
        store.client.set_registered_model_alias(name, CHAMPION_ALIAS, version)


def download_model(store: MlflowStore, uri: str) -> NestedModel:
    """Loads the weights of a logged model. The code that is stored beside them is not run."""
    is_in_store = uri.startswith(("models:", "runs:"))
    if is_in_store:
        store.check_exists()
    # Tensors are memory-mapped, so they outlive the directory.
    with store.translate_errors(), TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory:
        if is_in_store:
            store.prepare_database()
        pyfunc_directory = mlflow.artifacts.download_artifacts(
            uri, dst_path=temporary_directory, tracking_uri=store.uri, registry_uri=store.registry_uri
        )
        model_directory = Path(pyfunc_directory, _MODEL_ARTIFACT)
        if not model_directory.is_dir():
            raise NerdistError(f"{uri} is not a nerdist model.")
        with replace_path_in_errors(model_directory, uri):
            return load_model(model_directory)
