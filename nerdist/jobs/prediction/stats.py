"""The statistics of a prediction job."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from nerdist.corpus import Sentence
from nerdist.corpus.chunking import RejectedRecord

_MAX_FIRST_REJECTED = 10


class RecordCounts(NamedTuple):
    """The size of one chunk's output. Manifests store it as a list, so the order of its fields is fixed."""

    records: int
    tokens: int
    entities: int

    @classmethod
    def from_sentences(cls, sentences: Iterable[Sentence]) -> Self:
        record_count = 0
        token_count = 0
        entity_count = 0
        for sentence in sentences:
            record_count += 1
            token_count += len(sentence.tokens)
            entity_count += len(sentence.entities)
        return cls(record_count, token_count, entity_count)


@dataclass
class PredictionStats:
    """What a prediction job read, found and rejected."""

    records: int = 0
    tokens: int = 0
    entities: int = 0
    rejected: int = 0
    first_rejected: list[RejectedRecord] = field(default_factory=list)
    rejected_file: str | None = None  # the file that lists every rejected record
    formats: dict[str, int] = field(default_factory=dict)  # the number of input files that were read in each format
    devices: list[str] = field(default_factory=list)  # the devices of this run, as the workers report them
    examples: list[Sentence] = field(default_factory=list, repr=False)  # those with the most entities, if requested

    def add_chunk(self, counts: RecordCounts, rejected: list[RejectedRecord]) -> None:
        self.records += counts.records
        self.tokens += counts.tokens
        self.entities += counts.entities
        self.rejected += len(rejected)
        self.first_rejected = (self.first_rejected + rejected)[:_MAX_FIRST_REJECTED]
