"""The stopping conditions."""

import pytest

from nerdist.config import load_settings
from nerdist.training import EpochMetrics, get_best_epoch, get_stop_reason


@pytest.mark.parametrize(
    ("dev_f1_scores", "dev_losses", "overrides", "expected"),
    [
        ([0.5, 0.6, 0.6, 0.5], [4, 3, 2, 1], {}, "patience"),
        ([0.5, 0.6, 0.6, 0.5], [4, 3, 2, 1], {"patience_steps": 201}, None),
        ([0.5, 0.4, 0.6, 0.5], [1, 2, 3, 4], {}, None),
        ([0.5, 0.4, 0.6, 0.5], [1, 2, 3, 4], {"epochs": 4}, "epochs"),
        ([0.5, 0.4, 0.6, 0.5], [1, 2, 3, 4], {"max_minutes": 3.5}, "max_minutes"),
        ([0, 0, 0, 0], [4, 3, 2, 1], {}, None),
        ([None] * 4, [4, 1, 2, 3], {}, "patience"),
    ],
)
def test_stop_reason_follows_history(dev_f1_scores, dev_losses, overrides, expected):
    history = [
        EpochMetrics(
            number=number,
            steps=100 * number,
            lr=0.1,
            loss=1,
            dev_loss=dev_loss,
            dev_f1=dev_f1,
            tokens_per_second=1,
            seconds=60 * number,
        )
        for number, (dev_f1, dev_loss) in enumerate(zip(dev_f1_scores, dev_losses), 1)
    ]
    assert get_stop_reason(history, load_settings(None, {"patience": 2} | overrides)) == expected


def test_only_the_last_distillation_epoch_is_eligible():
    history = [EpochMetrics(number, 0, 0, 0, 0, f1, 0, 0, number <= 2) for number, f1 in enumerate([0.9, 0.7, 0.8], 1)]
    assert [get_best_epoch(history[:count]).number for count in (1, 2, 3)] == [1, 2, 3]
