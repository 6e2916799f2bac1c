"""The back end for a GPU on which Triton does not run. It uses torch's LSTM, which calls cuDNN."""

import torch
from torch import Tensor

from nerdist.kernels.ragged import Ragged
from nerdist.kernels.reference import Kernels, get_torch_gate_order, ignore_rnn_weight_warning


class CudnnKernels(Kernels):
    """The reference kernels, with `torch.lstm` for the recurrence."""

    name = "PyTorch's LSTM"

    def _compute_lstm_states(self, inputs: Tensor, weights: Tensor, ragged: Ragged) -> Tensor:
        hidden = weights.shape[1]
        rows, batch_sizes = ragged.get_time_major_rows()
        gate_order = get_torch_gate_order(hidden, inputs.device)
        # The inputs are projected already, so torch's input weights only select a direction's gates.
        selectors = torch.eye(8 * hidden, device=inputs.device).view(2, 4 * hidden, -1)[:, gate_order]
        parameters = []
        for direction in (0, 1):
            parameters += [selectors[direction], weights[direction].T[gate_order]]
        zeros = inputs.new_zeros(2, batch_sizes[0], hidden)
        with ignore_rnn_weight_warning():
            packed_states, _, _ = torch.lstm(
                inputs[rows],
                torch.tensor(batch_sizes),
                [zeros, zeros],
                parameters,
                has_biases=False,
                num_layers=1,
                dropout=0.0,
                train=torch.is_grad_enabled(),
                bidirectional=True,
            )
        states = packed_states.new_zeros(len(inputs), 2 * hidden).index_copy(0, rows, packed_states)
        return states.view(-1, 2, hidden).transpose(0, 1)
