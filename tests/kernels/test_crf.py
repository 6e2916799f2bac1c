"""The CRF of every back end, against enumeration of all paths."""

import itertools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from nerdist.kernels import INVALID_TRANSITION_SCORE, Kernels, Ragged, ViterbiOutput

given_small_batches = given(
    lengths=st.lists(st.integers(0, 4), min_size=1, max_size=3).filter(any),
    tag_count=st.integers(1, 4),
    padding=st.integers(0, 2),
    seed=st.integers(0, 1000),
)
# Many tags, and a long sentence.
parametrize_large_batches = pytest.mark.parametrize(("lengths", "tag_count"), [([3, 2], 257), ([120], 5)])
parametrize_fast_kernels = pytest.mark.parametrize(
    "kernels", ["cpu", pytest.param("triton", marks=pytest.mark.integration)], indirect=True
)


def create_scores(token_count, tag_count, seed):
    """Returns random emissions, and random transitions of which about a fifth are invalid."""
    torch.manual_seed(seed)
    emissions = 2 * torch.randn(token_count, tag_count)
    transitions = torch.randn(tag_count + 1, tag_count + 1)
    is_invalid = torch.rand(transitions.shape) < 0.2
    # As with the tag O, some path is always valid.
    is_invalid[0] = False
    is_invalid[:, 0] = False
    return emissions, transitions.masked_fill(is_invalid, INVALID_TRANSITION_SCORE)


def enumerate_paths(emissions, transitions):
    """Returns every path through one sentence, and their log-probabilities."""
    length, tag_count = emissions.shape
    paths = list(itertools.product(range(tag_count), repeat=length))
    scores = [emissions[range(length), path].sum() + transitions[(-1, *path), (*path, -1)].sum() for path in paths]
    return paths, torch.stack(scores).double().log_softmax(0)


def compute_loss_and_gradients(kernels, emissions, transitions, gold_tags, lengths):
    device = kernels.device
    leaves = [tensor.detach().clone().to(device).requires_grad_() for tensor in (emissions, transitions)]
    loss = kernels.crf_loss(*leaves, gold_tags.to(device), Ragged.from_lengths(lengths).to(device))
    return [tensor.float().cpu() for tensor in (loss, *torch.autograd.grad(0.5 * loss, leaves))]


def decode_on_device(kernels, emissions, transitions, lengths):
    device = kernels.device
    output = kernels.crf_decode(emissions.to(device), transitions.to(device), Ragged.from_lengths(lengths).to(device))
    return ViterbiOutput(*(tensor.cpu() for tensor in output))


def get_sentence_slices(lengths):
    """Returns the rows of each sentence that is not empty."""
    return [slice(end - length, end) for end, length in zip(itertools.accumulate(lengths), lengths) if length]


@settings(max_examples=25)
@given_small_batches
def test_loss_and_gradients_match_brute_force(kernels, lengths, tag_count, padding, seed):
    emissions, transitions = create_scores(sum(lengths) + padding, tag_count, seed)
    leaves = [emissions.requires_grad_(), transitions.requires_grad_()]
    gold_tags = []
    expected_loss = 0
    for rows in get_sentence_slices(lengths):
        paths, log_probabilities = enumerate_paths(emissions[rows], transitions)
        is_valid = log_probabilities > -1000
        gold_index = int(torch.multinomial(is_valid.float(), 1))
        gold_tags += paths[gold_index]
        expected_loss = expected_loss - log_probabilities[gold_index]
    expected = [expected_loss.float(), *torch.autograd.grad(0.5 * expected_loss, leaves)]

    padded_tags = torch.tensor(gold_tags + [0] * padding)
    actual = compute_loss_and_gradients(kernels, emissions, transitions, padded_tags, lengths)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@settings(max_examples=25)
@given_small_batches
def test_decoding_matches_brute_force(kernels, lengths, tag_count, padding, seed):
    emissions, transitions = create_scores(sum(lengths) + padding, tag_count, seed)
    output = decode_on_device(kernels, emissions, transitions, lengths)
    for rows in get_sentence_slices(lengths):
        paths, log_probabilities = enumerate_paths(emissions[rows], transitions)
        best_path = tuple(output.tags[rows].tolist())
        assert best_path == paths[log_probabilities.argmax()]
        for start, end in itertools.combinations(range(len(best_path) + 1), 2):
            has_span = torch.tensor([path[start:end] == best_path[start:end] for path in paths])
            expected_marginal = float(log_probabilities[has_span].exp().sum())
            log_marginal = output.log_marginals[rows][start] + output.log_conditionals[rows][start + 1 : end].sum()
            assert log_marginal.exp() == pytest.approx(expected_marginal, abs=1e-4)


@parametrize_fast_kernels
@parametrize_large_batches
def test_large_loss_matches_reference(kernels, lengths, tag_count):
    emissions, transitions = create_scores(sum(lengths), tag_count, 0)
    gold_tags = decode_on_device(Kernels(), torch.randn_like(emissions), transitions, lengths).tags
    actual = compute_loss_and_gradients(kernels, emissions, transitions, gold_tags, lengths)
    expected = compute_loss_and_gradients(Kernels(), emissions.double(), transitions.double(), gold_tags, lengths)
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-4)


@parametrize_fast_kernels
@parametrize_large_batches
def test_large_decoding_matches_reference(kernels, lengths, tag_count):
    emissions, transitions = create_scores(sum(lengths), tag_count, 0)
    actual = decode_on_device(kernels, emissions, transitions, lengths)
    expected = decode_on_device(Kernels(), emissions, transitions, lengths)
    assert torch.equal(actual.tags, expected.tags)
    torch.testing.assert_close(actual.log_marginals, expected.log_marginals, atol=1e-4, rtol=1e-4)


def test_reference_matches_pytorch_crf():
    torchcrf = pytest.importorskip("torchcrf")
    torch.manual_seed(0)
    crf = torchcrf.CRF(6)
    emissions = torch.randn(9, 6)
    gold_tags = torch.randint(6, (9,))
    transitions = torch.zeros(7, 7)
    transitions[:6, :6] = crf.transitions
    transitions[6, :6] = crf.start_transitions
    transitions[:6, 6] = crf.end_transitions
    loss = Kernels().crf_loss(emissions, transitions, gold_tags, Ragged.from_lengths([9]))
    torch.testing.assert_close(loss, -crf(emissions[:, None], gold_tags[:, None]))
