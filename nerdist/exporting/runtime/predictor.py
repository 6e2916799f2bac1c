"""Batched inference with the ONNX graphs of one network."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nerdist.exporting.runtime.sessions import SequenceBatch, Session, create_batches, run_batches
from nerdist.model.features.indexed_corpus import Array, IndexedCorpus, compute_offsets, split_by_budget
from nerdist.model.features.span_marginals import TagPosteriors
from nerdist.model.features.tag_set import ViterbiPath
from nerdist.model.features.vector_table import VectorTable
from nerdist.model.features.vocabulary import Vocabulary, WordFeatures
from nerdist.model.tagger.word_cache import WordCache

WORDS_FILE = "words.onnx"
EMISSIONS_FILE = "emissions.onnx"
CRF_FILE = "crf_{head_index}.onnx"
TRANSITIONS_FILE = "transitions_{head_index}.npy"

# The limits of one run of a graph.
_BATCH_TOKEN_COUNT = 1024
_BATCH_CHARACTER_COUNT = 4096
_BATCH_SEQUENCE_COUNT = 256
_CRF_BATCH_TOKEN_COUNT = 4096
_CRF_BATCH_TRANSITION_COUNT = 1 << 24  # a Viterbi step holds a quarter of the transitions for each sentence
# The number of emission scores to hold at once, which matters with hundreds of labels.
_MAX_EMISSION_COUNT = 1 << 23


class EmissionBatch(NamedTuple):
    """The emissions of consecutive sentences."""

    scores: Sequence[Array]  # for each head, [tokens, tags]
    lengths: Array
    token_slice: slice  # the batch's tokens in its chunk


class OnnxPredictor:
    """The `DecoderBackend` of the graphs in `directory`. It is not thread-safe."""

    is_layered = False

    def __init__(self, directory: Path, vocabulary: Vocabulary, vectors: VectorTable | None, thread_count: int) -> None:
        self._thread_count = thread_count
        self._word_cache = _OnnxWordCache(Session(directory / WORDS_FILE), vocabulary, vectors, thread_count)
        self._emissions_session = Session(directory / EMISSIONS_FILE)
        self._tag_counts = self._emissions_session.output_widths
        head_indices = range(len(self._tag_counts))
        self._crf_sessions = [Session(directory / CRF_FILE.format(head_index=index)) for index in head_indices]
        self._transitions = [np.load(directory / TRANSITIONS_FILE.format(head_index=index)) for index in head_indices]

    def map_batches[Result](
        self, chunk: IndexedCorpus, process: Callable[[EmissionBatch], Result], tag_features: Array | None = None
    ) -> list[Result]:
        cache_rows = self._word_cache.load_words(chunk)[chunk.tokens]
        sentence_offsets = compute_offsets(chunk.lengths)
        results = []
        # Adding 1 gives a chunk without tokens a batch too.
        for sentence_slice in split_by_budget(chunk.lengths + 1, _MAX_EMISSION_COUNT // sum(self._tag_counts)):
            lengths = chunk.lengths[sentence_slice]
            token_start = int(sentence_offsets[sentence_slice.start])
            token_slice = slice(token_start, token_start + int(lengths.sum()))
            scores = self._compute_emissions(cache_rows[token_slice], lengths)
            results.append(process(EmissionBatch(scores, lengths, token_slice)))
        return results

    def map_computed_batches[Result](
        self, batches: Sequence[EmissionBatch], process: Callable[[EmissionBatch], Result]
    ) -> list[Result]:
        return list(map(process, batches))

    def get_transitions(self, head_index: int) -> Array:
        return self._transitions[head_index]

    def find_best_path(self, batch: EmissionBatch, head_index: int) -> ViterbiPath:
        token_count = len(batch.scores[head_index])
        outputs: dict[str, Array] = {
            "tags": np.empty(token_count, np.int64),
            "path_log_marginals": np.empty(token_count, np.float32),
            "path_log_conditionals": np.empty(token_count, np.float32),
        }
        self._run_crf(batch, head_index, outputs)
        return ViterbiPath(*outputs.values())

    def compute_posteriors(self, batch: EmissionBatch, head_index: int) -> TagPosteriors:
        outputs = {name: np.empty_like(batch.scores[head_index]) for name in TagPosteriors._fields}
        self._run_crf(batch, head_index, outputs)
        return TagPosteriors(**outputs)

    def add_biases(self, batch: EmissionBatch, head_index: int, token_indices: Array, biases: Array) -> None:
        batch.scores[head_index][token_indices] += biases

    def _compute_emissions(self, cache_rows: Array, lengths: Array) -> list[Array]:
        emissions = [np.empty((len(cache_rows), tag_count), np.float32) for tag_count in self._tag_counts]

        def run_batch(sentences: SequenceBatch) -> None:
            inputs = {
                "projected_words": self._word_cache.table,
                "word_indices": cache_rows[sentences.rows],
                "token_counts": sentences.lengths,
            }
            for head_emissions, result in zip(emissions, self._emissions_session.run(inputs)):
                head_emissions[sentences.rows] = result

        batches = create_batches(lengths, max_padded_count=_BATCH_TOKEN_COUNT, max_sequence_count=_BATCH_SEQUENCE_COUNT)
        run_batches(run_batch, batches, self._thread_count)
        return emissions

    def _run_crf(self, batch: EmissionBatch, head_index: int, outputs: Mapping[str, Array]) -> None:
        """Fills `outputs`, which has an array with a row for each token under the name of each requested output."""

        def run_batch(sentences: SequenceBatch) -> None:
            inputs = {"emissions": batch.scores[head_index][sentences.rows], "token_counts": sentences.lengths}
            for output, result in zip(outputs.values(), self._crf_sessions[head_index].run(inputs, list(outputs))):
                output[sentences.rows] = result

        sentence_count = _CRF_BATCH_TRANSITION_COUNT // self._transitions[head_index].size
        batches = create_batches(
            batch.lengths, max_padded_count=_CRF_BATCH_TOKEN_COUNT, max_sequence_count=sentence_count
        )
        run_batches(run_batch, batches, self._thread_count)


class _OnnxWordCache(WordCache):
    """Caches the output of the words graph."""

    def __init__(self, session: Session, vocabulary: Vocabulary, vectors: VectorTable | None, thread_count: int):
        super().__init__(vocabulary, vectors)
        self._session = session
        self._thread_count = thread_count
        self._allocate_table(0)

    def _allocate_table(self, capacity: int) -> None:
        (width,) = self._session.output_widths
        self.table = np.empty((capacity, width), np.float32)

    def _project_words(self, features: WordFeatures, rows: Array) -> None:
        def run_batch(words: SequenceBatch) -> None:
            inputs = {
                "word_rows": features.rows[words.indices],
                "char_ids": features.char_ids[words.rows],
                "char_counts": words.lengths,
            }
            if features.pretrained is not None:
                pretrained = features.pretrained[features.pretrained_indices[words.indices]]
                inputs["pretrained"] = pretrained.astype(np.float32, copy=False)
            (self.table[rows[words.indices]],) = self._session.run(inputs)

        batches = create_batches(
            features.lengths, max_padded_count=_BATCH_CHARACTER_COUNT, max_sequence_count=_BATCH_SEQUENCE_COUNT
        )
        run_batches(run_batch, batches, self._thread_count)
