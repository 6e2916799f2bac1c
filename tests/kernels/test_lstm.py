"""The LSTM of every back end against the reference, and the reference against torch."""

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from nerdist.kernels import Kernels, Ragged, select_kernels
from nerdist.kernels.cpu import CpuKernels
from nerdist.kernels.cpu.prefix_trie import build_trie


def compute_states_and_gradients(kernels, inputs, weights, lengths, input_indices=None, final_only=False):
    device = kernels.device
    leaves = [tensor.clone().to(device).requires_grad_() for tensor in (inputs, weights)]
    ragged = Ragged.from_lengths(lengths).to(device)
    states = kernels.lstm(
        *leaves,
        ragged,
        input_indices=None if input_indices is None else input_indices.to(device),
        output_indices=ragged.get_final_rows() if final_only else None,
    )
    grad_output = torch.randn(states.shape, generator=torch.Generator().manual_seed(1)).to(device)
    return [tensor.cpu() for tensor in (states, *torch.autograd.grad(states, leaves, grad_output))]


def convert_torch_weight(weight):
    input_gate, forget_gate, candidate, output_gate = weight.chunk(4)
    return torch.cat([input_gate, forget_gate, output_gate, candidate]).T


@pytest.fixture
def torch_lstm_case():
    """The arguments of `Kernels.lstm`, and what an equivalent `nn.LSTM` returns for each sentence."""
    torch.manual_seed(0)
    lstm = torch.nn.LSTM(3, 5, bias=False, bidirectional=True)
    lengths = [4, 1, 6]
    embeddings = torch.randn(sum(lengths), 3)
    weight_ih = torch.cat([convert_torch_weight(lstm.weight_ih_l0), convert_torch_weight(lstm.weight_ih_l0_reverse)], 1)
    weights = torch.stack([convert_torch_weight(lstm.weight_hh_l0), convert_torch_weight(lstm.weight_hh_l0_reverse)])
    torch_results = [lstm(sentence) for sentence in embeddings.split(lengths)]
    return embeddings @ weight_ih, weights, Ragged.from_lengths(lengths), torch_results


def test_reference_states_match_torch(torch_lstm_case):
    inputs, weights, ragged, torch_results = torch_lstm_case
    states = Kernels().lstm(inputs, weights, ragged)
    torch.testing.assert_close(torch.cat([*states], 1), torch.cat([outputs for outputs, _ in torch_results]))


def test_reference_final_states_match_torch(torch_lstm_case):
    inputs, weights, ragged, torch_results = torch_lstm_case
    actual = Kernels().lstm(inputs, weights, ragged, output_indices=ragged.get_final_rows())
    torch.testing.assert_close(actual, torch.stack([final_states for _, (final_states, _) in torch_results], 1))


@pytest.mark.parametrize("kernels", ["cpu", pytest.param("triton", marks=pytest.mark.integration)], indirect=True)
@settings(max_examples=15)
@given(
    lengths=st.lists(st.integers(0, 5), min_size=1, max_size=6).filter(any),
    hidden=st.integers(1, 40),
    padding=st.integers(0, 3),
    share_inputs=st.booleans(),
    final_only=st.booleans(),
)
@example(lengths=[3, 1, 2], hidden=131, padding=0, share_inputs=False, final_only=False)
@example(lengths=[2, 3] * 30, hidden=16, padding=1, share_inputs=False, final_only=False)
@example(lengths=[4, 3] * 10, hidden=7, padding=0, share_inputs=True, final_only=True)
def test_states_and_gradients_match_reference(kernels, lengths, hidden, padding, share_inputs, final_only):
    torch.manual_seed(hidden)
    token_count = sum(lengths) + padding
    input_indices = torch.randint(3, (token_count,)) if share_inputs else None
    inputs = torch.randn(3 if share_inputs else token_count, 8 * hidden)
    weights = torch.randn(2, hidden, 4 * hidden) / hidden**0.5
    actual_tensors = compute_states_and_gradients(kernels, inputs, weights, lengths, input_indices, final_only)
    expected_tensors = compute_states_and_gradients(Kernels(), inputs, weights, lengths, input_indices, final_only)
    tolerance = 2e-2 if kernels.device.type == "cuda" else 1e-3
    for actual, expected in zip(actual_tensors, expected_tensors):
        assert (actual - expected).norm() <= tolerance * expected.norm()


@pytest.mark.parametrize("thread_count", [1, 3, 8, 64])
def test_partition_count_does_not_change_results(thread_count, monkeypatch):
    torch.manual_seed(0)
    inputs = torch.randn(30, 64)
    weights = torch.randn(2, 8, 32) / 3
    lengths = [0, 9, 1, 0, 12, 3, 5]
    expected = compute_states_and_gradients(CpuKernels(), inputs, weights, lengths)
    monkeypatch.setattr("nerdist.kernels.cpu.sync_thread_count", lambda: thread_count)
    torch.testing.assert_close(compute_states_and_gradients(CpuKernels(), inputs, weights, lengths), expected)


def test_trie_shares_prefixes_and_suffixes():
    words = ["walk", "walks", "talk"]
    starts, lengths = Ragged.from_lengths([len(word) for word in words])
    char_ids = torch.tensor([*"".join(words).encode()])
    trie, _ = build_trie(starts.numpy(), lengths.numpy(), char_ids.numpy(), thread_count=1)
    prefixes = {word[: i + 1] for word in words for i in range(len(word))}
    suffixes = {word[i:] for word in words for i in range(len(word))}
    assert len(trie.parents) == 1 + len(prefixes) + len(suffixes)


def test_nan_propagates_to_states():
    inputs = torch.full((2, 32), torch.nan)
    assert CpuKernels().lstm(inputs, torch.ones(2, 4, 16), Ragged.from_lengths([2])).isnan().all()


@given(sequence_count=st.integers(1, 5), step_count=st.integers(1, 6), hidden=st.integers(1, 20))
def test_unidirectional_lstm_matches_torch(sequence_count, step_count, hidden):
    generator = torch.Generator().manual_seed(sequence_count)
    shapes = [(7, 3), (4 * hidden,), (hidden, 4 * hidden), (3, 4 * hidden)]
    leaves = [(torch.randn(shape, generator=generator) / 2).requires_grad_() for shape in shapes]
    table, bias, weights, weight_ih = leaves
    symbols = torch.randint(7, (sequence_count, step_count), generator=generator)

    def run_lstm(kernels):
        states = kernels.unidirectional_lstm(table, bias, weights, symbols, weight_ih)
        return [states, *torch.autograd.grad(states.sin().sum(), leaves)]

    torch.testing.assert_close(run_lstm(select_kernels("cpu")), run_lstm(Kernels()), atol=5e-3, rtol=5e-3)
