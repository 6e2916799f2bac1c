"""The directory or URL that a model is written to: what it may hold, and how its content is replaced."""

import json
import os
import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nerdist.errors import NerdistError
from nerdist.files import STAGING_PREFIX, is_url, translate_io_errors, upload_file
from nerdist.model.embeddings.char_lm.embedder import CHAR_LM_FILE
from nerdist.remote_files import iter_files

MODEL_FILE = "model.json"
PART_FILE = "part.json"
PARTS_DIRECTORY = "parts"
VECTORS_DIRECTORY = "vectors"
# In model.json: the subdirectory that holds the other files of a model that was saved to a URL.
UPLOAD_KEY = "upload"
UPLOAD_NAME = re.compile(r"upload-[0-9a-f]{16}")

_MODEL_DATA = re.compile(rf"{PARTS_DIRECTORY}/\d+/({PART_FILE}|\w+\.safetensors)|{VECTORS_DIRECTORY}/\w+\.safetensors")
# Files that belong to no user: those of macOS, and those of uploads, which a killed process may have left.
_DISPOSABLE = re.compile(
    rf".*\.DS_Store|(.*/)?{re.escape(STAGING_PREFIX)}[0-9a-f]{{32}}|{UPLOAD_NAME.pattern}/({_MODEL_DATA.pattern})"
)


def read_model_description(directory: Any) -> dict[str, Any] | None:
    """Returns the unverified content of model.json, or None if that file is missing or is not nerdist's."""
    path = directory / MODEL_FILE
    with translate_io_errors(path), suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
        content = path.fs.cat_file(path.path) if is_url(path) else path.read_bytes()
        with suppress(ValueError):
            description = json.loads(content)
            if isinstance(description, dict) and "nerdist_format" in description:
                return description
    return None


def is_model_directory(directory: Path) -> bool:
    """Whether `directory` has a model.json that nerdist wrote."""
    return read_model_description(directory) is not None


def has_existing_model(directory: Path) -> bool:
    """Whether `directory` holds a tagging model or a language model."""
    return not {MODEL_FILE, CHAR_LM_FILE}.isdisjoint(iter_files(directory))


def check_model_output(directory: Path) -> None:
    """Raises unless a model can be saved as `directory` without deleting anything but an earlier model."""
    _check_writable(directory)
    with translate_io_errors(directory):
        # A damaged model.json is recognised by the parts in its directory.
        first_part = directory / PARTS_DIRECTORY / "0" / PART_FILE
        has_model = is_model_directory(directory) or ((directory / MODEL_FILE).exists() and first_part.exists())
    if not has_model and _has_other_content(directory, expected_names=()):
        raise NerdistError(f"{directory} exists and is not a nerdist model, so it stays. Choose another --output.")
    for name in iter_files(directory):
        if not (name == MODEL_FILE or _MODEL_DATA.fullmatch(name) or _DISPOSABLE.fullmatch(name)):
            raise NerdistError(
                f"Replacing the model in {directory} would delete {directory / name}. "
                "Move it, or choose another --output."
            )


def check_language_model_output(directory: Path) -> None:
    """Raises unless a language model can be saved as `directory` without deleting anything but an earlier one."""
    _check_writable(directory)
    if _has_other_content(directory, expected_names=(CHAR_LM_FILE,)):
        raise NerdistError(f"{directory} exists and is not a language model, so it stays. Choose another --output.")


def _has_other_content(directory: Path, *, expected_names: tuple[str, ...]) -> bool:
    """Whether `directory` has content other than `expected_names`. A local subdirectory counts even if empty."""
    if not is_url(directory) and any(directory.glob("*/")):
        return True
    return any(name not in expected_names and not _DISPOSABLE.fullmatch(name) for name in iter_files(directory))


def _check_writable(directory: Any) -> None:
    if is_url(directory):
        probe = directory / f"{STAGING_PREFIX}{secrets.token_hex(16)}"
        with translate_io_errors(directory, "write"), TemporaryDirectory() as temporary_directory:
            local_path = Path(temporary_directory, "probe")
            local_path.write_bytes(b"probe")
            upload_file(local_path, probe)
        _delete_files(directory, [probe.name])
        return
    target = directory.resolve()
    if Path.cwd().is_relative_to(target) or target.is_mount():
        raise NerdistError(
            f"A model replaces its whole directory, and {directory} is in use. Give a new --output inside it."
        )
    parent = next(parent for parent in target.parents if parent.exists())
    for path in (parent, target) if target.is_dir() else (parent,):
        if not (path.is_dir() and os.access(path, os.W_OK)):
            raise NerdistError(
                f"Cannot create {directory}: {path} is not a writable directory. Choose another --output."
            )
    if target.exists() and not (target.is_dir() or target.is_file()):
        raise NerdistError(f"{directory} is not a directory. Choose another --output.")


def upload_model(url: Any, write_model: Callable[[Path, str], None]) -> None:
    """Replaces the model at `url`. `write_model` takes a local directory and the name of the upload subdirectory.

    Object stores cannot rename a directory. So the files go into a new subdirectory, and model.json, which names it,
    is replaced last. Until then readers get the earlier model, whose files are deleted only afterwards.
    """
    upload_name = f"upload-{secrets.token_hex(8)}"
    with TemporaryDirectory() as temporary_directory:
        local_directory = Path(temporary_directory)
        write_model(local_directory, upload_name)
        data_names = [name for name in iter_files(local_directory) if name != MODEL_FILE]
        try:
            with translate_io_errors(url, "write"):
                for name in data_names:
                    upload_file(local_directory / name, url / name)
                earlier_names = _list_model_data(url)
        except BaseException:
            _delete_files(url, data_names)
            raise
        # This request may take effect although it raises, so a failure here deletes nothing.
        with translate_io_errors(url, "write"):
            upload_file(local_directory / MODEL_FILE, url / MODEL_FILE)
    _delete_files(url, earlier_names)


def _list_model_data(url: Path) -> list[str]:
    """Returns the data files of the current model at `url`. Other subdirectories may be uploads in progress."""
    description = read_model_description(url) or {}
    prefix = f"{description[UPLOAD_KEY]}/" if UPLOAD_KEY in description else ""
    return [name for name in iter_files(url) if _MODEL_DATA.fullmatch(name.removeprefix(prefix))]


def _delete_files(url: Any, names: list[str]) -> None:
    """Deletes files and ignores errors. No model refers to these files, so any that remain only take up space."""
    with suppress(NerdistError), translate_io_errors(url):
        for name in names:
            with suppress(FileNotFoundError):
                url.fs.rm_file((url / name).path)
