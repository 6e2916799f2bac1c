"""Builds the trainer for a training spec."""

from typing import Any

from nerdist.kernels import Kernels, select_kernels
from nerdist.model import Tagger
from nerdist.runtime import configure_malloc
from nerdist.training.checkpoint import Checkpoint
from nerdist.training.data.spec import TrainingSpec
from nerdist.training.learners.char_lm import CharLmLearner, CharLmSpec
from nerdist.training.learners.protocol import Learner
from nerdist.training.learners.tagger import TaggerLearner
from nerdist.training.learners.vowpal_wabbit import VowpalWabbitLearner, VowpalWabbitSpec
from nerdist.training.lr_scheduler import create_lr_scheduler
from nerdist.training.trainer import Trainer, seed_epoch

AnyTrainingSpec = TrainingSpec | VowpalWabbitSpec | CharLmSpec


def create_trainer(
    spec: AnyTrainingSpec, *, resume: Checkpoint | None = None, kernels: Kernels | None = None
) -> Trainer:
    """Returns a trainer with initial weights, or with those of `resume`.

    `kernels` defaults to the backend for the `device` setting. This seeds torch's generator, and configures `malloc`.
    """
    configure_malloc()
    distillation_epoch_count = spec.distillation_epoch_count if isinstance(spec, TrainingSpec) else 0
    return Trainer(
        learner=_create_learner(spec, kernels),
        lr_scheduler=create_lr_scheduler(spec.settings, distillation_epoch_count),
        config=spec.settings,
        resume=resume,
        distillation_epoch_count=distillation_epoch_count,
    )


def train_tagger(spec: TrainingSpec, *, resume: Checkpoint | None = None, kernels: Kernels | None = None) -> Tagger:
    """Trains until a stopping condition is met, and returns `spec.create_tagger` of the best epoch's weights."""
    trainer = create_trainer(spec, resume=resume, kernels=kernels)
    return spec.create_tagger(trainer.fit())


def _create_learner(spec: AnyTrainingSpec, kernels: Kernels | None) -> Learner[Any]:
    if isinstance(spec, VowpalWabbitSpec):
        return VowpalWabbitLearner(spec)
    # Selecting a backend can draw random numbers, so it precedes the seeding of the initial weights.
    kernels = kernels or select_kernels(spec.settings.device)
    seed_epoch(spec.settings.seed, epoch_number=0)
    if isinstance(spec, CharLmSpec):
        return CharLmLearner(spec, kernels)
    return TaggerLearner(spec, kernels)
