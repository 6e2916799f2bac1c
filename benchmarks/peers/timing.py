"""Times a PyTorch peer. Its training batches are built before timing starts, which favours it."""

import random
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from benchmarks.harness import Metrics, count_tokens, measure_seconds
from benchmarks.network import BATCH_SIZES
from nerdist.corpus import Sentence

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
WIDTH = 300  # of the embeddings and LSTM states in `aligned`
CHAR_WIDTH = 30
STEP_COUNT = 100 if DEVICE.type == "cuda" else 25
_WARM_UP_STEP_COUNT = 3
_PREDICTION_BATCH_SIZES = (32, 256)


def get_words(sentences: list[Sentence]) -> list[str]:
    """Returns the distinct tokens, in order of first occurrence."""
    return list(dict.fromkeys(token for sentence in sentences for token in sentence.tokens))


def get_labels(sentences: list[Sentence]) -> list[str]:
    return sorted({span.label for sentence in sentences for span in sentence.entities})


def measure_peer_throughput(
    model: torch.nn.Module,
    *,
    train: list[Sentence],
    test: list[Sentence],
    step_count: int,
    collate: Callable[[list[Sentence]], Any],
    compute_loss: Callable[[Any], torch.Tensor],
    predict: Callable[[int], object],
) -> Metrics:
    """Measures tokens per second. `predict` takes a batch size, and tags the `test` sentences."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.015, momentum=0.9)

    def train_on_batches(batches: list[Any]) -> None:
        for batch in batches:
            optimizer.zero_grad()
            compute_loss(batch).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 5)
            optimizer.step()

    rates = {}
    for batch_size in BATCH_SIZES:
        rng = random.Random(0)
        samples = [rng.sample(train, batch_size) for _ in range(_WARM_UP_STEP_COUNT + step_count)]
        batches = [collate(sample) for sample in samples]
        train_on_batches(batches[:_WARM_UP_STEP_COUNT])
        seconds = measure_seconds(partial(train_on_batches, batches[_WARM_UP_STEP_COUNT:]))
        rates[f"train_batch_{batch_size}"] = sum(map(count_tokens, samples[_WARM_UP_STEP_COUNT:])) / seconds

    model.eval()
    with torch.no_grad():
        seconds = min(measure_seconds(partial(predict, batch_size)) for batch_size in _PREDICTION_BATCH_SIZES)
    rates["predict"] = count_tokens(test) / seconds
    return rates
