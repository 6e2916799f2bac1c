"""The events that a worker sends to the driver, besides the trainer's `EpochProgress` and `EpochMetrics`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class WorkerStarted:
    completed_epoch_count: int  # in the checkpoint that the worker resumed from
    device: str  # as `describe_device` names it
    hardware: str


@dataclass(frozen=True)
class LogMessage:
    text: str


@dataclass(frozen=True)
class RunFailed:
    message: str
