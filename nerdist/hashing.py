"""All of nerdist's hash functions. Their results are stored, so none may change.

A digest (SHA-256) identifies content. A checksum (XXH3, about as fast as memory) detects accidental damage.
The checksum functions import xxhash themselves, because an exported wheel contains this module but not that library.
"""

import hashlib
import json
from collections.abc import Buffer, Iterable
from pathlib import Path
from typing import Any


def compute_digest(chunks: Iterable[Buffer], *, length: int = 64) -> str:
    """Returns the first `length` hex digits of the SHA-256 of the concatenated `chunks`, consumed one at a time."""
    hasher = hashlib.sha256()
    for chunk in chunks:
        hasher.update(chunk)
    return hasher.hexdigest()[:length]


def compute_json_digest(value: Any, *, length: int = 64, sort_keys: bool = False) -> str:
    """Returns the digest of `value` serialized as JSON."""
    return compute_digest([json.dumps(value, sort_keys=sort_keys).encode()], length=length)


def compute_checksum(chunks: Iterable[Buffer]) -> str:
    """Returns the 16 hex digits of the XXH3-64 of the concatenated `chunks`, consumed one at a time."""
    from xxhash import xxh3_64

    hasher = xxh3_64()
    for chunk in chunks:
        hasher.update(chunk)
    return hasher.hexdigest()


def compute_wide_checksum(content: Buffer) -> str:
    """Returns the 32 hex digits of the XXH3-128 of `content`."""
    from xxhash import xxh3_128_hexdigest

    return xxh3_128_hexdigest(content)


def compute_file_checksum(path: Path) -> str:
    """Returns the checksum of a file's content."""
    from xxhash import xxh3_64

    with path.open("rb") as file:
        return hashlib.file_digest(file, xxh3_64).hexdigest()


def compute_string_keys(texts: Iterable[str]) -> bytes:
    """Returns the concatenated 8-byte BLAKE2b hashes of `texts`, which look-up tables use as keys."""
    return b"".join(hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest() for text in texts)
