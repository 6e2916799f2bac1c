"""The building blocks of the tagger's network. Each takes the kernels to run on as an argument."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from nerdist.kernels import Kernels, Ragged
from nerdist.model.features.indexed_corpus import Array

_GATE_COUNT = 4
_FORGET_GATE = 1


def segment_mean(rows: Tensor, sizes: Array) -> Tensor:
    """Averages consecutive segments of `rows`: [sum(sizes), width] -> [len(sizes), width]."""
    counts = torch.from_numpy(sizes).to(rows.device)
    segment_ids = torch.arange(len(sizes), device=rows.device).repeat_interleave(counts, output_size=len(rows))
    sums = rows.new_zeros(len(sizes), rows.shape[1]).index_add(0, segment_ids, rows)
    return sums / counts[:, None]


@dataclass(frozen=True, kw_only=True)
class Dropout:
    """The dropout for one batch. The default drops nothing."""

    rate: float = 0
    recurrent_rate: float = 0  # of the word LSTM's recurrent weights
    # For locked dropout, which has one mask for all tokens of a sentence: each token's sentence.
    sentence_ids: Tensor | None = None
    sentence_count: int = 0

    def __call__(self, values: Tensor, kernels: Kernels) -> Tensor:
        """[tokens, width] -> [tokens, width]"""
        if not (self.rate and values.shape[1]):
            return values
        if self.sentence_ids is None:
            return values * kernels.create_dropout_mask(values.shape, self.rate)
        sentence_masks = kernels.create_dropout_mask((self.sentence_count, values.shape[1]), self.rate)
        return values * sentence_masks.index_select(0, self.sentence_ids)


NO_DROPOUT = Dropout()


class Linear(nn.Module):
    """An affine map whose weight is [in_width, out_width]."""

    def __init__(self, *, in_width: int, out_width: int, bias: bool = True) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(in_width, out_width)))
        self.bias = nn.Parameter(torch.zeros(out_width)) if bias else None

    def forward(self, inputs: Tensor, kernels: Kernels) -> Tensor:
        """[rows, in_width] -> [rows, out_width]"""
        if not len(self.weight):  # in_width is 0 if a tagger has no input of one kind, which the kernels do not support
            return nn.functional.linear(inputs, self.weight.T, self.bias)
        return kernels.linear(inputs, self.weight, self.bias)


class Highway(nn.Module):
    """A highway layer: y = T(x) * H(x) + (1 - T(x)) * x."""

    def __init__(self, *, width: int) -> None:
        super().__init__()
        self.linear = Linear(in_width=width, out_width=2 * width)

    def forward(self, inputs: Tensor, kernels: Kernels) -> Tensor:
        """[rows, width] -> [rows, width]"""
        return kernels.highway(inputs, self.linear(inputs, kernels))


class Concatenate(nn.Module):
    """Concatenates two word representations."""

    def forward(self, left: Tensor, right: Tensor, kernels: Kernels) -> Tensor:
        """[words, left_width], [words, right_width] -> [words, left_width + right_width]"""
        return torch.cat([left, right], 1)


class AlignmentGate(nn.Module):
    """Concatenates two word representations, weighted by a scalar gate a = sigmoid(W3 tanh(W1 left + W2 right))."""

    def __init__(self, *, total_width: int, inner_width: int) -> None:
        super().__init__()
        self.inner_projection = Linear(in_width=total_width, out_width=inner_width, bias=False)
        self.gate_projection = Linear(in_width=inner_width, out_width=1, bias=False)

    def forward(self, left: Tensor, right: Tensor, kernels: Kernels) -> Tensor:
        """[words, left_width], [words, right_width] -> [words, total_width]"""
        inner = self.inner_projection(torch.cat([left, right], 1), kernels).tanh()
        gate = self.gate_projection(inner, kernels).sigmoid()
        return torch.cat([gate * left, (1 - gate) * right], 1)


type Combiner = Concatenate | AlignmentGate


class BiLstm(nn.Module):
    """A stack of bidirectional LSTM layers, in which each direction may be followed by a highway layer.

    The first layer's input projection is a separate method, because it needs to run only once for each unique input.
    """

    def __init__(self, *, in_width: int, hidden_width: int, layer_count: int, highways: bool) -> None:
        super().__init__()
        self.projected_width = 2 * _GATE_COUNT * hidden_width
        self.out_width = 2 * hidden_width
        in_widths = [in_width] + [self.out_width] * (layer_count - 1)
        bound = hidden_width**-0.5
        self.projections = nn.ModuleList(Linear(in_width=width, out_width=self.projected_width) for width in in_widths)
        self.recurrent = nn.ParameterList(
            torch.empty(2, hidden_width, _GATE_COUNT * hidden_width).uniform_(-bound, bound) for _ in in_widths
        )
        highway_count = 2 * layer_count if highways else 0
        self.highways = nn.ModuleList(Highway(width=hidden_width) for _ in range(highway_count))
        for name, parameter in self.projections.named_parameters():
            if name.endswith("bias"):
                parameter.data.view(2, _GATE_COUNT, hidden_width)[:, _FORGET_GATE] = 1  # so that it starts open
            else:
                parameter.data.uniform_(-bound, bound)

    def project_inputs(self, inputs: Tensor, kernels: Kernels) -> Tensor:
        """[rows, in_width] -> [rows, projected_width]"""
        return self.projections[0](inputs, kernels)

    def forward(
        self,
        projected: Tensor,
        ragged: Ragged,
        kernels: Kernels,
        *,
        input_indices: Tensor | None = None,
        output_indices: Tensor | None = None,
        weight_dropout: float = 0,
    ) -> list[Tensor]:
        """Returns the forward and the backward states, each [positions, hidden_width].

        With `input_indices`, position i reads `projected[input_indices[i]]`. With `output_indices`, [2, outputs], the
        result has only each direction's states at those positions.
        """
        states: list[Tensor] = []
        for layer, weights in enumerate(self.recurrent):
            if layer > 0:
                projected = self.projections[layer](torch.cat(states, 1), kernels)
            if weight_dropout:
                weights = weights * kernels.create_dropout_mask(weights.shape, weight_dropout)
            is_last_layer = layer == len(self.recurrent) - 1
            stacked_states = kernels.lstm(
                projected,
                weights,
                ragged,
                input_indices=input_indices if layer == 0 else None,
                output_indices=output_indices if is_last_layer else None,
            )
            states = list(stacked_states.unbind())
            if self.highways:
                states = [self.highways[2 * layer + index](state, kernels) for index, state in enumerate(states)]
        return states


class LinearEncoder(nn.Module):
    """The encoder of a tagger without a word BiLSTM: its projected inputs are already the emissions."""

    def __init__(self, *, in_width: int, tag_count: int) -> None:
        super().__init__()
        self.projected_width = tag_count
        self.projection = Linear(in_width=in_width, out_width=tag_count)

    def project_inputs(self, inputs: Tensor, kernels: Kernels) -> Tensor:
        """[rows, in_width] -> [rows, tag_count]"""
        return self.projection(inputs, kernels)

    def forward(
        self,
        projected: Tensor,
        ragged: Ragged,
        kernels: Kernels,
        *,
        input_indices: Tensor | None = None,
        weight_dropout: float = 0,
    ) -> list[Tensor]:
        """Returns one tensor, [positions, tag_count]. The arguments are those of `BiLstm.forward`."""
        return [projected if input_indices is None else projected.index_select(0, input_indices)]


type Encoder = BiLstm | LinearEncoder
