"""Times a BiLSTM layer, forward and backward, against cuDNN in each of its forms.

Both sides include the input projection and all weight gradients, as cuDNN cannot leave them out. Padded input gives
cuDNN its persistent kernel, though it computes the backward direction of a shorter sentence wrongly.
"""

import random
from collections.abc import Callable
from statistics import median

import torch
from torch import nn
from torch.nn.utils.rnn import pack_sequence, pad_sequence

from benchmarks.gpu_check.common import DEVICE, CheckConfig, Row
from benchmarks.harness import measure_seconds
from nerdist.kernels import Ragged, select_kernels

_WIDTH = 256
_BATCH_SIZE = 32


def time_in_graph(step: Callable[[], object], repeat_count: int) -> float:
    """Microseconds for one call. On a GPU, it is replayed from a CUDA graph."""
    replay = step
    if DEVICE.type == "cuda":
        graph = torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            step()
        with torch.cuda.graph(graph, stream=stream):
            step()
        replay = graph.replay
    durations = [measure_seconds(lambda: [replay() for _ in range(repeat_count)]) for _ in range(3)]
    return 1e6 * median(durations) / repeat_count


def create_nerdist_step(lengths: list[int]) -> Callable[[], object]:
    kernels = select_kernels()
    shapes = [(sum(lengths), _WIDTH), (_WIDTH, 8 * _WIDTH), (8 * _WIDTH,), (2, _WIDTH, 4 * _WIDTH)]
    leaves = [(torch.randn(shape, device=DEVICE) / 16).requires_grad_() for shape in shapes]
    ragged = Ragged.from_lengths(lengths).to(DEVICE)
    grad_states = torch.randn(sum(lengths), 2, _WIDTH, device=DEVICE).transpose(0, 1)

    def step() -> object:
        states = kernels.lstm(kernels.linear(*leaves[:3]), leaves[3], ragged)
        return torch.autograd.grad(states, leaves, grad_states)

    return step


def _create_cudnn_step(lengths: list[int], dtype: torch.dtype, *, is_packed: bool) -> Callable[[], object]:
    lstm = nn.LSTM(_WIDTH, _WIDTH, bidirectional=True).to(DEVICE, dtype)
    lstm.flatten_parameters()
    sequences = [torch.randn(length, _WIDTH, device=DEVICE, dtype=dtype) for length in sorted(lengths, reverse=True)]
    packed = pack_sequence(sequences)
    values = (packed.data if is_packed else pad_sequence(sequences)).requires_grad_()
    grad_states = torch.randn(*values.shape[:-1], 2 * _WIDTH, device=DEVICE, dtype=dtype)

    def step() -> object:
        states = lstm(packed)[0][0] if is_packed else lstm(values)[0]
        return torch.autograd.grad(states, [values, *lstm.parameters()], grad_states)

    return step


def check_recurrence(config: CheckConfig) -> list[Row]:
    torch.set_float32_matmul_precision("high")
    all_lengths = [len(sentence.tokens) for sentence in config.read_sentences("conll2003/eng.train")]
    lengths = random.Random(0).sample(all_lengths, 2 if config.is_reduced else _BATCH_SIZE)
    repeat_count = 1 if config.is_reduced else 50
    cudnn_times = {}
    for dtype in (torch.float32, torch.float16, torch.bfloat16)[: 1 if config.is_reduced else None]:
        for layout in ("packed", "padded"):
            step = _create_cudnn_step(lengths, dtype, is_packed=layout == "packed")
            cudnn_times[f"{layout} {str(dtype).removeprefix('torch.')}"] = time_in_graph(step, repeat_count)
    nerdist_time = time_in_graph(create_nerdist_step(lengths), repeat_count)
    ratio = min(cudnn_times.values()) / nerdist_time
    name = f"BiLSTM of width {_WIDTH}, {len(lengths)} sentences, {max(lengths)} steps"
    return [
        Row(name, f"{nerdist_time:.0f} µs, {ratio:.2f}× the fastest cuDNN form", "1×", ratio >= 1),
        *(Row(f"  cuDNN, {form}", f"{duration:.0f} µs") for form, duration in cudnn_times.items()),
    ]
