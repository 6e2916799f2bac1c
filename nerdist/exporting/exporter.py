"""The export command: writes the files, builds the wheel, checks both, and replaces the output directory."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nerdist.corpus import Document, get_sentences
from nerdist.errors import NerdistError
from nerdist.exporting.model_files import FORMAT_KEY, check_is_exportable, write_model_files
from nerdist.exporting.runtime.loading import MANIFEST_FILE, ExportedModel
from nerdist.exporting.verification import verify_export
from nerdist.exporting.wheel import build_wheel, get_package_name
from nerdist.files import is_url, translate_io_errors, write_atomically
from nerdist.model.evaluation import score_model
from nerdist.model.nested import NestedModel
from nerdist.scoring import Scores


@dataclass(frozen=True)
class ExportResult:
    """What an export wrote. The scores are those on the `dev` corpus, if one was given."""

    package_name: str
    wheel_path: Path
    model_scores: Scores | None = None
    export_scores: Scores | None = None


def export_model(
    model: NestedModel,
    output_directory: Path,
    *,
    max_vectors: int | None = None,
    quantize: bool = True,
    dev: Sequence[Document] | None = None,
) -> ExportResult:
    """Exports `model`. An earlier export in `output_directory` is replaced only by one that has passed its check."""
    if max_vectors is not None and not (isinstance(max_vectors, int) and max_vectors > 0):
        raise NerdistError(f"max_vectors must be a positive integer, not {max_vectors!r}.")
    if dev is not None and not any(sentence.entities for sentence in get_sentences(dev)):
        raise NerdistError("The dev corpus has no entities, so it cannot score the export.")
    _check_output_directory(output_directory)
    package_name = get_package_name(output_directory)
    check_is_exportable(model)

    with translate_io_errors(output_directory, "write"), write_atomically(output_directory) as staging_directory:
        file_names = write_model_files(
            model, staging_directory, package_name=package_name, max_vectors=max_vectors, quantize=quantize
        )
        wheel_path = build_wheel(staging_directory, file_names, package_name)
        exported_model = ExportedModel(staging_directory)
        verify_export(model, exported_model, wheel_path, package_name)
        scores = [] if dev is None else [score_model(model, dev), score_model(exported_model, dev)]
        del exported_model  # Windows cannot rename a directory whose files are memory-mapped
        _check_output_directory(output_directory)  # a file may have been added since the first check
    return ExportResult(package_name, output_directory / wheel_path.name, *scores)


def _check_output_directory(directory: Path) -> None:
    """Raises unless replacing `directory` would delete nothing but the files of an earlier export."""
    if is_url(directory):
        raise NerdistError(f"The output directory must be local, not {directory}. Export first, and then upload it.")
    with translate_io_errors(directory):
        if not directory.exists():
            return
        if not directory.is_dir():
            raise NerdistError(f"{directory} is not a directory. Choose another output directory.")
        if Path.cwd().is_relative_to(directory.resolve()) or directory.is_mount():
            raise NerdistError(f"An export replaces its whole directory, and {directory} is in use. Give a new one.")
        expected_paths = _list_exported_paths(directory)
        for path in directory.rglob("*"):
            if path not in expected_paths and path.name != ".DS_Store":
                raise NerdistError(
                    f"Exporting to {directory} would delete {path}, which is not part of an export. "
                    "Move it, or choose another output directory."
                )


def _list_exported_paths(directory: Path) -> set[Path]:
    """Returns the files and subdirectories of the export in `directory`, or none if it has no manifest."""
    with suppress(FileNotFoundError, IsADirectoryError, ValueError, KeyError, TypeError):
        manifest = json.loads((directory / MANIFEST_FILE).read_bytes())
        if manifest[FORMAT_KEY]:
            paths = {directory / name for name in (MANIFEST_FILE, *manifest["files"])}
            paths.update(directory.glob(f"{manifest['package']}-1.0+sha*.whl"))
            return paths.union(*(path.parents for path in paths))
    return set()
