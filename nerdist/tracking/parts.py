"""Parts as MLflow artifacts: each in its own child run, with the shared weights once in the parent run."""

import json
import shlex
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow.entities import Run

from nerdist.config.settings import JOB_KEYS, PATH_KEYS, Settings
from nerdist.errors import NerdistError
from nerdist.model import Part, SharedWeightsLoader, load_part, save_part
from nerdist.model.serialization import apply_umask
from nerdist.model.shared_weights import deduplicate_weights
from nerdist.remote_files import replace_path_in_errors
from nerdist.tracking.deduplication import deduplicate_artifacts
from nerdist.tracking.run_logger import PARENT_TAG
from nerdist.tracking.store import MlflowStore

PART_ARTIFACT = "tagger"
_SHARED_WEIGHTS_ARTIFACT = "vectors"
_PART_RUN_IDS_TAG = "nerdist.parts"
# The settings that a trial's run logs in the same form as its parent. It logs a path by its base name only.
_TRIAL_SETTINGS = Settings.model_fields.keys() - {*JOB_KEYS, *PATH_KEYS}


def log_parts(store: MlflowStore, parent_run_id: str, parts: Mapping[str, Part]) -> None:
    """Logs `parts`, which are keyed by child run id.

    The parent's tag that lists them is written last, so it never names a missing part.
    """
    with store.translate_errors(), TemporaryDirectory() as temporary_directory:
        for run_id, part in parts.items():
            part_directory = Path(temporary_directory, run_id)
            save_part(part, part_directory)
            _log_directory(store, run_id, part_directory, PART_ARTIFACT)
        weights_directory = Path(temporary_directory, _SHARED_WEIGHTS_ARTIFACT)
        weights_directory.mkdir()
        for weights in deduplicate_weights(chain.from_iterable(part.shared_weights for part in parts.values())):
            weights.save(weights_directory)
        apply_umask(weights_directory)
        _log_directory(store, parent_run_id, weights_directory, _SHARED_WEIGHTS_ARTIFACT)
        store.client.set_tag(parent_run_id, _PART_RUN_IDS_TAG, json.dumps(list(parts)))


def _log_directory(store: MlflowStore, run_id: str, directory: Path, artifact_path: str) -> None:
    # `log_artifact` replaces an existing file. `log_artifacts` would overwrite it in place, and its hard links with it.
    for path in sorted(directory.iterdir()):
        store.client.log_artifact(run_id, str(path), artifact_path)
    deduplicate_artifacts(store, store.client.get_run(run_id).info.artifact_uri)


def load_parts(store: MlflowStore, run_id: str) -> list[Part]:
    """Loads the part of a child run, or all the parts of a parent run."""
    store.check_exists()
    # Tensors are memory-mapped, so they outlive the directory.
    with store.translate_errors(), TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory:
        run = store.client.get_run(run_id)
        parent_run_id = run.data.tags.get(PARENT_TAG, run_id)

        def download_weights(file_name: str) -> Path:
            artifact_path = f"{_SHARED_WEIGHTS_ARTIFACT}/{file_name}"
            return Path(store.client.download_artifacts(parent_run_id, artifact_path, temporary_directory))

        weights_loader = SharedWeightsLoader(download_weights)
        with replace_path_in_errors(Path(temporary_directory), f"runs:/{parent_run_id}"):
            return [
                _download_part(store, part_run_id, Path(temporary_directory, part_run_id), weights_loader)
                for part_run_id in _get_part_run_ids(store, run)
            ]


def _download_part(store: MlflowStore, run_id: str, directory: Path, weights_loader: SharedWeightsLoader) -> Part:
    directory.mkdir()
    part_directory = Path(store.client.download_artifacts(run_id, PART_ARTIFACT, str(directory)))
    with replace_path_in_errors(part_directory, f"runs:/{run_id}/{PART_ARTIFACT}"):
        return load_part(part_directory, weights_loader)


def _get_part_run_ids(store: MlflowStore, run: Run) -> list[str]:
    if _PART_RUN_IDS_TAG in run.data.tags:
        return json.loads(run.data.tags[_PART_RUN_IDS_TAG])
    if store.client.list_artifacts(run.info.run_id, PART_ARTIFACT):
        return [run.info.run_id]
    raise NerdistError(f"Run {run.info.run_id} holds no tagger. {_explain_missing_tagger(store, run)}")


def _explain_missing_tagger(store: MlflowStore, run: Run) -> str:
    """Returns the reason why `run` has no tagger, and the remedy."""
    params = run.data.params
    tags = run.data.tags
    parent = store.client.get_run(tags[PARENT_TAG]) if PARENT_TAG in tags else run
    if "trial" in params and _PART_RUN_IDS_TAG in parent.data.tags:
        return _explain_unselected_trial(run, parent)
    if parent.info.status != "FINISHED":
        return "Its command did not finish. Run that command again to finish it."
    if "sources" in params:
        return "It is the run of a merge. Give the model that it registered, as models:/NAME/VERSION."
    return "It is not a run of nerdist train or nerdist tune."


def _explain_unselected_trial(trial: Run, parent: Run) -> str:
    params = trial.data.params
    overrides = [
        f"--set {shlex.quote(f'{key}={value}')}"
        for key, value in sorted(params.items())
        if key in _TRIAL_SETTINGS and value != parent.data.params.get(key)
    ]
    options = f", and: {' '.join(overrides)}" if overrides else "."
    return (
        f"It is trial {params['trial']} of {params['group']}, which the search did not select, and only the weights "
        f"of selected trials are kept. To merge those, give the parent run {parent.info.run_id}. To get a tagger with "
        f"this trial's settings, run nerdist train with the same recipe and data{options}"
    )
