"""Hard links between identical weight files in a local artifact store.

Each run and version keeps a regular file of its own, so deleting or copying one never affects another. Files outside
the store, such as those of an output directory, are never linked.
"""

import filecmp
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from nerdist.files import write_atomically
from nerdist.tracking.database import parse_local_path
from nerdist.tracking.store import MlflowStore

# The weight directories of runs and of versions, relative to an experiment's artifact location.
_WEIGHT_DIRECTORY_PATTERNS = (
    "*/artifacts/*",
    "models/*/artifacts/artifacts/model/vectors",
    "models/*/artifacts/artifacts/model/parts/*",
)


def deduplicate_artifacts(store: MlflowStore, artifact_uri: str) -> None:
    """Replaces each weights file below `artifact_uri` with a hard link to an identical one of the experiment.

    Does nothing if the artifacts are remote. A linked file must not be written in place afterwards.
    """
    directory = parse_local_path(artifact_uri)
    if not directory.is_absolute():
        return
    root = parse_local_path(store.client.get_experiment(store.experiment_id).artifact_location)
    if not root.is_absolute():
        return
    weight_directories = list(chain.from_iterable(root.glob(f"{pattern}/") for pattern in _WEIGHT_DIRECTORY_PATTERNS))
    for path in list(directory.rglob("*.safetensors")):
        for duplicate in _iter_duplicates(path, weight_directories):
            # The copy stays if the file system has no hard links, or if `duplicate` has just been deleted.
            with suppress(OSError):
                with write_atomically(path) as staging_path:
                    staging_path.hardlink_to(duplicate)
                break


def _iter_duplicates(path: Path, directories: list[Path]) -> Iterator[Path]:
    """Yields the other files in `directories` that have the name, owner, mode and bytes of `path`."""
    status = path.lstat()
    visited_inodes = {status.st_ino}
    for directory in directories:
        candidate = directory / path.name
        with suppress(OSError):
            candidate_status = candidate.lstat()
            if (
                _get_attributes(candidate_status) != _get_attributes(status)
                or candidate_status.st_ino in visited_inodes
            ):
                continue
            visited_inodes.add(candidate_status.st_ino)
            # The name is not proof: the file may be damaged, or be in an earlier format.
            if filecmp.cmp(path, candidate, shallow=False):
                yield candidate


def _get_attributes(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_size, status.st_mode, status.st_uid, status.st_gid
