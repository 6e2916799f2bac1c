"""SGD with momentum and AdamW, with gradient clipping and an exponential moving average (EMA) of the weights.

All state is in tensors, and no step synchronizes with the device, so a CUDA graph can replay a step.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from nerdist.config import TrainerConfig
from nerdist.kernels import Kernels, OptimizerStepArgs
from nerdist.model.tagger.network import BiLstmCrf

_ADAM_BETA2 = 0.999
# The indices along the first dimension of a state tensor.
_WEIGHTS, _MOMENTUM, _SECOND_MOMENT, _EMA = range(4)
_ROW_CHUNK_SIZE = 1024


def _create_state(weights: Tensor) -> Tensor:
    """Returns the initial optimizer state, [4, *weights.shape]."""
    state = weights.new_zeros(4, *weights.shape)
    state[_WEIGHTS] = weights
    state[_EMA] = weights
    return state


class _ParameterGroup:
    """Parameters that share a learning rate. They become views of one flat state tensor."""

    def __init__(self, parameters: Mapping[str, nn.Parameter], *, lr_multiplier: float, is_exported: bool) -> None:
        self.parameters = parameters
        self.lr_multiplier = lr_multiplier
        self.is_exported = is_exported
        self.state = _create_state(nn.utils.parameters_to_vector(parameters.values()).detach())
        nn.utils.vector_to_parameters(self.state[_WEIGHTS], parameters.values())

    def get_named_views(self, state_index: int) -> dict[str, Tensor]:
        """Splits `state[state_index]` into a view for each parameter, with that parameter's shape."""
        slices = self.state[state_index].split([parameter.numel() for parameter in self.parameters.values()])
        return {name: values.view_as(parameter) for (name, parameter), values in zip(self.parameters.items(), slices)}

    def scale_step_args(self, args: OptimizerStepArgs) -> OptimizerStepArgs:
        """Applies `lr_multiplier` to the learning rate and to the weight decay."""
        if self.lr_multiplier == 1:
            return args
        decay_factor = 1 - (1 - args.decay_factor) * self.lr_multiplier
        return args._replace(lr=args.lr * self.lr_multiplier, decay_factor=decay_factor)


class Optimizer:
    """Updates a network's parameters, whose storage it replaces with views of its state."""

    def __init__(self, network: nn.Module, config: TrainerConfig, kernels: Kernels) -> None:
        self.network = network
        self.config = config
        self.kernels = kernels
        self.parameters: list[nn.Parameter] = []
        self.lr = torch.zeros((), device=kernels.device)
        self.step_count = self.lr.new_zeros((), dtype=torch.int64)
        self._groups: dict[str, _ParameterGroup] = {}
        self.add_parameter_group("dense", dict(network.named_parameters()))

    def add_parameter_group(
        self, name: str, parameters: Mapping[str, nn.Parameter], *, lr_multiplier: float = 1, is_exported: bool = True
    ) -> None:
        """Adds parameters under the checkpoint key `name`. They are inference weights only if `is_exported`."""
        self._groups[name] = _ParameterGroup(parameters, lr_multiplier=lr_multiplier, is_exported=is_exported)
        self.parameters += parameters.values()

    def state_dict(self) -> dict[str, Tensor]:
        return {name: group.state for name, group in self._groups.items()} | {"steps": self.step_count}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        for name, tensor in self.state_dict().items():
            tensor.copy_(state[name])

    def step(self, gradients: Sequence[Tensor]) -> OptimizerStepArgs:
        """Updates `parameters` with the leading `gradients`. Any further gradients count only towards clipping."""
        self.step_count += 1
        args = self._compute_step_args(gradients)
        start = 0
        for group in self._groups.values():
            end = start + len(group.parameters)
            self.kernels.optimizer_step(group.state, gradients[start:end], group.scale_step_args(args))
            start = end
        return args

    def get_inference_weights(self) -> dict[str, Tensor]:
        """Returns a CPU copy of the weights to predict with: their EMA, unless the `average` setting is 0."""
        weights = dict(self.network.state_dict())
        for group in self._groups.values():
            if group.is_exported:
                weights |= group.get_named_views(_EMA if self.config.average else _WEIGHTS)
        return {name: weight.to("cpu", copy=True) for name, weight in weights.items()}

    def _compute_step_args(self, gradients: Sequence[Tensor]) -> OptimizerStepArgs:
        config = self.config
        is_adam = config.optimizer == "adamw"
        gradient_norm = self.kernels.compute_gradient_norm(gradients)
        lr = self.lr
        if is_adam:
            # The momentum buffer is a sum, not a mean, so the learning rate also carries the factor 1 - momentum.
            bias_correction = (1 - _ADAM_BETA2**self.step_count).sqrt() / (1 - config.momentum**self.step_count)
            lr = lr * bias_correction * (1 - config.momentum)
        ema_weight = None
        if config.average:
            # The weight starts high, as the EMA would otherwise lag far behind the early steps.
            ema_weight = (9 / (10 + self.step_count)).clamp(min=1 - config.average)
        return OptimizerStepArgs(
            lr=lr,
            gradient_scale=(config.clip / (gradient_norm + 1e-6)).clamp(max=1),
            decay_factor=1 - self.lr * config.weight_decay,
            ema_weight=ema_weight,
            momentum=config.momentum,
            beta2=_ADAM_BETA2 if is_adam else None,
        )


class SparseEmbeddingOptimizer(Optimizer):
    """Also updates a network's `word_table`, touching only the rows that a batch reads. The table has no EMA.

    With SGD, the momentum updates of the other rows are deferred, so the result equals that of dense SGD. With AdamW,
    the other rows keep their weights and moments, as in lazy Adam.
    """

    def __init__(self, network: BiLstmCrf, config: TrainerConfig, kernels: Kernels) -> None:
        super().__init__(network, config, kernels)
        self._table_state = _create_state(network.word_table)
        network.word_table = self._table_state[_WEIGHTS]
        row_count = len(network.word_table)
        self._defers_updates = config.optimizer == "sgd"
        self._row_steps = self.step_count.new_zeros(row_count)  # the step at which each row was last written
        # Each row's deferred update, as a multiple of its momentum buffer. It is zero between epochs.
        self._pending_scales = self.lr.new_zeros(row_count)

    def state_dict(self) -> dict[str, Tensor]:
        return super().state_dict() | {"table": self._table_state, "row_steps": self._row_steps}

    def read_rows(self, rows: Tensor) -> Tensor:
        """Returns the state of the distinct `rows`, [4, rows, width], with their deferred updates applied."""
        row_state = self._table_state.index_select(1, rows)
        if self._defers_updates:
            pending_scales = self._pending_scales.index_select(0, rows)
            skipped_step_counts = self.step_count - self._row_steps.index_select(0, rows)
            row_state[_WEIGHTS].addcmul_(row_state[_MOMENTUM], pending_scales[:, None], value=-1)
            row_state[_MOMENTUM].mul_(self.config.momentum ** skipped_step_counts[:, None])
        return row_state

    def step_with_rows(self, gradients: Sequence[Tensor], rows: Tensor, row_state: Tensor) -> None:
        """Updates `parameters` and `rows`. The rows' gradient is the last, and `row_state` is from `read_rows`."""
        args = self.step(gradients)
        self.kernels.optimizer_step(row_state.flatten(1), gradients[-1:], args._replace(ema_weight=None))
        if self._defers_updates:
            self._pending_scales.addcmul_(self.config.momentum ** (self.step_count - self._row_steps), self.lr)
        self._write_rows(rows, row_state)

    def apply_pending_updates(self) -> None:
        """Applies the deferred updates of all rows. Call it before reading the weights or the state."""
        if self._defers_updates:
            all_rows = torch.arange(len(self._row_steps), device=self.lr.device)
            for rows in all_rows.split(_ROW_CHUNK_SIZE):
                self._write_rows(rows, self.read_rows(rows))

    def _write_rows(self, rows: Tensor, row_state: Tensor) -> None:
        self._table_state.index_copy_(1, rows, row_state)
        self._row_steps.index_copy_(0, rows, self.step_count.expand(len(rows)))
        if self._defers_updates:
            self._pending_scales.index_fill_(0, rows, 0)
