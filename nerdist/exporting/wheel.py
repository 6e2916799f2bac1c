"""Packs an export's files and the modules that run them as a wheel."""

import base64
import hashlib
import keyword
import re
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

from nerdist.errors import NerdistError
from nerdist.exporting.bundling import bundle_modules
from nerdist.exporting.runtime.package import DATA_DIRECTORY
from nerdist.hashing import compute_json_digest

_TAG = "py3-none-any"
_METADATA = """\
Metadata-Version: 2.4
Name: {name}
Version: {version}
Summary: A named entity recognizer that was exported from nerdist
Requires-Python: >=3.14
Requires-Dist: numpy>=2.5
Requires-Dist: onnxruntime>=1.32
Provides-Extra: text
Requires-Dist: spacy>=3.8,<4; extra == "text"
"""
_WHEEL_METADATA = f"Wheel-Version: 1.0\nGenerator: nerdist\nRoot-Is-Purelib: true\nTag: {_TAG}\n"
# A package of one of these names would replace nerdist, the installer, or a library that the wheel imports.
_RESERVED_NAMES = frozenset(
    ["nerdist", "pip", "numpy", "onnx", "onnxruntime", "flatbuffers", "google", "packaging", "protobuf", "spacy"]
)
_REGULAR_FILE_MODE = 0o100644


def get_package_name(output_directory: Path) -> str:
    """Returns the name of the wheel's package: that of `output_directory`, in lower case and with underscores."""
    directory_name = output_directory.absolute().name
    name = re.sub(r"[-_. ]+", "_", directory_name.lower()).strip("_")
    prefix = f"The exported package is named after the output directory, but {directory_name!r}"
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name) or keyword.iskeyword(name):
        raise NerdistError(
            f"{prefix} is not a valid package name. Use ASCII letters, digits, - and _, with a letter first, "
            "and no Python keyword."
        )
    if name in _RESERVED_NAMES or name in sys.stdlib_module_names:
        raise NerdistError(f"{prefix} is the name of a library. Choose another, such as {name}_ner.")
    return name


def build_wheel(directory: Path, file_names: Iterable[str], package_name: str) -> Path:
    """Writes to `directory` a wheel that holds its files `file_names`, and returns the wheel's path.

    The version includes a digest of the content, so that an installer replaces an earlier export of the same name.
    """
    contents: dict[str, bytes | Path] = {}
    for name, source in sorted(bundle_modules().sources.items()):
        contents[f"{package_name}/{name}"] = source.encode()
    for name in file_names:
        contents[f"{package_name}/{DATA_DIRECTORY}/{name}"] = directory / name
    records = [_format_record(name, content) for name, content in contents.items()]

    version = f"1.0+sha{compute_json_digest(records, length=10)}"
    metadata_directory = f"{package_name}-{version}.dist-info"
    metadata_contents = {
        f"{metadata_directory}/METADATA": _METADATA.format(name=package_name, version=version).encode(),
        f"{metadata_directory}/WHEEL": _WHEEL_METADATA.encode(),
    }
    records += [_format_record(name, content) for name, content in metadata_contents.items()]
    records.append(f"{metadata_directory}/RECORD,,\n")
    contents |= metadata_contents
    contents[f"{metadata_directory}/RECORD"] = "".join(records).encode()

    path = directory / f"{package_name}-{version}-{_TAG}.whl"
    with ZipFile(path, "w") as archive:
        for name, content in contents.items():
            _write_member(archive, name, content)
    return path


def _format_record(name: str, content: bytes | Path) -> str:
    """Returns a file's line of the wheel's RECORD."""
    if isinstance(content, Path):
        with content.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").digest()
        size = content.stat().st_size
    else:
        digest = hashlib.sha256(content).digest()
        size = len(content)
    return f"{name},sha256={base64.urlsafe_b64encode(digest).decode().rstrip('=')},{size}\n"


def _write_member(archive: ZipFile, name: str, content: bytes | Path) -> None:
    """Adds a file with a fixed timestamp, so that equal exports are identical. Weights barely compress."""
    member = ZipInfo(name)
    member.external_attr = _REGULAR_FILE_MODE << 16
    if isinstance(content, bytes):
        archive.writestr(member, content, ZIP_DEFLATED)
        return
    member.compress_type = ZIP_STORED
    member.file_size = content.stat().st_size  # selects ZIP64 for a large file
    with content.open("rb") as source, archive.open(member, "w") as target:
        shutil.copyfileobj(source, target)
