"""Estimating the size of a file's content after decompression."""

import zlib
from contextlib import suppress

from nerdist.corpus.formats import parquet
from nerdist.corpus.formats.input_file import InputFile

_ZLIB_BLOCK_SIZE = 1 << 14  # expands to at most 17 MB


def estimate_size(source: InputFile, format_name: str, exact_limit: int) -> int:
    """Returns a file's size in bytes after decompression. Above `exact_limit`, it is approximate."""
    if format_name == "parquet":
        return parquet.estimate_size(source)
    if format_name == "docbin":
        return _measure_zlib_stream(source, exact_limit)
    return source.estimate_size(exact_limit)


def _measure_zlib_stream(source: InputFile, limit: int) -> int:
    """Returns the decompressed size in bytes, and stops counting once it is above `limit`."""
    decompressor = zlib.decompressobj()
    size = 0
    with source.open_binary() as file, suppress(zlib.error):  # the reader reports a corrupt file
        while size <= limit and not decompressor.eof:
            block = file.read(_ZLIB_BLOCK_SIZE)
            if not block:
                break
            size += len(decompressor.decompress(block))
    return size
