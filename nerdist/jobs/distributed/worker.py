"""The entry functions of Ray Train and Ray Tune workers.

Ray's controller processes unpickle these functions too, so torch is imported only once they are called.
"""

import os
import pickle
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray
from filelock import FileLock

from nerdist.jobs.distributed.allocation import ResourceAllocation, get_usable_core_count
from nerdist.jobs.distributed.coordinator import CoordinatorHandle, SerializedTask
from nerdist.jobs.events import LogMessage, RunFailed, WorkerStarted
from nerdist.jobs.inference.worker import describe_worker_error
from nerdist.runtime import configure_openmp, disable_gc

if TYPE_CHECKING:
    from nerdist.kernels import Kernels
    from nerdist.training import AnyTrainingSpec, Trainer
    from nerdist.training.data.mapped_array import MappedArray

MAX_RETRIES = 5  # of a run whose worker or node died
# A checkpoint is skipped until training has taken this many times as long as the last checkpoint did.
_TRAINING_TO_CHECKPOINT_TIME_RATIO = 20


@dataclass(frozen=True, kw_only=True)
class WorkerConfig:
    """The argument of a worker. The task stays in the coordinator, so that a retry gets its latest checkpoint."""

    coordinator: CoordinatorHandle
    task_key: str
    allocation: ResourceAllocation

    @property
    def has_gpu(self) -> bool:
        return self.allocation.gpus > 0

    def to_ray_config(self) -> dict[str, Any]:
        """Wraps the config in the dict that Ray Train and Ray Tune require."""
        return {"worker": self}

    @staticmethod
    def from_ray_config(ray_config: dict[str, Any]) -> WorkerConfig:
        return ray_config["worker"]


class _TaskCancelled(Exception):
    """The driver no longer needs this run."""


def run_train_worker(ray_config: dict[str, Any]) -> None:
    _Worker(WorkerConfig.from_ray_config(ray_config), on_epoch_end=lambda epoch_number: None).run_task()


def run_trial_worker(ray_config: dict[str, Any]) -> dict[str, int]:
    """Reports each epoch's number to Tune, whose scheduler may then stop the trial. Scores go through the driver."""
    from ray import tune

    def report_epoch(epoch_number: int) -> None:
        tune.report({"epoch": epoch_number})

    _Worker(WorkerConfig.from_ray_config(ray_config), on_epoch_end=report_epoch).run_task()
    return {"ended": 1}  # Tune prints a line about a trial that has no result


def select_worker_kernels(spec: AnyTrainingSpec, *, gpu_assigned: bool) -> Kernels:
    """Returns the kernels that `spec` trains on. A worker uses a GPU only if Ray assigned it one."""
    from nerdist.kernels import select_kernels
    from nerdist.training import VowpalWabbitSpec

    if not gpu_assigned or isinstance(spec, VowpalWabbitSpec):  # Vowpal Wabbit has no GPU back end
        return select_kernels("cpu")
    return select_kernels(spec.settings.device, gpu_assigned=True)


class _Worker:
    """Trains one task, and reports its events to the coordinator."""

    def __init__(self, config: WorkerConfig, on_epoch_end: Callable[[int], None]) -> None:
        """`on_epoch_end` receives the number of each epoch but the last."""
        self._config = config
        self._on_epoch_end = on_epoch_end

    def run_task(self) -> None:
        """An error would recur on a retry, so it is reported and not raised. Ray then retries only dead workers."""
        # The coordinator is dead if the job ended before this worker was scheduled.
        with suppress(_TaskCancelled, ray.exceptions.ActorDiedError):
            try:
                self._train()
            except _TaskCancelled, ray.exceptions.RayError:
                raise
            except Exception as error:
                self._report_event(RunFailed(describe_worker_error(error)))

    def _train(self) -> None:
        configure_openmp()
        with disable_gc():
            import nerdist.training  # noqa: F401  the slow import, which loads torch
            from nerdist.kernels import forward_fallbacks

        with forward_fallbacks(self._report_message):
            self._train_epochs(self._create_trainer())

    def _create_trainer(self) -> Trainer:
        import torch

        from nerdist.kernels import describe_device, warm_up_kernels
        from nerdist.training import Checkpoint, create_trainer

        task = ray.get(self._config.coordinator.get_task.remote(self._config.task_key))
        if task is None:
            raise _TaskCancelled
        spec = self._load_spec(task)
        checkpoint = Checkpoint.from_bytes(task.checkpoint) if task.checkpoint else None
        del task  # frees the checkpoint's bytes before the model is built
        thread_count = checkpoint.thread_count if checkpoint else self._config.allocation.thread_count
        thread_count = min(thread_count, get_usable_core_count())
        torch.set_num_threads(thread_count)

        kernels = select_worker_kernels(spec, gpu_assigned=self._config.has_gpu)
        if kernels.device.type == "cuda":
            torch.set_float32_matmul_precision("high")
            processor = torch.cuda.get_device_name()
        else:
            processor = "1 thread" if thread_count == 1 else f"{thread_count} threads"
        # With this lock, the first worker of a node compiles the kernels and the others load them from the cache.
        with FileLock(_get_node_directory() / "nerdist-compile.lock"):
            warm_up_kernels(kernels)
        trainer = create_trainer(spec, resume=checkpoint, kernels=kernels)
        hardware = f"{trainer.kernels.name}, {processor}"
        self._report_event(WorkerStarted(len(trainer.history), describe_device(kernels), hardware))
        return trainer

    def _train_epochs(self, trainer: Trainer) -> None:
        next_checkpoint_time = 0.0
        while not trainer.is_finished:
            epoch = trainer.run_epoch(self._report_event)
            start_time = time.monotonic()
            if trainer.is_finished or start_time >= next_checkpoint_time:
                self._report_event(epoch, trainer.create_checkpoint().to_bytes())
                checkpoint_seconds = time.monotonic() - start_time
                next_checkpoint_time = start_time + _TRAINING_TO_CHECKPOINT_TIME_RATIO * checkpoint_seconds
            else:
                self._report_event(epoch)
            if not trainer.is_finished:
                self._on_epoch_end(epoch.number)

    def _load_spec(self, task: SerializedTask) -> AnyTrainingSpec:
        spec_type, spec_fields = pickle.loads(task.spec)
        spec = spec_type(**spec_fields, encoded=ray.get(task.corpus_reference))
        for array in spec.encoded.files:
            if not os.access(array.path, os.R_OK):
                self._download_array(array)
        return spec

    def _download_array(self, array: MappedArray) -> None:
        """Copies the array's file from the driver's node to this one, and points `array` at the copy."""
        from nerdist.jobs.storage.embedding_cache import populate_cache_file

        driver_path = array.path

        def iter_blocks(offset: int) -> Iterator[bytes]:
            while block := ray.get(self._config.coordinator.read_block.remote(driver_path, offset)):
                offset += len(block)
                yield block

        array.path = _get_node_directory() / "nerdist-files" / driver_path.name
        populate_cache_file(array, iter_blocks)

    def _report_message(self, text: str) -> None:
        self._report_event(LogMessage(text))

    def _report_event(self, event: object, checkpoint: bytes | None = None) -> None:
        config = self._config
        is_active = ray.get(config.coordinator.report_event.remote(config.task_key, pickle.dumps(event), checkpoint))
        if not is_active:
            raise _TaskCancelled


def _get_node_directory() -> Path:
    """The Ray session's directory, which the workers of one node share."""
    context = ray.get_runtime_context()
    return Path(context.get_temp_dir(), context.get_session_name())
