"""The graph of one CRF: the results of the kernels `crf_decode` and `crf_posteriors`."""

from collections.abc import Sequence

import numpy as np
import onnx

from nerdist.exporting.graphs.builder import GraphBuilder, GraphOutput, Value, concatenate, create_range, select_indices
from nerdist.exporting.graphs.sequences import TimeMajorLayout
from nerdist.model.features.indexed_corpus import Array
from nerdist.model.features.tag_set import TagSet

# Forward-backward multiplies probabilities in float64. These bounds keep its sums positive and its logarithms finite.
_MIN_RELATIVE_EMISSION = -200
_MIN_PROBABILITY = 1e-300
_MAX_DENSE_TAG_COUNT = 64  # up to this, one product with the whole matrix is faster than the nodes for its blocks

type _StepResult = tuple[Sequence[Value], Value]


def build_crf_graph(tag_set: TagSet, transitions: Array) -> onnx.ModelProto:
    """Returns the graph of the CRF with these masked `transitions`, [tags + 1, tags + 1] in float32."""
    builder = GraphBuilder()
    matrix_shape: list[int | str] = ["tokens", len(tag_set)]
    emissions = builder.add_input("emissions", np.float32, matrix_shape)
    lengths = builder.add_input("token_counts", np.int64, ["sentences"])
    forward_layout = TimeMajorLayout(lengths, reverse=False)
    backward_layout = TimeMajorLayout(lengths, reverse=True)
    is_allowed = tag_set.get_allowed_transitions()[:-1, :-1]

    viterbi_scores = _compute_viterbi_scores(emissions, transitions, is_allowed, forward_layout)
    tag_column = _backtrack(viterbi_scores, transitions, backward_layout)
    tags = tag_column.apply("Squeeze", [1])

    relative_emissions = _subtract_row_maximum(emissions).apply_elementwise("Max", _MIN_RELATIVE_EMISSION)
    likelihoods = relative_emissions.to(np.float64).apply("Exp")
    log_alpha = _sum_paths(likelihoods, transitions, is_allowed, forward_layout)
    log_beta = _sum_paths(likelihoods, transitions.T, is_allowed.T, backward_layout)
    log_marginals = (log_alpha + log_beta - relative_emissions).apply("LogSoftmax")
    previous_tags = tags.index_select(0, create_range(tags.size(0)) - 1)
    log_conditionals = (select_indices(transitions[:-1, :-1], 0, previous_tags) + log_beta).apply("LogSoftmax")

    outputs = {
        "tags": GraphOutput(tags, ["tokens"]),
        "path_log_marginals": GraphOutput(_select_columns(log_marginals, tag_column), ["tokens"]),
        "path_log_conditionals": GraphOutput(_select_columns(log_conditionals, tag_column), ["tokens"]),
        "log_marginals": GraphOutput(log_marginals, matrix_shape),
        "log_beta": GraphOutput(log_beta, matrix_shape),
    }
    return builder.build_model("crf", outputs)


class _TransitionBlocks:
    """The valid entries of a [tags, tags] matrix, about a quarter of all, as two blocks.

    Tags at an entity's boundary all follow the same tags, which gives a dense block. Each other tag follows two.
    """

    def __init__(self, matrix: Array, is_allowed: Array) -> None:
        is_dense = is_allowed.sum(0) > 2
        dense_targets = np.flatnonzero(is_dense)
        paired_targets = np.flatnonzero(~is_dense)
        self._dense_sources = np.flatnonzero(is_allowed[:, 0])
        self._dense_block = matrix[self._dense_sources[:, None], dense_targets]
        self._paired_sources = np.stack([np.flatnonzero(is_allowed[:, tag]) for tag in paired_targets], 1)
        self._paired_block = matrix[self._paired_sources, paired_targets]  # [2, paired targets]
        self._column_order = np.argsort(np.concatenate([dense_targets, paired_targets]))

    def compute_maxima(self, scores: Value) -> Value:
        """Returns, for each target, the maximum over its sources of score plus entry: [rows, tags] -> [rows, tags]."""
        dense = scores.index_select(1, self._dense_sources[:, None]) + self._dense_block
        paired = scores.index_select(1, self._paired_sources) + self._paired_block
        return self._join_columns(dense.apply("ReduceMax", [1], keepdims=0), paired.apply("ReduceMax", [1], keepdims=0))

    def multiply(self, values: Value) -> Value:
        """Returns `values` times the matrix: [rows, tags] -> [rows, tags]."""
        dense = values.index_select(1, self._dense_sources).apply("MatMul", self._dense_block)
        paired = values.index_select(1, self._paired_sources) * self._paired_block
        return self._join_columns(dense, paired.apply("ReduceSum", [1], keepdims=0))

    def _join_columns(self, dense: Value, paired: Value) -> Value:
        columns = concatenate([dense, paired], 1)
        is_in_tag_order = (np.diff(self._column_order) > 0).all()
        return columns if is_in_tag_order else columns.index_select(1, self._column_order)


def _compute_viterbi_scores(emissions: Value, transitions: Array, is_allowed: Array, layout: TimeMajorLayout) -> Value:
    """Returns [tokens, tags]: the score of the best path to each tag, up to a constant for each token."""
    blocks = _TransitionBlocks(transitions[:-1, :-1], is_allowed)

    def run_step(step_emissions: Value, incoming_scores: Value) -> _StepResult:
        scores = _subtract_row_maximum(incoming_scores + step_emissions)  # or float32 is too coarse for a long sentence
        return [blocks.compute_maxima(scores)], scores

    return layout.scan(run_step, [transitions[-1, :-1]], emissions)


def _backtrack(viterbi_scores: Value, transitions: Array, layout: TimeMajorLayout) -> Value:
    """Returns [tokens, 1]: the tags of the best paths. `layout` reads backward."""

    def run_step(scores: Value, outgoing_transitions: Value) -> _StepResult:
        tags = (scores + outgoing_transitions).apply("ArgMax", axis=1, keepdims=0, dtype=np.int64)
        return [select_indices(transitions[:-1, :-1].T, 0, tags)], tags.unsqueeze(1)

    return layout.scan(run_step, [transitions[:-1, -1]], viterbi_scores)


def _sum_paths(likelihoods: Value, transitions: Array, is_allowed: Array, layout: TimeMajorLayout) -> Value:
    """Returns [tokens, tags]: the log score of all paths to each tag, its emission included, normalized by token."""
    factors = np.exp(transitions.astype(np.float64))

    def run_step(step_likelihoods: Value, incoming: Value) -> _StepResult:
        scores = incoming * step_likelihoods
        probabilities = scores / scores.apply("ReduceSum", [1])
        if len(is_allowed) <= _MAX_DENSE_TAG_COUNT:
            return [probabilities.apply("MatMul", factors[:-1, :-1])], probabilities
        return [_TransitionBlocks(factors[:-1, :-1], is_allowed).multiply(probabilities)], probabilities

    probabilities = layout.scan(run_step, [factors[-1, :-1]], likelihoods)
    return (probabilities + _MIN_PROBABILITY).apply("Log").to(np.float32)


def _subtract_row_maximum(matrix: Value) -> Value:
    return matrix - matrix.apply("ReduceMax", [1])


def _select_columns(matrix: Value, column_indices: Value) -> Value:
    """[rows, columns], [rows, 1] -> [rows]"""
    return matrix.apply("GatherElements", column_indices, axis=1).apply("Squeeze", [1])
