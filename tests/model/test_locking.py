"""Which predictions may run at the same time."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from nerdist.kernels import Kernels
from nerdist.model import NestedModel, load_model

MODEL_DIRECTORY = Path(__file__).parents[1] / "stored/1/model"
TOKENS = [["the", "Bank", "of", "Ombria", "grew"]]


class BarrierKernels(Kernels):
    """Kernels whose decoding waits at `barrier` for another thread."""

    def __init__(self, barrier, *, is_thread_safe):
        super().__init__()
        self._barrier = barrier
        self._is_thread_safe = is_thread_safe

    def is_thread_safe(self):
        return self._is_thread_safe

    def crf_decode(self, *arguments):
        self._barrier.wait()
        return super().crf_decode(*arguments)


def create_part(kernels):
    return replace(load_model(MODEL_DIRECTORY).parts[0], kernels=kernels)


def predict_concurrently(parts):
    """Predicts with one model for each part, each in its own thread."""
    for part in parts:
        assert part.predictor.kernels is part.kernels  # builds the predictor before the threads start
    with ThreadPoolExecutor(len(parts)) as pool:
        return list(pool.map(lambda part: NestedModel([part]).predict(TOKENS), parts))


def test_separate_models_run_concurrently():
    kernels = BarrierKernels(threading.Barrier(2, timeout=30), is_thread_safe=True)
    first, second = predict_concurrently([create_part(kernels), create_part(kernels)])
    assert first == second
    assert first[0].entities


def test_shared_part_runs_serially():
    part = create_part(BarrierKernels(threading.Barrier(2, timeout=0.5), is_thread_safe=True))
    with pytest.raises(threading.BrokenBarrierError):
        predict_concurrently([part, part])


def test_thread_unsafe_kernels_run_serially():
    kernels = BarrierKernels(threading.Barrier(2, timeout=0.5), is_thread_safe=False)
    with pytest.raises(threading.BrokenBarrierError):
        predict_concurrently([create_part(kernels), create_part(kernels)])


def test_model_can_be_pickled():
    model = NestedModel([create_part(Kernels())])
    expected = model.predict(TOKENS)
    assert pickle.loads(pickle.dumps(model)).predict(TOKENS) == expected
