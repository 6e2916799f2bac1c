"""The device that a model predicts on."""

from nerdist.kernels import Kernels, describe_device, select_kernels
from nerdist.model.nested import NestedModel
from nerdist.model.tagger.part import Tagger


def describe_model_device(model: NestedModel) -> str:
    """Returns the name of the device that `model` predicts on."""
    for part in model.parts:
        if isinstance(part, Tagger):
            return describe_device(part.kernels or select_kernels(part.device))
    return describe_device(Kernels())  # Vowpal Wabbit runs on the CPU
