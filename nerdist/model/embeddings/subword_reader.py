"""Converts the input embeddings of a Hugging Face encoder to word vectors."""

import json
import re
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from nerdist.errors import NerdistError
from nerdist.hashing import compute_checksum, compute_digest
from nerdist.model.embeddings.transformer.hub import load_hub_model
from nerdist.model.embeddings.word_vectors import TARGET_RMS, WordVectors
from nerdist.model.features.subword_table import (
    MAX_SUBWORD_BYTES,
    SUBWORD_SEPARATOR,
    SubwordSpelling,
    SubwordTable,
    join_subwords,
)
from nerdist.model.locking import preserve_rng_state
from nerdist.model.shared_weights import FINGERPRINT_LENGTH

_MAX_WIDTH = 300
_MAX_PCA_ROW_COUNT = 32_768
_ROW_CHUNK_SIZE = 4096
_SENTENCEPIECE_SPACE = "\u2581"
_BYTE_FALLBACK_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
# Byte-level BPE writes a printable Latin-1 byte as itself, and the other bytes as the code points from 256 up.
_UNPRINTABLE_BYTES = [byte for byte in range(256) if byte == ord(" ") or not chr(byte).isprintable()]
_BYTE_LEVEL_TO_LATIN1 = dict(enumerate(_UNPRINTABLE_BYTES, 256))
_BYTE_LEVEL_SPACE = chr(256 + ord(" "))


def read_subword_vectors(name: str, *, normalize_rows: bool) -> WordVectors:
    """Reads the subword table of a model on the Hugging Face hub or in a directory."""
    with preserve_rng_state():
        model, tokenizer = load_hub_model(name, layer_count=1, setting="vectors")
    embeddings = model.get_input_embeddings().weight.detach().float()
    spelling, ids_by_subword = _convert_vocabulary(tokenizer, name)
    ids = torch.tensor(list(ids_by_subword.values()), dtype=torch.int64)
    if not len(ids) or ids.max() >= len(embeddings):
        raise NerdistError(f"vectors: the tokenizer of {name} does not match its {len(embeddings)} embeddings.")

    subwords = join_subwords(list(ids_by_subword))
    table = _project_rows(embeddings, ids, center=normalize_rows)
    norm = TARGET_RMS * table.shape[1] ** 0.5 if normalize_rows else None
    # The projection's last bits depend on the CPU and the thread count, so the fingerprint is that of its inputs.
    checksum = compute_checksum([embeddings.contiguous().numpy().data, ids.numpy().data])
    header = json.dumps([checksum, asdict(spelling), table.shape[1], normalize_rows])
    fingerprint = compute_digest([header.encode(), subwords.data], length=FINGERPRINT_LENGTH)
    return WordVectors(fingerprint, (SubwordTable(subwords, table.numpy(), spelling, norm),))


def _convert_vocabulary(tokenizer: Any, name: str) -> tuple[SubwordSpelling, dict[bytes, int]]:
    """Returns the tokenizer's spelling, and the id of each subword, in which a space marks a word boundary."""
    backend = tokenizer.backend_tokenizer
    backend.no_padding()
    decode_token, marks_word_end = _select_token_decoder(backend, name)
    prefix, suffix = ("", " ") if marks_word_end else (" ", "")
    spelling = SubwordSpelling(_detect_normalizers(backend), prefix, suffix)

    special_ids = set(tokenizer.all_special_ids)
    ids_by_subword: dict[bytes, int] = {}
    vocabulary = backend.get_vocab(with_added_tokens=False)
    for token in sorted(vocabulary, key=vocabulary.get):
        subword = decode_token(token)
        is_usable = 0 < len(subword) <= MAX_SUBWORD_BYTES and SUBWORD_SEPARATOR not in subword
        if is_usable and vocabulary[token] not in special_ids:
            ids_by_subword[subword] = vocabulary[token]
    # BERT makes each punctuation mark and each Chinese character a word, so their word-internal rows are untrained.
    for token in sorted(token for token in vocabulary if len(token) == 1):
        if decode_token(token) == f" {token}".encode() and _count_words(backend, token * 2) == 2:
            ids_by_subword[token.encode()] = vocabulary[token]
    return spelling, ids_by_subword


def _select_token_decoder(backend: Any, name: str) -> tuple[Callable[[str], bytes], bool]:
    """Returns the function that converts a token to its subword, and whether tokens mark the end of a word."""
    sample = "".join(backend.encode("a a", add_special_tokens=False).tokens)
    if _BYTE_LEVEL_SPACE in sample:
        return _decode_byte_level_token, False
    if _SENTENCEPIECE_SPACE in sample:
        return _decode_sentencepiece_token, False
    if suffix := getattr(backend.model, "end_of_word_suffix", None):
        return lambda token: token.replace(suffix, " ").encode(), True
    if prefix := getattr(backend.model, "continuing_subword_prefix", None):
        return lambda token: (token[len(prefix) :] if token.startswith(prefix) else f" {token}").encode(), False
    raise NerdistError(f"vectors: the tokenizer of {name} is not WordPiece, BPE or SentencePiece. Use another model.")


def _decode_byte_level_token(token: str) -> bytes:
    """Returns no bytes for a token outside the byte-level alphabet, which the tokenizer never produces from bytes."""
    try:
        return token.translate(_BYTE_LEVEL_TO_LATIN1).encode("latin-1")
    except UnicodeEncodeError:
        return b""


def _decode_sentencepiece_token(token: str) -> bytes:
    if match := _BYTE_FALLBACK_TOKEN.fullmatch(token):
        return bytes.fromhex(match[1])
    return token.replace(_SENTENCEPIECE_SPACE, " ").encode()


def _normalize_text(backend: Any, text: str) -> str:
    return backend.normalizer.normalize_str(text) if backend.normalizer else text


def _count_words(backend: Any, text: str) -> int:
    return len(backend.pre_tokenizer.pre_tokenize_str(_normalize_text(backend, text))) if backend.pre_tokenizer else 1


def _detect_normalizers(backend: Any) -> list[str]:
    """Returns the names of the `SubwordSpelling.normalizers` whose effect the tokenizer's normalizer has."""
    examples = {"nfkc": ("\u00b2", "2"), "lowercase": ("A", "a"), "strip_accents": ("\u00e9", "e")}
    return [name for name, (text, expected) in examples.items() if _normalize_text(backend, text).endswith(expected)]


def _project_rows(embeddings: Tensor, ids: Tensor, *, center: bool) -> Tensor:
    """Returns the rows `ids` in float16, reduced to their first _MAX_WIDTH principal components."""
    stride = -(-len(ids) // _MAX_PCA_ROW_COUNT)
    sample = embeddings[ids[::stride]].double()  # float32 would let close eigenvectors rotate from one CPU to another
    mean = sample.mean(0) if center else sample.new_zeros(())
    sample -= mean
    basis = _compute_principal_axes(sample).float()
    table = torch.empty(len(ids), basis.shape[1], dtype=torch.float16)
    for chunk_ids, table_chunk in zip(ids.split(_ROW_CHUNK_SIZE), table.split(_ROW_CHUNK_SIZE)):
        table_chunk.copy_((embeddings[chunk_ids] - mean.float()) @ basis)
    return table


def _compute_principal_axes(sample: Tensor) -> Tensor:
    """[rows, width] -> [width, at most _MAX_WIDTH]. The largest element of each axis is positive."""
    if sample.shape[1] <= _MAX_WIDTH:
        return torch.eye(sample.shape[1])
    _, eigenvectors = torch.linalg.eigh(sample.T @ sample)
    axes = eigenvectors.flip(1)[:, :_MAX_WIDTH]
    largest_elements = axes.gather(0, axes.abs().argmax(0, keepdim=True))
    return axes * largest_elements.sign()
