"""The part of the `Learner` protocol that every neural network delegates to its optimizer."""

from collections.abc import Mapping

from torch import Tensor

from nerdist.training.learners.protocol import Weights
from nerdist.training.optimizer import Optimizer


class NeuralLearner[OptimizerT: Optimizer]:
    """The base class of learners whose weights and state are held by an optimizer."""

    def __init__(self, optimizer: OptimizerT) -> None:
        self.optimizer = optimizer
        self.kernels = optimizer.kernels

    @property
    def step_count(self) -> int:
        return int(self.optimizer.step_count)

    def set_lr(self, lr: float) -> None:
        self.optimizer.lr.fill_(lr)

    def get_inference_weights(self) -> Weights:
        return self.optimizer.get_inference_weights()

    def state_dict(self) -> Weights:
        return self.optimizer.state_dict()

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self.optimizer.load_state_dict(state)
