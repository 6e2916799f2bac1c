"""Opening a model."""

import re
from pathlib import Path

from nerdist.files import PathLike, is_url, to_path
from nerdist.model import NestedModel, load_model
from nerdist.model.output_directory import is_model_directory
from nerdist.runtime import configure_mlflow

# Schemes that look like URLs, but that MLflow resolves.
_MLFLOW_URL_SCHEMES = ("models", "runs", "mlflow-artifacts", "wasbs")
_MODEL_IN_MLFLOW_PACKAGE = "artifacts/model"


def _is_mlflow_uri(model: PathLike) -> bool:
    """Whether `model` is an MLflow URI, and neither a directory nor a file system's URL."""
    scheme = str(model).partition(":")[0]
    if is_url(model) or scheme == "file":
        return scheme in _MLFLOW_URL_SCHEMES
    return bool(re.match(r"[a-z][a-z0-9+-]+:/", str(model))) and not Path(model).exists()


def open_model(model: PathLike | NestedModel, device: str = "auto") -> NestedModel:
    """Opens a directory, a URL such as s3://bucket/model, an MLflow URI such as models:/NAME/3, or a loaded model."""
    if isinstance(model, NestedModel):
        loaded = NestedModel(model.parts)  # a subclass validates and converts the arguments of each call
    elif _is_mlflow_uri(model):
        loaded = _download_from_mlflow(str(model))
    else:
        loaded = _load_directory(to_path(model))
    return loaded if device == "auto" else loaded.with_device(device)


def _load_directory(directory: Path) -> NestedModel:
    packaged_directory = directory / _MODEL_IN_MLFLOW_PACKAGE
    is_mlflow_package = not is_model_directory(directory) and is_model_directory(packaged_directory)
    return load_model(packaged_directory if is_mlflow_package else directory)


def _download_from_mlflow(uri: str) -> NestedModel:
    configure_mlflow()
    # Imported here, as MLflow takes a second to import and a directory does not need it.
    from nerdist.tracking.registry import download_model
    from nerdist.tracking.store import MlflowStore

    return download_model(MlflowStore(), uri)
