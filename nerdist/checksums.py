"""Checksums inside stored JSON, and the error for any stored file that fails its checksum."""

import json
from typing import Any

from nerdist.hashing import compute_checksum

CHECKSUM_KEY = "checksum"


class ChecksumError(ValueError):
    """Stored content differs from what was written. The message continues a sentence about the file."""

    def __init__(self) -> None:
        super().__init__("its checksum does not match")


def add_json_checksum(content: dict[str, Any]) -> dict[str, Any]:
    """Returns `content` with its own checksum under CHECKSUM_KEY."""
    return content | {CHECKSUM_KEY: _compute_json_checksum(content)}


def verify_json_checksum(stored: dict[str, Any]) -> None:
    """Raises ChecksumError unless `stored` is what `add_json_checksum` returned."""
    content = {key: value for key, value in stored.items() if key != CHECKSUM_KEY}
    if stored.get(CHECKSUM_KEY) != _compute_json_checksum(content):
        raise ChecksumError


def _compute_json_checksum(content: dict[str, Any]) -> str:
    return compute_checksum([json.dumps(content).encode()])
