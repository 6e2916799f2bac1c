"""The corpus of a cross-validation: its sentences, and where each one lies in its source."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from nerdist.corpus import Document, Sentence
from nerdist.corpus.segmentation import split_sentences


@dataclass(frozen=True)
class SegmentedCorpus:
    """Documents of non-empty sentences."""

    documents: list[Document]
    origins: list[tuple[Sentence, int]]  # of each sentence: its passage, and the character at which it starts there

    @classmethod
    def from_passages(cls, documents: Sequence[Document]) -> Self:
        """Splits the raw text of `documents` into sentences."""
        segmented_documents = []
        origins = []
        for document in documents:
            sentences = []
            for passage in filter(lambda passage: passage.tokens, document.sentences):
                token_index = 0
                for sentence in split_sentences(passage):
                    offset = 0 if sentence is passage or not passage.offsets else passage.offsets[token_index][0]
                    sentences.append(sentence)
                    origins.append((passage, offset))
                    token_index += len(sentence.tokens)
            if sentences:
                segmented_documents.append(Document(sentences, document.id))
        return cls(segmented_documents, origins)
