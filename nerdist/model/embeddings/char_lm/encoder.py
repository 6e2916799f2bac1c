"""Runs a forward and a backward character language model as one BiLSTM."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from nerdist.kernels import Kernels
from nerdist.model.batches import CharSequences
from nerdist.model.embeddings.char_lm.weights import CharLmWeights
from nerdist.model.features.characters import BoundaryIds
from nerdist.model.features.vocabulary import Vocabulary


class CharLmEncoder:
    """Both models, prepared for one backend. The narrower one is padded with hidden units that stay at zero."""

    def __init__(self, forward: CharLmWeights, backward: CharLmWeights, kernels: Kernels) -> None:
        self.kernels = kernels.for_inference(precise=True)
        self._weights = [_copy_to_device(model.weights, kernels.device) for model in (forward, backward)]
        self._hidden_widths = [forward.hidden_width, backward.hidden_width]
        self.hidden_width = max(self._hidden_widths)
        self._recurrent_weights = [self._stack_recurrent_weights(layer) for layer in range(forward.layer_count)]

        # The ids are 0 for an unknown character, then the characters of either model, then the two sentence boundaries.
        characters = "".join(dict.fromkeys(f" {forward.characters}{backward.characters}"))
        self.vocabulary = Vocabulary(characters=characters)
        space_id = 1
        self.boundary_ids = BoundaryIds(len(characters) + 1, space_id, len(characters) + 2)
        # In its own direction, each model reads its `bos` before a sentence, and a space after it.
        forward_rows = _find_table_rows(forward, f"{characters}{forward.bos} ")
        backward_rows = _find_table_rows(backward, f"{characters} {backward.bos}")
        tables = [weights["table"][rows] for weights, rows in zip(self._weights, (forward_rows, backward_rows))]
        # The first layer's projection is computed once for each id, so it can use the unquantized reference kernels.
        self._projected_table = self._project_inputs(tables, 0, Kernels())

    def __call__(self, sequences: CharSequences) -> Tensor:
        """Returns [tokens, width]: the forward state after each token, and the backward state before it."""
        last_layer = len(self._recurrent_weights) - 1
        states: list[Tensor] = []
        for layer, recurrent_weights in enumerate(self._recurrent_weights):
            padded_states = self.kernels.lstm(
                self._projected_table if layer == 0 else self._project_inputs(states, layer, self.kernels),
                recurrent_weights,
                sequences.ragged,
                input_indices=sequences.char_ids if layer == 0 else None,
                output_indices=sequences.boundary_indices if layer == last_layer else None,
            )
            states = [state[:, :width] for state, width in zip(padded_states, self._hidden_widths)]
        return torch.cat([self._project_output(state, weights) for state, weights in zip(states, self._weights)], 1)

    def _stack_recurrent_weights(self, layer: int) -> Tensor:
        """Returns [2, hidden_width, 4 * hidden_width]."""
        matrices = [weights[f"recurrent.{layer}"] for weights in self._weights]
        return torch.stack([self._pad_gates(matrix, min_row_count=self.hidden_width) for matrix in matrices])

    def _pad_gates(self, gates: Tensor, min_row_count: int = 0) -> Tensor:
        """[rows, 4 * one model's hidden width] -> [at least min_row_count, 4 * hidden_width], padded with zeros"""
        gates = gates.view(len(gates), 4, -1)
        unit_padding = self.hidden_width - gates.shape[2]
        row_padding = max(min_row_count - len(gates), 0)
        return torch.nn.functional.pad(gates, (0, unit_padding, 0, 0, 0, row_padding)).flatten(1)

    def _project_inputs(self, inputs: Sequence[Tensor], layer: int, kernels: Kernels) -> Tensor:
        """Each direction's [rows, input_width] -> [rows, 2 * 4 * hidden_width]"""
        gates = [
            self._pad_gates(kernels.linear(direction_inputs, weights[f"entry.{layer}"], weights[f"bias.{layer}"]))
            for direction_inputs, weights in zip(inputs, self._weights)
        ]
        return torch.cat(gates, 1)

    def _project_output(self, states: Tensor, weights: dict[str, Tensor]) -> Tensor:
        if "exit" not in weights:
            return states
        return self.kernels.linear(states, weights["exit"], weights["exit_bias"])


def _copy_to_device(weights: dict[str, Tensor], device: torch.device) -> dict[str, Tensor]:
    return {name: weight.to(device) for name, weight in weights.items()}


def _find_table_rows(model: CharLmWeights, characters: str) -> Tensor:
    """Returns the row of the unknown character in the model's table, followed by the rows of `characters`."""
    rows = Vocabulary(characters=model.characters).get_char_ids(characters)
    return torch.from_numpy(np.append(0, rows))
