"""What a CUDA graph requires of the training step, and the replay itself, which needs a GPU."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from nerdist.kernels import Kernels
from nerdist.training import create_trainer
from nerdist.training.cuda_graphs import BatchPadder
from tests.support import create_random_vectors, create_tiny_spec

HAS_GPU = torch.cuda.is_available()
requires_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")


class OperatorRecorder(TorchDispatchMode):
    """Records the names of the dispatched operators, and the tags of those that are not indexing operators."""

    def __init__(self):
        super().__init__()
        self.names = set()
        self.tags = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.names.add(operator.__name__.split(".")[0])
        if "index" not in operator.__name__:
            self.tags.update(operator.tags)
        return operator(*args, **(kwargs or {}))


def create_triton_trainer(spec):
    pytest.importorskip("triton")
    from nerdist.kernels.cuda import CudaKernels

    return create_trainer(spec, kernels=CudaKernels("cuda" if HAS_GPU else "cpu"))


def get_first_block(learner):
    return next(learner.batch_loader.iter_blocks(np.random.default_rng(0)))


def get_first_padded_batch(learner):
    padder = BatchPadder.from_spec(learner.spec)
    return padder.unpack(next(padder.pad(get_first_block(learner))))


@pytest.mark.integration
@pytest.mark.parametrize("shared", [False, True])
def test_padded_triton_step_matches_reference(shared):
    vectors = create_random_vectors(["the", "of", "."])
    spec = create_tiny_spec("aligned", size=6, dropout=0, layers=2, vectors=vectors, shared=shared)
    actual = create_triton_trainer(spec).learner
    expected = create_trainer(spec, kernels=Kernels()).learner
    actual.set_lr(0.1)
    expected.set_lr(0.1)
    actual.step(get_first_padded_batch(actual))
    expected.step(next(iter(get_first_block(expected))))
    tolerance = {"atol": 1e-2 if HAS_GPU else 1e-5, "rtol": 1e-2 if HAS_GPU else 1e-4}
    torch.testing.assert_close(actual.loss_sum.cpu(), expected.loss_sum, **tolerance)
    torch.testing.assert_close(actual.get_inference_weights(), expected.get_inference_weights(), **tolerance)


@pytest.mark.integration
@pytest.mark.parametrize("recipe", ["shared", "aligned"])
def test_step_never_synchronizes(recipe):
    learner = create_triton_trainer(create_tiny_spec(recipe, size=6)).learner
    learner.set_lr(0.1)
    batch = get_first_padded_batch(learner)
    with OperatorRecorder() as recorder:
        learner.step(batch)
    assert "index_copy_" in recorder.names
    assert not recorder.names & {"_local_scalar_dense", "lift_fresh"}
    assert not recorder.tags & {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}


def test_padding_preserves_every_batch():
    learner = create_trainer(create_tiny_spec(size=1200, shared=True)).learner
    padder = BatchPadder.from_spec(learner.spec)
    block = get_first_block(learner)
    padded_batches = list(padder.pad(block))
    assert len({batch.capacity for batch in padded_batches}) <= 4
    for batch, padded_batch in zip(block, padded_batches, strict=True):
        assert padded_batch.token_count == len(batch.sentences.tokens)
        for expected, actual in zip(batch.get_tensors(), padder.unpack(padded_batch).get_tensors()):
            assert torch.equal(actual[: len(expected)], expected)
            assert not actual[len(expected) :].any()


@requires_gpu
def test_replay_matches_eager_steps():
    spec = create_tiny_spec("aligned", dropout=0)
    graphed = create_triton_trainer(spec)
    eager = create_triton_trainer(spec)
    eager.learner.graphed_step = None
    assert graphed.run_epoch().loss == pytest.approx(eager.run_epoch().loss, rel=0.02)
    assert graphed.learner.graphed_step.is_capture_enabled
    assert 0 < len(graphed.learner.graphed_step.graphs) < graphed.learner.batch_loader.count_batches()


@requires_gpu
@pytest.mark.parametrize(("dropout", "expected_loss_count"), [(0, 1), (0.5, 5)])
def test_replay_draws_new_dropout_masks(dropout, expected_loss_count):
    learner = create_triton_trainer(create_tiny_spec("aligned", dropout=dropout)).learner
    batch = next(learner.graphed_step.padder.pad(get_first_block(learner)))
    learner.set_lr(0)
    learner.graphed_step(batch)
    losses = set()
    for _ in range(5):
        learner.loss_sum.zero_()
        learner.graphed_step(batch)
        losses.add(learner.loss_sum.item())
    assert len(learner.graphed_step.graphs) == 1
    assert len(losses) == expected_loss_count
