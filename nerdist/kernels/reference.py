"""The kernel interface, implemented in plain PyTorch. Faster back ends override it and are tested against it.

A CRF's `transitions` are [tags + 1, tags + 1] scores from row to column. The last row is the start of a sentence, and
the last column its end. H is an LSTM's hidden size. In every back end, `d_x` is the gradient of the loss by `x`.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from nerdist.kernels.ragged import OptimizerStepArgs, Ragged, ViterbiOutput

_LOG_ZERO = -1e30


class Kernels:
    """The operators of the network and its optimizer, on one device."""

    name = "PyTorch operators"
    capturable = False  # whether a training step can run inside a CUDA graph

    def __init__(self, device: torch.device | str = "cpu") -> None:
        self.device = torch.device(device)

    def for_inference(self, *, precise: bool = False) -> Self:
        """Returns a back end for constant weights, which it may pack once, and quantize to int8 unless `precise`."""
        return self

    def get_thread_count(self) -> int:
        """Returns how many items `map` processes at once."""
        return 1

    def is_thread_safe(self) -> bool:
        """Whether several threads may call these kernels at once."""
        return True

    def map[Item, Result](self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Applies `function`, which may call these kernels, to independent items. A back end may use threads."""
        return [function(item) for item in items]

    def linear(self, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """A linear layer: inputs [rows, in], weight [in, out], bias [out] -> [rows, out]."""
        return functional.linear(inputs, weight.T, bias)

    def highway(self, inputs: Tensor, projected: Tensor) -> Tensor:
        """A highway layer: inputs [rows, width], transform and gate logits [rows, 2 * width] -> [rows, width]."""
        transform, gate = projected.chunk(2, 1)
        return torch.lerp(inputs, transform.relu(), gate.sigmoid())

    def lstm(
        self,
        inputs: Tensor,
        weights: Tensor,
        ragged: Ragged,
        *,
        input_indices: Tensor | None = None,
        output_indices: Tensor | None = None,
    ) -> Tensor:
        """A BiLSTM: projected inputs [tokens, 2 * 4H], recurrent weights [2, H, 4H] -> states [2, tokens, H].

        With `input_indices`, token i reads `inputs[input_indices[i]]`. With `output_indices`, [2, outputs], the result
        is each direction's states at those tokens, [2, outputs, H]. The gate order is input, forget, output, candidate.
        """
        if input_indices is not None:
            inputs = inputs.index_select(0, input_indices)
        states = self._compute_lstm_states(inputs, weights, ragged)
        if output_indices is None:
            return states
        return states.gather(1, output_indices[..., None].expand(-1, -1, weights.shape[1]))

    def unidirectional_lstm(
        self, table: Tensor, bias: Tensor, weights: Tensor, symbols: Tensor, weight_ih: Tensor
    ) -> Tensor:
        """An LSTM over sequences of equal length: symbols [sequences, steps] -> states [sequences, steps, H].

        A step's input is `table[symbol] @ weight_ih + bias`, and `weights` are the recurrent weights, [H, 4H].
        """
        hidden = len(weights)
        gate_order = get_torch_gate_order(hidden, bias.device)
        zeros = bias.new_zeros(1, len(symbols), hidden)
        parameters = [weight_ih.T[gate_order], weights.T[gate_order], bias[gate_order], torch.zeros_like(bias)]
        with ignore_rnn_weight_warning():
            states, _, _ = torch.lstm(
                table[symbols],
                [zeros, zeros],
                parameters,
                has_biases=True,
                num_layers=1,
                dropout=0.0,
                train=torch.is_grad_enabled(),
                bidirectional=False,
                batch_first=True,
            )
        return states

    def _compute_lstm_states(self, inputs: Tensor, weights: Tensor, ragged: Ragged) -> Tensor:
        """The recurrence of `lstm`, without its indices."""
        hidden = weights.shape[1]
        states = []
        for direction in (0, 1):
            step = partial(_run_lstm_step, weights[direction])
            direction_inputs = inputs.chunk(2, 1)[direction]
            states_and_cells = _scan(step, inputs.new_zeros(2 * hidden), direction_inputs, ragged, direction == 1)
            states.append(states_and_cells[:, :hidden])
        return torch.stack(states)

    def crf_loss(self, emissions: Tensor, transitions: Tensor, tags: Tensor, ragged: Ragged) -> Tensor:
        """Returns the negative log-likelihood of `tags`, summed over the sentences. `emissions` are [tokens, tags]."""
        last_rows, first_rows = ragged.get_final_rows()[:, ragged.lengths > 0]
        tags = tags[: int(ragged.lengths.sum())]
        previous_tags = tags.roll(1).index_fill(0, first_rows, len(transitions) - 1)
        gold_score = (
            emissions[torch.arange(len(tags)), tags].sum()
            + transitions[previous_tags, tags].sum()
            + transitions[tags[last_rows], -1].sum()
        )
        log_alpha = _compute_path_scores(emissions, transitions, ragged, torch.logsumexp)
        log_z = (log_alpha[last_rows] + transitions[:-1, -1]).logsumexp(1)
        return log_z.sum() - gold_score

    def crf_decode(self, emissions: Tensor, transitions: Tensor, ragged: Ragged) -> ViterbiOutput:
        """Finds the best path of each sentence. `emissions` are [tokens, tags]."""
        tags, log_alpha, log_beta = self._run_crf_forward_backward(emissions, transitions, ragged)
        log_marginals = (log_alpha + log_beta - emissions).log_softmax(1)
        log_conditionals = (transitions[tags.roll(1), :-1] + log_beta).log_softmax(1)
        return ViterbiOutput(
            tags=tags,
            log_marginals=log_marginals.gather(1, tags[:, None])[:, 0].float(),
            log_conditionals=log_conditionals.gather(1, tags[:, None])[:, 0].float(),
        )

    def crf_posteriors(self, emissions: Tensor, transitions: Tensor, ragged: Ragged) -> tuple[Tensor, Tensor]:
        """Returns each tag's log marginal and its log beta, both [tokens, tags].

        Beta includes the token's emission, and is scaled by an arbitrary factor for each token.
        """
        _, log_alpha, log_beta = self._run_crf_forward_backward(emissions, transitions, ragged)
        return (log_alpha + log_beta - emissions).log_softmax(1).float(), log_beta.log_softmax(1).float()

    def _run_crf_forward_backward(
        self, emissions: Tensor, transitions: Tensor, ragged: Ragged
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the Viterbi tags, `log_alpha` and `log_beta`. Both sums include the token's emission."""
        # The sums over a long sentence are too large for the precision of float32.
        emissions = emissions.double()
        transitions = transitions.double()

        def backtrack(next_tags: Tensor, scores: Tensor) -> Tensor:
            return (scores + transitions[:-1].T[next_tags]).argmax(1)

        viterbi_scores = _compute_path_scores(emissions, transitions, ragged, torch.amax)
        end_tag = ragged.lengths.new_tensor(len(transitions) - 1)
        tags = _scan(backtrack, end_tag, viterbi_scores, ragged, reverse=True)
        log_alpha = _compute_path_scores(emissions, transitions, ragged, torch.logsumexp)
        log_beta = _compute_path_scores(emissions, transitions.T, ragged, torch.logsumexp, reverse=True)
        return tags, log_alpha, log_beta

    def create_dropout_mask(self, shape: Sequence[int], rate: float) -> Tensor:
        """Returns a mask of 0 with probability `rate`, and otherwise 1 / (1 - rate). Follows torch's seed."""
        return (torch.rand(shape, device=self.device) >= rate) / (1 - rate)

    def compute_gradient_norm(self, gradients: Sequence[Tensor]) -> Tensor:
        """Returns the L2 norm of all `gradients` together."""
        return torch.nn.utils.get_total_norm(gradients)

    def optimizer_step(self, state: Tensor, gradients: Sequence[Tensor], step: OptimizerStepArgs) -> None:
        """Updates `state`, [4, weights]: the weights, their momentum, their second moment and their moving average."""
        weights, momentum_buffer, second_moments, ema = state
        scaled_gradient = torch.cat([gradient.flatten() for gradient in gradients]) * step.gradient_scale
        update = momentum_buffer.mul_(step.momentum).add_(scaled_gradient)
        if step.beta2 is not None:
            second_moments.lerp_(scaled_gradient.square(), 1 - step.beta2)
            update = momentum_buffer / (second_moments.sqrt() + step.epsilon)
        weights.mul_(step.decay_factor).sub_(step.lr * update)
        if step.ema_weight is not None:
            ema.lerp_(weights, step.ema_weight)


def get_torch_gate_order(hidden: int, device: torch.device | None = None) -> Tensor:
    """Returns the permutation between nerdist's gate order and torch's, where the candidate precedes the output gate.

    It is its own inverse.
    """
    return torch.arange(4 * hidden, device=device).view(4, hidden)[[0, 1, 3, 2]].flatten()


@contextmanager
def ignore_rnn_weight_warning() -> Iterator[None]:
    """Suppresses cuDNN's warning about LSTM weights that are not in one flat buffer."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous chunk")
        yield


def _run_lstm_step(weight: Tensor, previous: Tensor, projected: Tensor) -> Tensor:
    """Runs one LSTM step. `previous` and the result are [sequences, 2H]: the state, then the cell."""
    hidden = len(weight)
    input_gate, forget_gate, output_gate, candidate = (projected + previous[:, :hidden] @ weight).chunk(4, 1)
    cell = forget_gate.sigmoid() * previous[:, hidden:] + input_gate.sigmoid() * candidate.tanh()
    return torch.cat([output_gate.sigmoid() * cell.tanh(), cell], 1)


def _scan(
    step: Callable[[Tensor, Tensor], Tensor], initial: Tensor, inputs: Tensor, ragged: Ragged, reverse: bool
) -> Tensor:
    """Runs `step(state, input)` along all sequences at once, and returns each row's state."""
    rows, batch_sizes = ragged.get_time_major_rows(reverse)
    states = [initial.expand(batch_sizes[0], *initial.shape)]
    for step_inputs in inputs[rows].split(batch_sizes):
        states.append(step(states[-1][: len(step_inputs)], step_inputs))
    return initial.new_zeros(len(inputs), *initial.shape).index_copy(0, rows, torch.cat(states[1:]))


def _compute_path_scores(
    emissions: Tensor,
    transitions: Tensor,
    ragged: Ragged,
    reduce: Callable[[Tensor, int], Tensor],
    reverse: bool = False,
) -> Tensor:
    """Returns [tokens, tags]: the scores of the paths that reach each tag at each token, combined by `reduce`."""

    def step(previous_scores: Tensor, step_emissions: Tensor) -> Tensor:
        scores = reduce(previous_scores[:, :, None] + transitions[:, :-1], 1) + step_emissions
        return functional.pad(scores, (0, 1), value=_LOG_ZERO)

    boundary_scores = functional.pad(emissions.new_zeros(1), (len(transitions) - 1, 0), value=_LOG_ZERO)
    return _scan(step, boundary_scores, emissions, ragged, reverse)[:, :-1]
