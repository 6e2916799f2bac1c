"""Readers and writers: one module for each file format, and format detection."""

from nerdist.corpus.formats.reading import ReadOptions, read, read_conlleval, read_corpus
from nerdist.corpus.formats.sources import Corpus, MemoryCorpus, Source, resolve_optional_source, resolve_source
from nerdist.corpus.formats.writing import convert, write

__all__ = [
    "Corpus",
    "MemoryCorpus",
    "ReadOptions",
    "Source",
    "convert",
    "read",
    "read_conlleval",
    "read_corpus",
    "resolve_optional_source",
    "resolve_source",
    "write",
]
