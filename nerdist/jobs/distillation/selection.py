"""Selecting the unlabelled documents that are most similar to the training data, within a token budget."""

import pickle
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from nerdist.corpus import (
    Corpus,
    Document,
    ReadOptions,
    Sentence,
    Tokenizer,
    TokenizerRules,
    find_sentence_starts,
    get_sentences,
    resolve_source,
)
from nerdist.corpus.ngrams import Array, MooreLewisScorer
from nerdist.corpus.plain_text import iter_line_blocks, reservoir_sample
from nerdist.jobs.distillation.sentence_index import MIN_DISTINCTIVE_KEY_LENGTH, SentenceIndex, compute_sentence_key
from nerdist.jobs.distillation.unlabelled_text import Passage, get_text, iter_unlabelled_documents
from nerdist.runtime import disable_gc

_MAX_MODEL_TEXT_LENGTH = 1 << 20  # characters for each n-gram model
_MIN_GENERAL_SAMPLE_LENGTH = 1 << 16
_SAMPLE_SEED = 0  # not the `seed` setting, so that runs with different seeds share cached predictions
# A document is scored as if it had this many more characters of average text. The mean of a few characters varies
# most, so tiny documents would otherwise rank first.
_PRIOR_LENGTH = 200
_MIN_RANKED_DOCUMENT_COUNT = 2_000_000
_HELD_OUT = "dev or test sentences"
_TRAINING = "training sentences"
_SHORT = "short sentences that also occur in the labelled data"
_REPEATED = "repeated sentences"


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Tokenized documents without entities. If the text exceeded the budget, the most similar is first."""

    documents: list[Document]
    token_count: int
    input_document_count: int
    is_ranked: bool
    omitted_counts: Counter[str]  # by description, of the documents that were considered

    def describe(self) -> list[str]:
        if self.is_ranked:
            scope = (
                f"the {len(self.documents):,} of {self.input_document_count:,} documents most like the training data"
            )
        else:
            scope = f"{len(self.documents):,} documents"
        lines = [f"{self.token_count:,} unlabelled tokens, from {scope}."]
        if self.omitted_counts:
            counts = ", ".join(f"{count:,} {description}" for description, count in self.omitted_counts.items())
            lines.append(f"Left out of the unlabelled text: {counts}.")
        return lines


@disable_gc()
def select_unlabelled(
    corpus: Corpus,
    train: Sequence[Document],
    held_out: Sequence[Document] = (),
    *,
    max_token_count: int = 1_000_000,
    tokenizer: Tokenizer | None = None,
    options: ReadOptions | None = None,
    log: Callable[[str], None] = lambda message: None,
    temporary_directory: Path | None = None,
) -> Selection:
    """Selects documents of `corpus`: a path, a list of paths or a corpus in memory.

    `train` and `held_out` are segmented into sentences, none of which is selected. `tokenizer` defaults to that of a
    model trained on `train`. The input is read once, and copied to a file in `temporary_directory`.
    """
    source = resolve_source(corpus, "unlabelled")
    train_sentences = get_sentences(train)
    tokenizer = tokenizer or Tokenizer(rules=TokenizerRules.from_sentences(train_sentences))
    indices = {_HELD_OUT: SentenceIndex(get_sentences(held_out)), _TRAINING: SentenceIndex(train_sentences)}
    with TemporaryFile(dir=temporary_directory) as file:
        store = _DocumentStore(file, iter_unlabelled_documents(source, options or ReadOptions(), log))
        collector = _DocumentCollector(tokenizer, indices, max_token_count)
        # Tokenization only adds tokens, so a text with more words than the budget is ranked at once.
        is_ranked = store.word_count > max_token_count or not collector.add_all(passages for _, passages in store)
        if is_ranked:
            offsets = _rank_documents(store, train_sentences, max(_MIN_RANKED_DOCUMENT_COUNT, max_token_count))
            collector = _DocumentCollector(tokenizer, indices, max_token_count)
            is_ranked = not collector.add_all(map(store.read_document, offsets))
    return Selection(
        documents=collector.documents,
        token_count=collector.token_count,
        input_document_count=store.document_count,
        is_ranked=is_ranked,
        omitted_counts=+collector.omitted_counts,
    )


class _DocumentStore:
    """Documents in a temporary file, each identified by its byte offset."""

    def __init__(self, file: IO[bytes], documents: Iterable[list[Passage]]) -> None:
        self._file = file
        self.document_count = 0
        self.word_count = 0
        for passages in documents:
            pickle.dump(passages, file)
            self.document_count += 1
            self.word_count += sum(len(get_text(passage).split()) for passage in passages)

    def __iter__(self) -> Iterator[tuple[int, list[Passage]]]:
        self._file.seek(0)
        for _ in range(self.document_count):
            yield self._file.tell(), pickle.load(self._file)

    def read_document(self, offset: int) -> list[Passage]:
        self._file.seek(offset)
        return pickle.load(self._file)


def _to_scored_line(passages: Iterable[Passage]) -> str:
    """Returns the text without white space, so that tokenized and raw text score alike."""
    words = " ".join(map(get_text, passages)).split()
    return "".join(words) + "\n"


def _rank_documents(store: _DocumentStore, train: Sequence[Sentence], max_count: int) -> Array:
    """Returns the offsets of at most `max_count` documents, in ascending order of Moore-Lewis score."""
    train_lines = (_to_scored_line([sentence.tokens]) for sentence in train)
    in_domain_lines = reservoir_sample(train_lines, _MAX_MODEL_TEXT_LENGTH, _SAMPLE_SEED)
    sample_length = max(2 * sum(map(len, in_domain_lines)), _MIN_GENERAL_SAMPLE_LENGTH)
    general_lines = reservoir_sample((_to_scored_line(passages) for _, passages in store), sample_length, _SAMPLE_SEED)
    scorer, held_out_lines = MooreLewisScorer.from_samples(in_domain_lines, general_lines)
    mean_score = np.average(scorer.score_lines(held_out_lines), weights=list(map(len, held_out_lines)))

    offsets: list[int] = []
    scores: list[float] = []

    def iter_lines() -> Iterator[str]:
        for offset, passages in store:
            offsets.append(offset)
            yield _to_scored_line(passages)

    def keep_best() -> None:
        order = np.argsort(scores, kind="stable")[:max_count]
        offsets[:] = np.array(offsets)[order].tolist()
        scores[:] = np.array(scores)[order].tolist()

    for lines in iter_line_blocks(iter_lines()):
        lengths = np.array([len(line) for line in lines])
        scores += ((scorer.score_lines(lines) - mean_score) * lengths / (lengths + _PRIOR_LENGTH)).tolist()
        if len(scores) > 2 * max_count:
            keep_best()
    keep_best()
    return np.array(offsets)


class _DocumentCollector:
    """Tokenizes documents until the budget is spent, and omits the sentences that must not be trained on."""

    def __init__(self, tokenizer: Tokenizer, indices: dict[str, SentenceIndex], max_token_count: int) -> None:
        self._tokenizer = tokenizer
        self._indices = indices
        self._max_token_count = max_token_count
        self._seen_keys: set[str] = set()  # of documents, and of distinctive sentences
        self.documents: list[Document] = []
        self.token_count = 0
        self.omitted_counts = Counter(dict.fromkeys([*indices, _SHORT, _REPEATED], 0))

    def add_all(self, documents: Iterable[list[Passage]]) -> bool:
        """Returns whether all of `documents` fit. The first that does not is cut at a sentence boundary."""
        return all(map(self._add_document, documents))

    def _add_document(self, passages: list[Passage]) -> bool:
        sentences = self._filter_sentences([sentence for passage in passages for sentence in self._segment(passage)])
        fitting_sentences = []
        for sentence in sentences:
            if self.token_count + len(sentence.tokens) > self._max_token_count:
                break
            fitting_sentences.append(sentence)
            self.token_count += len(sentence.tokens)
        if fitting_sentences:
            self.documents.append(Document(fitting_sentences, str(len(self.documents))))
        return len(fitting_sentences) == len(sentences)

    def _segment(self, passage: Passage) -> list[Sentence]:
        if not isinstance(passage, str):
            return [Sentence(passage)]
        tokenized = self._tokenizer(passage)
        starts = find_sentence_starts(tokenized, self._tokenizer.rules.abbreviations)
        token_ranges = pairwise([*starts, len(tokenized.tokens)])
        return [Sentence(tokenized.tokens[start:end]) for start, end in token_ranges if start < end]

    def _filter_sentences(self, sentences: list[Sentence]) -> list[Sentence]:
        """Returns those of one document's `sentences` that are neither labelled data nor repetitions."""
        keys = list(map(compute_sentence_key, sentences))
        omitted_indices: set[int] = set()
        for description, index in self._indices.items():
            matches = index.find_matches(keys) - omitted_indices
            long_count = sum(len(keys[match]) >= MIN_DISTINCTIVE_KEY_LENGTH for match in matches)
            self.omitted_counts[description] += long_count
            self.omitted_counts[_SHORT] += len(matches) - long_count
            omitted_indices |= matches

        document_key = "".join(keys)
        is_repeated_document = document_key in self._seen_keys
        kept_sentences = []
        for sentence_index, (sentence, key) in enumerate(zip(sentences, keys)):
            if sentence_index in omitted_indices:
                continue
            is_distinctive = len(key) >= MIN_DISTINCTIVE_KEY_LENGTH
            if is_repeated_document or (is_distinctive and key in self._seen_keys):
                self.omitted_counts[_REPEATED] += 1
                continue
            kept_sentences.append(sentence)
            if is_distinctive:
                self._seen_keys.add(key)
        self._seen_keys.add(document_key)
        return kept_sentences
