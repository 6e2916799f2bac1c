"""The CRF in Triton. Tags are processed in tiles of TILE, so any number of them works."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from nerdist.kernels.ragged import Ragged

TILE = 32
# The passes of `crf_forward_backward`, which compute log alpha, log beta and the Viterbi scores.
FORWARD_PASS = 0
BACKWARD_PASS = 1
VITERBI_PASS = 2
_LOG_ZERO = tl.constexpr(-1e30)


@triton.jit
def _online_logsumexp(maximum: tl.tensor, total: tl.tensor, scores: tl.tensor) -> Any:
    """Reduces the first axis of `scores` into a running log-sum-exp, whose value is maximum + log(total)."""
    new_maximum = tl.maximum(maximum, tl.max(scores, 0))
    new_total = total * tl.exp(maximum - new_maximum) + tl.sum(tl.exp(scores - new_maximum[None, :]), 0)
    return new_maximum, new_total


@triton.jit(do_not_specialize=["token_count"])
def crf_forward_backward(
    emissions: tl.tensor,
    transitions: tl.tensor,
    starts: tl.tensor,
    lengths: tl.tensor,
    token_count: tl.tensor,
    scores: tl.tensor,
    TAGS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Fills scores[pass, token, tag], including the token's emission.

    The maximum of the previous row is subtracted from each row, which keeps float32 precise enough in a long sentence.
    """
    sentence = tl.program_id(0)
    pass_index = tl.program_id(1)
    start = tl.load(starts + sentence)
    length = tl.load(lengths + sentence).to(tl.int32)
    reverse = pass_index % 2
    first_token = start + reverse * (length - 1)
    stride = 1 - 2 * reverse
    source_stride = TAGS + 1 - reverse * TAGS
    target_stride = 1 + reverse * TAGS
    scores += pass_index.to(tl.int64) * token_count * TAGS
    tile_range = tl.arange(0, TILE)
    previous_row_max = tl.full((), 0.0, tl.float32)
    for step in range(length):
        row = (first_token + step * stride) * TAGS
        row_max = tl.full((), _LOG_ZERO, tl.float32)
        for target_start in range(0, TAGS, TILE):
            target = target_start + tile_range
            boundary_transitions = transitions + TAGS * source_stride + target * target_stride
            maximum = tl.load(boundary_transitions, (target < TAGS) & (step == 0), _LOG_ZERO)
            total = tl.full((TILE,), 1.0, tl.float32)
            for source_start in range(0, TAGS, TILE):
                source = source_start + tile_range
                source_mask = (source < TAGS) & (step > 0)
                previous = tl.load(scores + row - stride * TAGS + source, source_mask, _LOG_ZERO, cache_modifier=".cg")
                offsets = source[:, None] * source_stride + target[None, :] * target_stride
                transition = tl.load(transitions + offsets, source_mask[:, None] & (target[None, :] < TAGS), 0.0)
                maximum, total = _online_logsumexp(maximum, total, (previous - previous_row_max)[:, None] + transition)
            reduced = tl.where(pass_index == 2, maximum, maximum + tl.log(total))  # 2 is VITERBI_PASS
            score = reduced + tl.load(emissions + row + target, target < TAGS, _LOG_ZERO)
            tl.store(scores + row + target, score, target < TAGS)
            row_max = tl.maximum(row_max, tl.max(score))
        previous_row_max = row_max
        tl.debug_barrier()  # the next step reads what other threads of this block wrote


@triton.jit
def crf_backtrack(
    viterbi_scores: tl.tensor,
    transitions: tl.tensor,
    starts: tl.tensor,
    lengths: tl.tensor,
    path: tl.tensor,
    TAGS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Fills `path` with the best tags, from each sentence's last token to its first."""
    start = tl.load(starts + tl.program_id(0))
    length = tl.load(lengths + tl.program_id(0)).to(tl.int32)
    tag = tl.arange(0, WIDTH)
    next_tag = tl.full((), TAGS, tl.int32)
    for step in range(length):
        token = start + length - 1 - step
        score = tl.load(viterbi_scores + token * TAGS + tag, tag < TAGS, _LOG_ZERO)
        transition = tl.load(transitions + tag * (TAGS + 1) + next_tag, tag < TAGS, 0.0)
        next_tag = tl.argmax(score + transition, 0).to(tl.int32)
        tl.store(path + token, next_tag)


@triton.jit
def crf_transition_counts(
    log_alpha: tl.tensor,
    log_beta: tl.tensor,
    transitions: tl.tensor,
    starts: tl.tensor,
    lengths: tl.tensor,
    counts: tl.tensor,
    TAGS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Sets counts[sentence, i, j] = sum over t of exp(log_alpha[t - 1, i] + transitions[i, j] + log_beta[t, j])."""
    sentence = tl.program_id(0)
    start = tl.load(starts + sentence)
    length = tl.load(lengths + sentence).to(tl.int32)
    source = (tl.program_id(1) * TILE + tl.arange(0, TILE))[:, None]
    target = (tl.program_id(2) * TILE + tl.arange(0, TILE))[None, :]
    mask = (source < TAGS) & (target < TAGS)
    transition = tl.load(transitions + source * (TAGS + 1) + target, mask, 0.0)
    total = tl.zeros((TILE, TILE), tl.float32)
    for step in range(1, length):
        prefix_score = tl.load(log_alpha + (start + step - 1) * TAGS + source, source < TAGS, _LOG_ZERO) + transition
        suffix_score = tl.load(log_beta + (start + step) * TAGS + target, target < TAGS, _LOG_ZERO)
        total += tl.exp(prefix_score + suffix_score)
    tl.store(counts + (sentence * TAGS + source) * TAGS + target, total, mask)


def run_forward_backward(emissions: Tensor, transitions: Tensor, ragged: Ragged, last_pass: int) -> Tensor:
    """Returns the scores of the passes up to `last_pass`, [passes, tokens, tags]. Padding gets zeros."""
    token_count, tag_count = emissions.shape
    scores = emissions.new_zeros(last_pass + 1, token_count, tag_count)
    crf_forward_backward[len(ragged.lengths), last_pass + 1](
        emissions.contiguous(), transitions.contiguous(), *ragged, token_count, scores, tag_count, TILE, num_stages=1
    )
    return scores


def backtrack(viterbi_scores: Tensor, transitions: Tensor, ragged: Ragged) -> Tensor:
    """Returns the best tag of each token, from `viterbi_scores`, [tokens, tags]."""
    token_count, tag_count = viterbi_scores.shape
    path = ragged.lengths.new_zeros(token_count)
    crf_backtrack[(len(ragged.lengths),)](
        viterbi_scores, transitions.contiguous(), *ragged, path, tag_count, triton.next_power_of_2(tag_count)
    )
    return path


def _count_transitions(log_alpha: Tensor, log_beta: Tensor, transitions: Tensor, ragged: Ragged) -> Tensor:
    """Returns the expected count of each transition between tokens, [tags, tags], from normalized scores."""
    tag_count = log_alpha.shape[1]
    counts = log_alpha.new_empty(len(ragged.lengths), tag_count, tag_count)
    tile_count = triton.cdiv(tag_count, TILE)
    crf_transition_counts[len(counts), tile_count, tile_count](
        log_alpha, log_beta, transitions.contiguous(), *ragged, counts, tag_count, TILE
    )
    return counts.sum(0)


class CrfLossFunction(torch.autograd.Function):
    """The CRF's negative log-likelihood. The forward pass also computes the gradients.

    Its operators have fixed shapes and never synchronize with the host, so that a CUDA graph can capture it.
    """

    @staticmethod
    def forward(ctx: Any, emissions: Tensor, transitions: Tensor, tags: Tensor, ragged: Ragged) -> Tensor:
        token_count, tag_count = emissions.shape
        log_alpha, log_beta = run_forward_backward(emissions, transitions, ragged, BACKWARD_PASS)
        token_mask = (torch.arange(token_count, device=tags.device) < ragged.lengths.sum()).float()
        last_mask, first_mask = emissions.new_zeros(2, token_count).scatter_add_(
            1, ragged.get_final_rows(), (ragged.lengths > 0).float().expand(2, -1)
        )
        previous_tags = torch.where(first_mask > 0, tag_count, tags.roll(1))

        # The forward pass subtracted each row's maximum from the next row, and log Z adds them back.
        row_maxima = log_alpha.amax(1)
        log_z_terms = torch.where(last_mask > 0, (log_alpha + transitions[:-1, -1]).logsumexp(1), row_maxima)
        gold_emissions = emissions.gather(1, tags[:, None])[:, 0]
        gold_scores = gold_emissions + transitions[previous_tags, tags] + last_mask * transitions[tags, -1]

        log_joint = log_alpha + log_beta - emissions
        log_normalizer = log_joint.logsumexp(1, keepdim=True)
        marginals = (log_joint - log_normalizer).exp() * token_mask[:, None]
        counts = _count_transitions(log_alpha - row_maxima[:, None], log_beta - log_normalizer, transitions, ragged)

        # A gradient is the expected count minus the gold count.
        d_transitions = torch.zeros(transitions.shape, device=transitions.device)
        d_transitions[:-1, :-1] = counts
        d_transitions[-1, :-1] = (marginals * first_mask[:, None]).sum(0)
        d_transitions[:-1, -1] = (marginals * last_mask[:, None]).sum(0)
        d_transitions.view(-1).index_add_(0, previous_tags * (tag_count + 1) + tags, -token_mask)
        d_transitions.view(-1).index_add_(0, tags * (tag_count + 1) + tag_count, -last_mask)
        ctx.d_transitions = d_transitions
        ctx.d_emissions = marginals.scatter_add(1, tags[:, None], -token_mask[:, None])
        return ((log_z_terms - gold_scores) * token_mask).sum()

    @staticmethod
    def backward(ctx: Any, d_loss: Tensor) -> tuple[Tensor, Tensor, None, None]:
        return ctx.d_emissions * d_loss, ctx.d_transitions * d_loss, None, None
