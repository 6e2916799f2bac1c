"""Prediction for one chunk of input, in the driver or in a worker."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from nerdist.corpus import Document, get_sentences
from nerdist.corpus.chunking import ChunkItem, RejectedRecord, parse_chunk
from nerdist.corpus.formats import jsonl, parquet
from nerdist.hashing import compute_json_digest
from nerdist.jobs.prediction.stats import RecordCounts

if TYPE_CHECKING:
    from nerdist.model import NestedModel


class Chunk(NamedTuple):
    """Consecutive input records, not parsed yet."""

    chunk_index: int
    input_checksum: str
    items: list[ChunkItem]


class ChunkResult(NamedTuple):
    """A chunk's predictions, serialized in `content`."""

    chunk_index: int
    input_checksum: str
    content: bytes
    counts: RecordCounts
    rejected: list[RejectedRecord]
    device: str


@dataclass(frozen=True)
class ChunkPredictor:
    """A model with the options of one job. Calling it parses, tags and serializes a chunk."""

    model: NestedModel
    min_score: float
    as_parquet: bool  # otherwise chunks are serialized as JSONL

    def predict_documents(self, items: list[ChunkItem]) -> tuple[list[Document], list[RejectedRecord]]:
        """Returns the tagged documents of a chunk, and its malformed records."""
        documents, rejected = parse_chunk(items, self.model.tokenizer)
        return self.model.annotate(documents, min_score=self.min_score), rejected

    def __call__(self, chunk: Chunk) -> ChunkResult:
        documents, rejected = self.predict_documents(chunk.items)
        return ChunkResult(
            chunk_index=chunk.chunk_index,
            input_checksum=chunk.input_checksum,
            content=b"".join(self._serialize_documents(documents)),
            counts=RecordCounts.from_sentences(get_sentences(documents)),
            rejected=rejected,
            device=self.describe_device(),
        )

    def describe_device(self) -> str:
        from nerdist.model.devices import describe_model_device  # imports torch, which Ray's other processes must not

        return describe_model_device(self.model)

    def compute_digest(self) -> str:
        """Returns a digest of all that determines a chunk's result, except its input, which has its own checksum."""
        return compute_json_digest([self.min_score, self.as_parquet, self.model.compute_digest()], length=16)

    def _serialize_documents(self, documents: list[Document]) -> Iterable[bytes]:
        if self.as_parquet:
            return parquet.serialize_documents(documents)
        return map(str.encode, jsonl.serialize_documents(documents))
