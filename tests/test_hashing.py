"""Stored files contain these hashes, so each is compared with its algorithm applied directly."""

import hashlib

import xxhash

from nerdist import hashing


def test_digest_of_chunks():
    expected = hashlib.sha256(b"abc").hexdigest()
    assert hashing.compute_digest([b"a", memoryview(b"bc")]) == expected
    assert hashing.compute_digest([b"abc"], length=16) == expected[:16]


def test_json_digest_with_sorted_keys():
    expected = hashlib.sha256(b'{"a": 2, "b": 1}').hexdigest()
    assert hashing.compute_json_digest({"b": 1, "a": 2}, sort_keys=True) == expected
    assert hashing.compute_json_digest({"b": 1, "a": 2}) != expected


def test_checksum_of_chunks_and_file(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"abc")
    expected = xxhash.xxh3_64_hexdigest(b"abc")
    assert hashing.compute_checksum([b"a", b"bc"]) == hashing.compute_file_checksum(path) == expected


def test_string_keys_accept_lone_surrogates():
    expected = [hashlib.blake2b(content, digest_size=8).digest() for content in (b"a", b"\xed\xa0\x80")]
    assert hashing.compute_string_keys(["a", "\ud800"]) == b"".join(expected)
