"""Stored models: JSON and safetensors, with no pickle and no absolute path. docs/models.md has the layout.

model.json holds the checksum of each part.json, which holds those of the part's other files. Both also hold their own,
as does each file of shared weights.
"""

import json
import re
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file, save_file

from nerdist.checksums import CHECKSUM_KEY, ChecksumError, add_json_checksum, verify_json_checksum
from nerdist.config import LEGACY_DEFAULTS
from nerdist.corpus import TokenizerRules
from nerdist.errors import NerdistError
from nerdist.files import is_url, translate_io_errors, write_atomically
from nerdist.hashing import compute_file_checksum
from nerdist.model.nested import NestedModel
from nerdist.model.output_directory import (
    MODEL_FILE,
    PART_FILE,
    PARTS_DIRECTORY,
    UPLOAD_KEY,
    UPLOAD_NAME,
    VECTORS_DIRECTORY,
    check_model_output,
    is_model_directory,
    upload_model,
)
from nerdist.model.part import WEIGHTS_FILE, Part, SharedWeightsLoader, TrainingMetadata
from nerdist.model.shared_weights import deduplicate_weights
from nerdist.model.tagger.composite import CompositeTagger
from nerdist.model.tagger.part import Tagger
from nerdist.model.tensor_files import report_damage
from nerdist.model.vowpal_wabbit.part import VowpalWabbitTagger
from nerdist.nesting import SpanMerger
from nerdist.remote_files import create_download_directory, download_file

FORMAT_VERSION = 4
_FIRST_FORMAT_WITH_CHECKSUMS = 3
_FILE_CHECKSUMS_KEY = "file_checksums"
_RELATIVE_FILE_NAME = re.compile(r"([\w-]+/)*\w+\.\w+")
_SENTENCE_HASHES_FILE = "seen.safetensors"
_LEGACY_PART_FILES = (_SENTENCE_HASHES_FILE, WEIGHTS_FILE)  # formats 1 and 2 do not list them
_PART_CLASSES: dict[str, Any] = {
    part_class.kind: part_class for part_class in (Tagger, CompositeTagger, VowpalWabbitTagger)
}


def save_part(part: Part, directory: Path) -> None:
    """Writes `part` to a new directory. Its shared weights are not written, only their fingerprints."""
    directory.mkdir(parents=True)
    save_file({"sentences": part.metadata.train_sentence_hashes}, directory / _SENTENCE_HASHES_FILE)
    description = {
        "groups": [group.members for group in part.groups],
        "merger": part.metadata.merger.to_dict(),
        "conventions": part.metadata.tokenizer_rules.to_dict(),
        "settings": part.metadata.settings,
    }
    description |= part.save(directory)
    _write_description(directory / PART_FILE, description, sorted(directory.iterdir()))
    apply_umask(directory)


def load_part(directory: Path, loader: SharedWeightsLoader) -> Part:
    """Loads a part that `save_part` wrote, and verifies its files."""
    return _read_part(directory, _read_description(directory / PART_FILE), loader)


def _read_part(directory: Path, description: dict[str, Any], loader: SharedWeightsLoader) -> Part:
    _verify_files(directory, description)
    with report_damage(directory):
        sentence_hashes = load_file(directory / _SENTENCE_HASHES_FILE)["sentences"]
        tokenizer_rules = TokenizerRules.from_dict(description.get("conventions", {}))
        settings = LEGACY_DEFAULTS | description["settings"]
        # Format 2 stored a URL's query string, which must not reach the models that are made from this one.
        settings["word_lists"] = [name.partition("?")[0] for name in settings["word_lists"]]
        merger = SpanMerger.from_dict(description["merger"])
        metadata = TrainingMetadata(settings, merger, sentence_hashes, tokenizer_rules)
        return _PART_CLASSES[description["kind"]].load(directory, description, metadata, loader)


def save_model(model: NestedModel, directory: Path) -> None:
    """Writes `model` to a directory or URL. An earlier model there is replaced only by a complete one."""
    check_model_output(directory)
    if is_url(directory):
        upload_model(directory, partial(_write_model, model))
        return
    with write_atomically(directory) as staging_directory:
        _write_model(model, staging_directory)


def _write_model(model: NestedModel, directory: Path, upload_name: str = "") -> None:
    data_directory = directory / upload_name
    part_files = []
    for index, part in enumerate(model.parts):
        part_directory = data_directory / PARTS_DIRECTORY / str(index)
        save_part(part, part_directory)
        part_files.append(part_directory / PART_FILE)
    for weights in deduplicate_weights(chain.from_iterable(part.shared_weights for part in model.parts)):
        weights_path = weights.save(data_directory / VECTORS_DIRECTORY)
        apply_umask(weights_path.parent)
    description: dict[str, Any] = {"parts": len(model.parts), "labels": model.labels}
    if upload_name:
        description[UPLOAD_KEY] = upload_name
    _write_description(directory / MODEL_FILE, description, part_files)


def load_model(directory: Path) -> NestedModel:
    """Opens the model in a directory or at a URL, and verifies each of its files."""
    _check_is_model(directory)
    if not is_url(directory):
        return _read_model(directory, directory.joinpath)
    with create_download_directory(directory) as local_directory:
        return _read_model(local_directory, lambda name: download_file(directory / name, local_directory / name))


def _check_is_model(directory: Path) -> None:
    if is_model_directory(directory):
        return
    with translate_io_errors(directory):
        if (directory / MODEL_FILE).is_file():
            raise NerdistError(
                f"{directory / MODEL_FILE} is damaged or incomplete, or is not nerdist's. Copy or train it again."
            )
        reason = f"it has no {MODEL_FILE}" if directory.exists() else "it does not exist"
    raise NerdistError(f"{directory} is not a nerdist model: {reason}. Give the --output directory of a training.")


def _read_model(directory: Path, fetch_file: Callable[[str], Path]) -> NestedModel:
    """Reads a model. `fetch_file` makes a file available in `directory`, given its relative path."""
    description = _read_description(fetch_file(MODEL_FILE))
    with report_damage(directory / MODEL_FILE):
        prefix = ""
        if UPLOAD_KEY in description:
            if not UPLOAD_NAME.fullmatch(description[UPLOAD_KEY]):
                raise ValueError(f"invalid {UPLOAD_KEY}")
            prefix = f"{description[UPLOAD_KEY]}/"
        part_names = [f"{prefix}{PARTS_DIRECTORY}/{index}" for index in range(description["parts"])]
    part_descriptions = [_read_description(fetch_file(f"{part_name}/{PART_FILE}")) for part_name in part_names]
    _verify_files(directory, description)
    loader = SharedWeightsLoader(lambda file_name: fetch_file(f"{prefix}{VECTORS_DIRECTORY}/{file_name}"))
    parts = []
    for part_name, part_description in zip(part_names, part_descriptions):
        for file_name in part_description.get(_FILE_CHECKSUMS_KEY, _LEGACY_PART_FILES):
            fetch_file(f"{part_name}/{file_name}")
        parts.append(_read_part(directory / part_name, part_description, loader))
    return NestedModel(parts)


def _write_description(path: Path, content: dict[str, Any], files: Iterable[Path]) -> None:
    """Writes `content` as JSON, with the checksums of `files` and of itself."""
    checksums = {file.relative_to(path.parent).as_posix(): compute_file_checksum(file) for file in files}
    description = {"nerdist_format": FORMAT_VERSION, **content, _FILE_CHECKSUMS_KEY: checksums}
    path.write_text(json.dumps(add_json_checksum(description)))


def _read_description(path: Path) -> dict[str, Any]:
    with report_damage(path):
        description = json.loads(path.read_bytes())
        version = description["nerdist_format"]
        if version > FORMAT_VERSION:
            raise NerdistError(
                f"{path} has format {version}, and this nerdist reads up to {FORMAT_VERSION}. Upgrade it."
            )
        if version >= _FIRST_FORMAT_WITH_CHECKSUMS or CHECKSUM_KEY in description:
            verify_json_checksum(description)
        for name in description.get(_FILE_CHECKSUMS_KEY, ()):
            if not _RELATIVE_FILE_NAME.fullmatch(name):
                raise ValueError(f"invalid file name {name!r}")
    return description


def _verify_files(directory: Path, description: dict[str, Any]) -> None:
    for name, expected in description.get(_FILE_CHECKSUMS_KEY, {}).items():
        path = directory / name
        with report_damage(path):
            if not path.is_file():
                raise FileNotFoundError(path)
            if compute_file_checksum(path) != expected:
                raise ChecksumError


def apply_umask(directory: Path) -> None:
    """Gives the safetensors files in `directory` the permissions that the umask gave it.

    The safetensors library creates files that only their owner can read.
    """
    for path in directory.glob("*.safetensors"):
        path.chmod(directory.stat().st_mode & 0o666)
