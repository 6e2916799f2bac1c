"""The CPU back end, in Numba."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import numba
import numpy as np
import torch
from torch import Tensor

from nerdist.kernels.cpu import crf, elementwise
from nerdist.kernels.cpu.activations import HighwayFunction
from nerdist.kernels.cpu.jit import Array, f32, sync_thread_count, to_numpy, use_one_thread
from nerdist.kernels.cpu.lstm import LstmFunction
from nerdist.kernels.cpu.matmul import LinearFunction, PackedMatrix, pack_int8, pack_int16
from nerdist.kernels.cpu.prefix_trie import build_trie
from nerdist.kernels.cpu.tile import HAS_INT8_MATMUL
from nerdist.kernels.ragged import OptimizerStepArgs, Ragged, ViterbiOutput
from nerdist.kernels.reference import Kernels

_MIN_INT8_DIMENSION = 128  # a smaller matrix gains little from int8, and averages out less of the quantization error


class CpuKernels(Kernels):
    """Numba kernels with integer matrix multiplication."""

    name = "CPU kernels"
    _packed_weights: dict[Tensor, Any] | None = None  # None in training, where the weights change at every step
    _use_int8 = False

    def for_inference(self, *, precise: bool = False) -> Self:
        kernels = type(self)()
        kernels._packed_weights = {}
        kernels._use_int8 = HAS_INT8_MATMUL and not precise and os.environ.get("NERDIST_INT8") != "0"
        return kernels

    def get_thread_count(self) -> int:
        return sync_thread_count()

    def is_thread_safe(self) -> bool:
        sync_thread_count()  # initializes the threading layer
        return numba.threading_layer() != "workqueue"

    def map[Item, Result](self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Applies `function` to the items in parallel, on one core each.

        That is faster than all cores on each operator, as the Python code between operators then overlaps too.
        """
        thread_count = sync_thread_count()
        torch_thread_count = torch.get_num_threads()
        if not 1 < thread_count <= len(items) or not self.is_thread_safe():
            return super().map(function, items)
        try:
            with ThreadPoolExecutor(thread_count, initializer=use_one_thread) as pool:
                return list(pool.map(function, items))
        finally:
            torch.set_num_threads(torch_thread_count)  # threads that start later inherit this count

    def _get_packed(self, weight: Tensor, pack: Callable[[Array], Any]) -> Any:
        """Returns `pack(weight)`, which is cached for inference."""
        if self._packed_weights is None:
            return pack(weight.detach().numpy())
        if weight not in self._packed_weights:
            self._packed_weights[weight] = pack(weight.detach().numpy())
        return self._packed_weights[weight]

    def _pack_matrix(self, weight: Array) -> PackedMatrix:
        if self._use_int8 and min(weight.shape) >= _MIN_INT8_DIMENSION:
            return pack_int8(weight)
        return pack_int16(weight)

    def _pack_directions(self, weights: Array) -> tuple[PackedMatrix, ...]:
        return tuple(map(self._pack_matrix, weights))

    def linear(self, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return LinearFunction.apply(inputs, weight, bias, self._get_packed(weight, self._pack_matrix))

    def highway(self, inputs: Tensor, projected: Tensor) -> Tensor:
        sync_thread_count()
        return HighwayFunction.apply(inputs, projected)

    def lstm(
        self,
        inputs: Tensor,
        weights: Tensor,
        ragged: Ragged,
        *,
        input_indices: Tensor | None = None,
        output_indices: Tensor | None = None,
    ) -> Tensor:
        input_rows = np.arange(len(inputs)) if input_indices is None else to_numpy(input_indices)
        thread_count = sync_thread_count()
        trie, token_nodes = build_trie(to_numpy(ragged.starts), to_numpy(ragged.lengths), input_rows, thread_count)
        output_nodes = torch.from_numpy(token_nodes)
        if output_indices is not None:
            output_nodes = output_nodes.gather(1, output_indices)
        packed = self._get_packed(weights, self._pack_directions)
        states = LstmFunction.apply(inputs, weights, packed, trie, output_nodes.flatten(), torch.is_grad_enabled())
        return states.view(2, -1, weights.shape[1])

    def unidirectional_lstm(
        self, table: Tensor, bias: Tensor, weights: Tensor, symbols: Tensor, weight_ih: Tensor
    ) -> Tensor:
        """Runs a BiLSTM with tied weights, whose backward direction reads half of the sequences, reversed."""
        sequence_count, step_count = symbols.shape
        symbol_count = len(table)
        even_symbols = torch.cat([symbols, symbols[: sequence_count % 2]])
        forward_symbols, backward_symbols = even_symbols.chunk(2)

        # An input row holds both directions' projections, so there is one for each distinct pair of symbols.
        pair_ids = forward_symbols * symbol_count + backward_symbols.flip(1)
        unique_pair_ids, input_indices = pair_ids.unique(return_inverse=True)
        pair_symbols = torch.stack([unique_pair_ids // symbol_count, unique_pair_ids % symbol_count], 1).flatten()
        inputs = self.linear(table, weight_ih, bias).index_select(0, pair_symbols).view(len(unique_pair_ids), -1)

        token_indices = torch.arange(forward_symbols.numel()).view(-1, step_count)
        states = self.lstm(
            inputs,
            weights.expand(2, -1, -1),
            Ragged.from_lengths([step_count] * len(forward_symbols)),
            input_indices=input_indices.flatten(),
            output_indices=torch.stack([token_indices, token_indices.flip(1)]).flatten(1),
        )
        return states.view(-1, step_count, len(weights))[:sequence_count]

    def crf_loss(self, emissions: Tensor, transitions: Tensor, tags: Tensor, ragged: Ragged) -> Tensor:
        return crf.CrfLossFunction.apply(emissions, transitions, tags, ragged)

    def crf_decode(self, emissions: Tensor, transitions: Tensor, ragged: Ragged) -> ViterbiOutput:
        return crf.viterbi_decode(emissions, transitions, ragged)

    def crf_posteriors(self, emissions: Tensor, transitions: Tensor, ragged: Ragged) -> tuple[Tensor, Tensor]:
        return crf.compute_posteriors(emissions, transitions, ragged)

    def create_dropout_mask(self, shape: Sequence[int], rate: float) -> Tensor:
        mask = torch.empty(*shape)
        seed = int(torch.randint(2**32, ()))
        elementwise.fill_dropout_mask(mask.view(-1).numpy(), float(rate), seed)
        return mask

    def compute_gradient_norm(self, gradients: Sequence[Tensor]) -> Tensor:
        sync_thread_count()
        squared_norm = sum(elementwise.compute_sum_of_squares(to_numpy(gradient).ravel()) for gradient in gradients)
        return torch.tensor(squared_norm**0.5)

    def optimizer_step(self, state: Tensor, gradients: Sequence[Tensor], step: OptimizerStepArgs) -> None:
        coefficients = np.array([-1 if value is None else float(value) for value in step], f32)
        sync_thread_count()
        offset = 0
        for gradient in gradients:
            elementwise.optimizer_step(state.numpy(), offset, to_numpy(gradient).ravel(), coefficients)
            offset += gradient.numel()
