"""Compares the CRF's loss and gradient with pytorch-crf, on sentence lengths sampled from CoNLL-2003."""

import random
from collections.abc import Callable
from functools import partial

import torch
from torch.nn.utils.rnn import pad_sequence
from torchcrf import CRF

from benchmarks.harness import BenchmarkConfig, Measurement, SuiteResult, compare_runs, measure_seconds, read_sentences
from nerdist.kernels import Ragged, select_kernels

_TAG_COUNT = 17
_BATCH_COUNT = 100


def _time_losses(loss_functions: list[Callable[[], torch.Tensor]]) -> float:
    """Returns the seconds that the forward and backward passes of all batches take."""
    return measure_seconds(lambda: [compute_loss().backward() for compute_loss in loss_functions])


def _compare_losses(all_lengths: list[int], batch_size: int, run_count: int) -> Measurement:
    kernels = select_kernels()
    device = kernels.device
    peer_crf = CRF(_TAG_COUNT).to(device)
    transitions = torch.randn(_TAG_COUNT + 1, _TAG_COUNT + 1, device=device, requires_grad=True)
    losses = []
    peer_losses = []
    token_count = 0
    for seed in range(_BATCH_COUNT):
        lengths = random.Random(seed).sample(all_lengths, batch_size)
        emissions = torch.randn(sum(lengths), _TAG_COUNT, device=device)
        tags = torch.randint(_TAG_COUNT, (len(emissions),), device=device)
        padded_emissions, padded_tags, mask = (
            pad_sequence(flat.split(lengths)) for flat in (emissions, tags, tags >= 0)
        )
        peer_losses.append(partial(peer_crf, padded_emissions.requires_grad_(), padded_tags, mask))
        ragged = Ragged.from_lengths(lengths).to(device)
        losses.append(partial(kernels.crf_loss, emissions.requires_grad_(), transitions, tags, ragged))
        token_count += len(emissions)

    _time_losses([losses[0], peer_losses[0]])  # warm-up
    rates = []
    peer_rates = []
    for _ in range(run_count):
        rates.append(token_count / _time_losses(losses))
        peer_rates.append(token_count / _time_losses(peer_losses))
    workload = f"CRF loss and gradient, batch {batch_size}"
    return compare_runs(rates, peer_rates, workload=workload, unit="tokens/s", peer="pytorch-crf", goal=20)


def run_suite(config: BenchmarkConfig) -> SuiteResult:
    train_path, _, _ = config.get_conll_paths()
    lengths = [len(sentence.tokens) for sentence in read_sentences(train_path)]
    return SuiteResult([_compare_losses(lengths, batch_size, config.run_count) for batch_size in (10, 32)])
