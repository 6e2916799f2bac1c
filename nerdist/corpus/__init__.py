"""Reading, writing and splitting corpora."""

from nerdist.corpus.documents import (
    Document,
    Passages,
    Sentence,
    Span,
    flatten_documents,
    get_sentences,
)
from nerdist.corpus.fingerprinting import compute_fingerprint
from nerdist.corpus.formats import (
    Corpus,
    MemoryCorpus,
    ReadOptions,
    Source,
    convert,
    read,
    read_conlleval,
    read_corpus,
    resolve_optional_source,
    resolve_source,
    write,
)
from nerdist.corpus.formats.columns import parse_tag_columns
from nerdist.corpus.messages import summarize_warnings
from nerdist.corpus.segmentation import find_sentence_starts, segment_documents
from nerdist.corpus.splitting import split_train_dev
from nerdist.corpus.tokenization import Tokenizer
from nerdist.corpus.tokenizer_rules import TokenizerRules

__all__ = [
    "Corpus",
    "Document",
    "MemoryCorpus",
    "Passages",
    "ReadOptions",
    "Sentence",
    "Source",
    "Span",
    "Tokenizer",
    "TokenizerRules",
    "compute_fingerprint",
    "convert",
    "find_sentence_starts",
    "flatten_documents",
    "get_sentences",
    "parse_tag_columns",
    "read",
    "read_conlleval",
    "read_corpus",
    "resolve_optional_source",
    "resolve_source",
    "segment_documents",
    "split_train_dev",
    "summarize_warnings",
    "write",
]
