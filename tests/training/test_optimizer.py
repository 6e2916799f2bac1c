"""Compares the optimizer with torch's optimizers on dense gradients, and with the equations of lazy AdamW."""

from functools import partial

import numpy as np
import pytest
import torch

from nerdist.config import load_settings
from nerdist.kernels import Kernels, select_kernels
from nerdist.training import create_trainer
from nerdist.training.data.batching import BatchLoader
from nerdist.training.optimizer import SparseEmbeddingOptimizer
from tests.support import create_random_vectors, create_tiny_spec

DETERMINISTIC_OPTIONS = {"size": 40, "batch_size": 4, "dropout": 0, "recurrent_dropout": 0}
BETA2 = 0.999
EPSILON = 1e-8
create_torch_sgd = partial(torch.optim.SGD, momentum=0.9)


def train_with_both_optimizers(spec, create_torch_optimizer, *, steps_per_epoch=None, lr_growth=1):
    """Trains two epochs, and returns the parameters from nerdist's optimizer and torch's. The word table is last."""
    learner = create_trainer(spec, kernels=Kernels()).learner
    reference_step = create_trainer(spec, kernels=Kernels()).learner.step
    reference_table = reference_step.network.word_table.clone().requires_grad_()
    expected = [*reference_step.network.parameters(), reference_table]
    torch_optimizer = create_torch_optimizer(expected)
    batches = list(learner.batch_loader.iter_shuffled(np.random.default_rng(0)))[:steps_per_epoch]
    for lr in (0.05, 0.02):
        for batch in batches:
            learner.set_lr(lr)
            learner.train_step(batch)
            # torch adds Adam's epsilon after the bias correction, and nerdist before it.
            torch_optimizer.param_groups[0].update(lr=lr, eps=EPSILON / (1 - BETA2**learner.step_count) ** 0.5)
            torch_optimizer.zero_grad()
            loss = reference_step.compute_loss(batch, reference_table[batch.words.rows])
            (loss / len(batch.sentences.lengths)).backward()
            torch.nn.utils.clip_grad_norm_(expected, 5)
            torch_optimizer.step()
            lr *= lr_growth
        learner.finish_epoch()
    return [*learner.step.network.parameters(), learner.step.network.word_table], expected


def assert_parameters_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=0)


def test_sparse_sgd_matches_dense_sgd():
    spec = create_tiny_spec("aligned", vectors=create_random_vectors(["the", "of"]), **DETERMINISTIC_OPTIONS)
    assert_parameters_close(*train_with_both_optimizers(spec, create_torch_sgd))


def test_sparse_sgd_follows_changing_lr():
    spec = create_tiny_spec("aligned", **DETERMINISTIC_OPTIONS)
    assert_parameters_close(*train_with_both_optimizers(spec, create_torch_sgd, lr_growth=1.2))


@pytest.mark.parametrize("weight_decay_batches", [None, 100])
def test_adamw_matches_torch(weight_decay_batches):
    spec = create_tiny_spec(weight_decay=0.2, weight_decay_batches=weight_decay_batches, **DETERMINISTIC_OPTIONS)
    create_torch_adamw = partial(torch.optim.AdamW, weight_decay=0.2)
    actual, expected = train_with_both_optimizers(spec, create_torch_adamw, steps_per_epoch=1)
    assert_parameters_close(actual[:-1], expected[:-1])
    # Both steps read the same batch, so the lazy update of its rows equals the dense one.
    rows = next(BatchLoader(spec).iter_shuffled(np.random.default_rng(0))).words.rows
    assert_parameters_close(actual[-1][rows], expected[-1][rows])


def test_long_epoch_scales_weight_decay():
    spec = create_tiny_spec(weight_decay=0.2, weight_decay_batches=2, **DETERMINISTIC_OPTIONS)
    create_torch_adamw = partial(torch.optim.AdamW, weight_decay=0.2 * 2 / BatchLoader(spec).count_batches())
    actual, expected = train_with_both_optimizers(spec, create_torch_adamw, steps_per_epoch=1)
    assert_parameters_close(actual[:-1], expected[:-1])


def compute_lazy_adamw(initial_table, updates, settings):
    """Returns the table after each (lr, rows, gradient) of `updates`. Other rows keep their weights and moments."""
    beta1 = settings.momentum
    table = initial_table.astype(np.float64)
    first_moment = np.zeros_like(table)
    second_moment = np.zeros_like(table)
    for step_number, (lr, rows, gradient) in enumerate(updates, 1):
        clipped = gradient * min(1, settings.clip / np.linalg.norm(gradient))
        first_moment[rows] = beta1 * first_moment[rows] + (1 - beta1) * clipped
        second_moment[rows] = BETA2 * second_moment[rows] + (1 - BETA2) * clipped**2
        corrected_first = first_moment[rows] / (1 - beta1**step_number)
        # nerdist adds epsilon before the bias correction.
        corrected_rms = (np.sqrt(second_moment[rows]) + EPSILON) / (1 - BETA2**step_number) ** 0.5
        table[rows] *= 1 - lr * settings.weight_decay
        table[rows] -= lr * corrected_first / corrected_rms
    return table


@pytest.mark.parametrize("create_kernels", [Kernels, partial(select_kernels, "cpu")], ids=["reference", "cpu"])
def test_word_table_follows_lazy_adamw(create_kernels):
    rng = np.random.default_rng(0)
    settings = load_settings(None, {"optimizer": "adamw", "weight_decay": 0.2, "clip": 5})
    initial_table = rng.normal(size=(6, 8)).astype(np.float32)
    # Row 0 is read in every step, rows 1 to 4 with gaps, and row 5 never. Only some gradients are clipped.
    updates = []
    for index, rows in enumerate([[0, 1, 2], [0, 3], [0], [0, 1, 4], [0, 3, 4], [0, 2]]):
        gradient = rng.normal(scale=3 if index % 2 else 0.3, size=(len(rows), 8)).astype(np.float32)
        updates.append((0.1 / (1 + index), rows, gradient))

    network = torch.nn.Linear(1, 1, bias=False)
    network.word_table = torch.tensor(initial_table)
    optimizer = SparseEmbeddingOptimizer(network, settings, create_kernels())
    for lr, rows, gradient in updates:
        row_indices = torch.tensor(rows)
        gradients = [torch.zeros_like(network.weight), torch.tensor(gradient)]
        optimizer.lr.fill_(lr)
        optimizer.step_with_rows(gradients, row_indices, optimizer.read_rows(row_indices))
    optimizer.apply_pending_updates()

    np.testing.assert_allclose(network.word_table, compute_lazy_adamw(initial_table, updates, settings), atol=1e-5)
    np.testing.assert_array_equal(network.word_table[5], initial_table[5])


@pytest.mark.parametrize("average", [0, 0.5])
def test_inference_weights_are_moving_average(average):
    learner = create_trainer(create_tiny_spec(average=average, size=80, batch_size=4)).learner
    bias = dict(learner.step.network.named_parameters())["emit.bias"].detach()
    expected = bias.clone()
    learner.set_lr(0.01)
    for step_number, batch in enumerate(learner.batch_loader.iter_shuffled(np.random.default_rng(0)), 1):
        learner.train_step(batch)
        expected.lerp_(bias, max(1 - average, 9 / (10 + step_number)))
    torch.testing.assert_close(learner.get_inference_weights()["emit.bias"], expected)
