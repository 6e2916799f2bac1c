"""The directory in which the driver keeps a job's checkpoints and search records until its model is saved."""

import json
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from nerdist.checksums import add_json_checksum, verify_json_checksum
from nerdist.errors import redact_credentials
from nerdist.files import write_durably
from nerdist.hashing import compute_digest
from nerdist.jobs.storage.output_lock import get_canonical_name, lock_output
from nerdist.model.output_directory import has_existing_model

_STORAGE_ID_FILE = "mark"


def get_storage_directory() -> Path:
    """Returns NERDIST_STORAGE or its default, which is created if necessary."""
    directory = Path(os.environ.get("NERDIST_STORAGE") or ".nerdist").absolute()
    directory.mkdir(parents=True, exist_ok=True)
    return directory


@contextmanager
def lock_output_directory(output: Path, log: Callable[[str], None]) -> Iterator[str]:
    """Waits until no other command writes to `output`, and yields the output's id."""
    name = redact_credentials(str(output))
    with lock_output(output, on_wait=lambda: log(f"Waiting for another command that is making {name}.")):
        if has_existing_model(output):
            log(f"{name} holds an earlier model, which this command replaces when the new one is complete.")
        yield _compute_output_id(output)


def _compute_output_id(output: Path) -> str:
    """Returns the digest that identifies `output` in file names and MLflow tags.

    Other machines may share MLflow and have the same paths, so it includes a random id of the storage directory.
    """
    storage_directory = get_storage_directory()
    id_path = storage_directory / _STORAGE_ID_FILE
    with FileLock(storage_directory / "locks" / _STORAGE_ID_FILE):
        if not id_path.exists():
            id_path.write_text(secrets.token_hex(8))
        storage_id = id_path.read_bytes()
    return compute_digest([storage_id, os.fsencode(get_canonical_name(output))], length=16)


class CheckpointStore:
    """The files of one job. The caller must hold the lock of its output."""

    def __init__(self, output_id: str, job_digest: str) -> None:
        """Deletes the files of other jobs with this output, and all of this job's if its records are damaged."""
        self.directory = get_storage_directory() / output_id / job_digest
        other_directories = [path for path in self.directory.parent.glob("*") if path != self.directory]
        self.replaced_other_job = any(any(directory.iterdir()) for directory in other_directories)
        staging_directories = list(self.directory.glob(".*"))  # of interrupted writes
        for directory in other_directories + staging_directories:
            shutil.rmtree(directory)
        self.damaged_record_file = self._find_damaged_record_file()
        if self.damaged_record_file:
            # Only the records say which settings each trial's checkpoint was trained with. They are deleted last, so
            # that an interrupted deletion is repeated.
            for path in sorted(self.directory.iterdir(), key=lambda path: path == self.damaged_record_file):
                path.unlink()
        self.directory.mkdir(parents=True, exist_ok=True)

    def read_records(self, name: str) -> list[Any]:
        """Returns what `write_records` stored as `name`, or else an empty list."""
        content = self.read_file(name)
        stored = [] if content is None else json.loads(content)
        if isinstance(stored, list):  # as nerdist 0.3 wrote it, with no checksum
            return stored
        verify_json_checksum(dict(stored))
        return stored["records"]

    def write_records(self, name: str, records: list[Any]) -> None:
        """Stores `records` as JSON with a checksum. `name` must end in .json."""
        self.write_file(name, json.dumps(add_json_checksum({"records": records})).encode())

    def read_file(self, name: str) -> bytes | None:
        path = self.directory / name
        return path.read_bytes() if path.exists() else None

    def write_file(self, name: str, content: bytes) -> None:
        write_durably(self.directory / name, content)

    def remove_file(self, name: str) -> None:
        (self.directory / name).unlink(missing_ok=True)

    def clear(self) -> None:
        shutil.rmtree(self.directory.parent, ignore_errors=True)

    def _find_damaged_record_file(self) -> Path | None:
        for path in self.directory.glob("*.json"):
            try:
                self.read_records(path.name)
            except ValueError, TypeError:
                return path
        return None
