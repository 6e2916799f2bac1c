"""The learning rate schedules that the settings select."""

import pytest

from nerdist.config import load_pretraining_config, load_settings
from nerdist.training import EpochMetrics
from nerdist.training.lr_scheduler import create_lr_scheduler


def test_triangle_rises_then_reaches_zero():
    scheduler = create_lr_scheduler(load_settings(None, {"schedule": "triangle", "epochs": 5, "lr": 1}))
    positions = [(1, 0), (1, 0.5), (3, 0.75), (5, 1)]
    actual = [scheduler.get_lr(epoch_number, fraction, []) for epoch_number, fraction in positions]
    assert actual == pytest.approx([0, 1, 0.5, 0])


def test_each_plateau_quarters_lr():
    scheduler = create_lr_scheduler(load_pretraining_config({"plateau": 2, "lr": 1}))
    history = [
        EpochMetrics(
            number=number, steps=number, lr=1, loss=1, dev_loss=loss, dev_f1=None, tokens_per_second=1, seconds=1
        )
        for number, loss in enumerate([3, 4, 2, 4, 4, 4, 4], 1)
    ]
    actual = [scheduler.get_lr(epoch_number, 0, history) for epoch_number in range(1, 9)]
    assert actual == [1, 1, 1, 1, 1, 1 / 4, 1 / 4, 1 / 16]
