"""The CRF on CPU. Forward-backward runs on rescaled probabilities, so a token costs one exponential per tag."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from nerdist.kernels.cpu.jit import Array, f32, kernel, to_numpy
from nerdist.kernels.ragged import INVALID_TRANSITION_SCORE, Ragged, ViterbiOutput

# Emissions are clamped this far below their token's maximum, so that some valid path keeps a nonzero probability.
_MIN_RELATIVE_EMISSION = -200.0


@kernel()
def _get_transition_ranges(transitions: Array) -> Array:
    """Returns [tags, 2]: for each tag, the range of next tags outside which all transitions are invalid.

    Under BIOES this skips three quarters of the work. The bounds are unsigned, so that loops over them need no check
    for negative indices.
    """
    tag_count = len(transitions) - 1
    ranges = np.zeros((tag_count, 2), np.uint64)
    for i in range(tag_count):
        start = 0
        end = tag_count
        while start < end and transitions[i, start] <= INVALID_TRANSITION_SCORE:
            start += 1
        while start < end and transitions[i, end - 1] <= INVALID_TRANSITION_SCORE:
            end -= 1
        ranges[i, 0] = start
        ranges[i, 1] = end
    return ranges


@kernel()
def _dot(left: Array, right: Array) -> float:
    total = 0.0
    for j in range(len(left)):
        total += left[j] * right[j]
    return total


@kernel()
def _run_forward_backward(emissions: Array, exp_transitions: Array, ranges: Array) -> tuple[float, Array, Array, Array]:
    """Runs forward-backward on one sentence. Returns log Z, `alpha`, `beta` and `scaled_emission_beta`.

    The arrays are [tokens, tags], and are scaled so that:
        P(j at t) = alpha[t, j] * beta[t, j]
        P(i at t - 1, j at t) = alpha[t - 1, i] * exp_transitions[i, j] * scaled_emission_beta[t, j]
    """
    length, tag_count = emissions.shape
    alpha = np.zeros((length, tag_count))
    beta = np.empty((length, tag_count))
    scaled_emission_beta = np.empty((length, tag_count))  # holds only the scaled emission until the backward pass
    log_z = 0.0
    for t in range(length):
        max_emission = emissions[t, 0]
        for j in range(tag_count):
            max_emission = max(max_emission, emissions[t, j])
        for i in range(tag_count if t else 0):
            previous_alpha = alpha[t - 1, i]
            for k in range(ranges[i, 0], ranges[i, 1]):
                alpha[t, k] += previous_alpha * exp_transitions[i, k]
        for j in range(tag_count):
            relative = emissions[t, j] - max_emission
            scaled_emission_beta[t, j] = np.exp(
                _MIN_RELATIVE_EMISSION if relative < _MIN_RELATIVE_EMISSION else relative
            )
            alpha[t, j] = alpha[t, j] if t else exp_transitions[tag_count, j]
        normalizer = _dot(alpha[t], scaled_emission_beta[t])
        log_z += np.log(normalizer) + max_emission
        for j in range(tag_count):
            scaled_emission_beta[t, j] /= normalizer
            alpha[t, j] *= scaled_emission_beta[t, j]

    for j in range(tag_count):
        beta[length - 1, j] = exp_transitions[j, tag_count]
    normalizer = _dot(alpha[length - 1], beta[length - 1])
    for j in range(tag_count):
        beta[length - 1, j] /= normalizer
    for t in range(length - 1, -1, -1):
        for j in range(tag_count):
            scaled_emission_beta[t, j] *= beta[t, j]
        for i in range(tag_count if t else 0):
            previous_beta = 0.0
            for k in range(ranges[i, 0], ranges[i, 1]):
                previous_beta += exp_transitions[i, k] * scaled_emission_beta[t, k]
            beta[t - 1, i] = previous_beta
    return log_z + np.log(normalizer), alpha, beta, scaled_emission_beta


@kernel()
def _compute_loss_and_gradients(
    emissions: Array,
    transitions: Array,
    exp_transitions: Array,
    gold_tags: Array,
    ragged: Any,
    d_emissions: Array,
    d_transitions: Array,
) -> float:
    """Returns the negative log-likelihood, and fills `d_emissions` and `d_transitions`, which start as zeros."""
    tag_count = emissions.shape[1]
    loss = 0.0
    pair_sums = np.zeros((tag_count, tag_count))  # times `exp_transitions`, the expected count of each transition
    ranges = _get_transition_ranges(transitions)
    for start, length in zip(*ragged):
        if length == 0:
            continue
        sentence_emissions = emissions[start : start + length]
        log_z, alpha, beta, scaled_emission_beta = _run_forward_backward(sentence_emissions, exp_transitions, ranges)
        previous_tag = tag_count
        for t in range(length):
            for i in range(tag_count):
                d_emissions[start + t, i] = alpha[t, i] * beta[t, i]
                if t:
                    previous_alpha = alpha[t - 1, i]
                    for k in range(ranges[i, 0], ranges[i, 1]):
                        pair_sums[i, k] += previous_alpha * scaled_emission_beta[t, k]
            tag = gold_tags[start + t]
            loss -= emissions[start + t, tag] + transitions[previous_tag, tag]
            d_emissions[start + t, tag] -= 1
            d_transitions[previous_tag, tag] -= 1
            previous_tag = tag
        loss += log_z - transitions[previous_tag, tag_count]
        d_transitions[previous_tag, tag_count] -= 1
        for j in range(tag_count):
            d_transitions[tag_count, j] += alpha[0, j] * beta[0, j]
            d_transitions[j, tag_count] += alpha[length - 1, j] * beta[length - 1, j]
    for i in range(tag_count):
        for j in range(tag_count):
            d_transitions[i, j] += pair_sums[i, j] * exp_transitions[i, j]
    return loss


@kernel()
def _find_best_path(emissions: Array, transitions: Array, ranges: Array, path: Array) -> None:
    """Runs Viterbi on one sentence, and writes its tags to `path`."""
    length, tag_count = emissions.shape
    viterbi_scores = np.empty((length, tag_count), f32)
    for t in range(length):
        scores = viterbi_scores[t]
        for j in range(tag_count):
            scores[j] = -1e30 if t else transitions[tag_count, j]
        for i in range(tag_count if t else 0):
            previous_score = viterbi_scores[t - 1, i]
            for k in range(ranges[i, 0], ranges[i, 1]):
                scores[k] = max(scores[k], previous_score + transitions[i, k])
        max_score = f32(-1e30)
        for j in range(tag_count):
            scores[j] += emissions[t, j]
            max_score = max(max_score, scores[j])
        for j in range(tag_count):
            scores[j] -= max_score  # keeps float32 precise enough in a long sentence

    next_tag = tag_count
    for t in range(length - 1, -1, -1):
        tag = 0
        for i in range(tag_count):
            if viterbi_scores[t, i] + transitions[i, next_tag] > viterbi_scores[t, tag] + transitions[tag, next_tag]:
                tag = i
        path[t] = tag
        next_tag = tag


@kernel()
def _decode_sentences(
    emissions: Array,
    transitions: Array,
    exp_transitions: Array,
    ragged: Any,
    tags: Array,
    log_marginals: Array,
    log_conditionals: Array,
) -> None:
    """Fills the last three arguments, which are the fields of a `ViterbiOutput`."""
    ranges = _get_transition_ranges(transitions)
    for start, length in zip(*ragged):
        if length == 0:
            continue
        sentence_emissions = emissions[start : start + length]
        _find_best_path(sentence_emissions, transitions, ranges, tags[start : start + length])
        _, alpha, beta, scaled_emission_beta = _run_forward_backward(sentence_emissions, exp_transitions, ranges)
        for t in range(length):
            tag = tags[start + t]
            log_marginals[start + t] = np.log(alpha[t, tag] * beta[t, tag])
            if t:
                previous_tag = tags[start + t - 1]
                joint = exp_transitions[previous_tag, tag] * scaled_emission_beta[t, tag]
                log_conditionals[start + t] = np.log(joint / beta[t - 1, previous_tag])


@kernel()
def _fill_posteriors(
    emissions: Array, transitions: Array, exp_transitions: Array, ragged: Any, marginals: Array, emission_beta: Array
) -> None:
    """Fills the last two arguments, which are [tokens, tags]."""
    ranges = _get_transition_ranges(transitions)
    for start, length in zip(*ragged):
        if length == 0:
            continue
        sentence_emissions = emissions[start : start + length]
        _, alpha, beta, scaled_emission_beta = _run_forward_backward(sentence_emissions, exp_transitions, ranges)
        for t in range(length):
            for j in range(emissions.shape[1]):
                marginals[start + t, j] = alpha[t, j] * beta[t, j]
                emission_beta[start + t, j] = scaled_emission_beta[t, j]


def _prepare_scores(emissions: Tensor, transitions: Tensor) -> tuple[Array, Array, Array]:
    """Returns `emissions`, `transitions` and the float64 exponential of `transitions`, as arrays."""
    return to_numpy(emissions), to_numpy(transitions), to_numpy(transitions.double().exp())


class CrfLossFunction(torch.autograd.Function):
    """The CRF's negative log-likelihood. The forward pass also computes the gradients."""

    @staticmethod
    def forward(ctx: Any, emissions: Tensor, transitions: Tensor, tags: Tensor, ragged: Ragged) -> Tensor:
        ctx.d_emissions = torch.zeros(emissions.shape)
        ctx.d_transitions = torch.zeros(transitions.shape)
        loss = _compute_loss_and_gradients(
            *_prepare_scores(emissions, transitions),
            to_numpy(tags),
            tuple(map(to_numpy, ragged)),
            ctx.d_emissions.numpy(),
            ctx.d_transitions.numpy(),
        )
        return torch.tensor(loss)

    @staticmethod
    def backward(ctx: Any, d_loss: Tensor) -> tuple[Tensor, Tensor, None, None]:
        return ctx.d_emissions * d_loss, ctx.d_transitions * d_loss, None, None


def viterbi_decode(emissions: Tensor, transitions: Tensor, ragged: Ragged) -> ViterbiOutput:
    """Finds the best path of each sentence. `emissions` are [tokens, tags]."""
    token_count = len(emissions)
    output = ViterbiOutput(
        tags=torch.zeros(token_count, dtype=torch.int64),
        log_marginals=torch.zeros(token_count),
        log_conditionals=torch.zeros(token_count),
    )
    _decode_sentences(*_prepare_scores(emissions, transitions), tuple(map(to_numpy, ragged)), *map(to_numpy, output))
    return output


def compute_posteriors(emissions: Tensor, transitions: Tensor, ragged: Ragged) -> tuple[Tensor, Tensor]:
    """Returns the log marginals and log beta, as `Kernels.crf_posteriors` does."""
    posteriors = torch.zeros(2, *emissions.shape, dtype=torch.float64)
    _fill_posteriors(*_prepare_scores(emissions, transitions), tuple(map(to_numpy, ragged)), *posteriors.numpy())
    log_marginals, log_beta = posteriors.log_().float()
    return log_marginals, log_beta
