"""The Ray Tune executor: all searches of a stage are one Tune experiment, so that they share the cluster."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Any

from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from nerdist.jobs.distributed.cluster import connect_to_ray
from nerdist.jobs.distributed.coordinator import CoordinatorHandle, start_coordinator
from nerdist.jobs.distributed.monitor import RunMonitor
from nerdist.jobs.distributed.worker import MAX_RETRIES, WorkerConfig, run_trial_worker
from nerdist.jobs.job import JobErrors
from nerdist.jobs.reporting import Reporter
from nerdist.jobs.tagger_job import TaggerRun
from nerdist.jobs.tuning.search import HyperparameterSearch
from nerdist.runtime import override_environment

_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",  # each search stores its trial records itself
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints a banner even at verbosity 0
}


class TuneExecutor:
    """Runs hyperparameter searches concurrently."""

    def __init__(self, coordinator: CoordinatorHandle, reporter: Reporter) -> None:
        self._coordinator = coordinator
        self._reporter = reporter

    def execute(self, tasks: Sequence[HyperparameterSearch]) -> JobErrors:
        errors = JobErrors()
        monitor = RunMonitor(self._coordinator, self._reporter, errors)
        try:
            experiment = _Experiment(tasks, monitor, errors)
            if experiment.max_concurrency:
                with TemporaryDirectory(ignore_cleanup_errors=True) as storage_path:
                    _create_tuner(experiment, storage_path).fit()
        finally:
            monitor.cancel_runs()
        return errors


@contextmanager
def open_tune_executor(reporter: Reporter, *, use_gpu: bool) -> Iterator[TuneExecutor]:
    """Connects to Ray. Tune releases its actors and placement groups at the end of each stage."""
    with (
        override_environment(_ENVIRONMENT),
        connect_to_ray(reporter.log_message, use_gpu=use_gpu),
        start_coordinator() as coordinator,
    ):
        yield TuneExecutor(coordinator, reporter)


class _Experiment:
    """Maps Tune's trials to the runs of several searches. Tune calls it through adapters, in the driver's thread."""

    def __init__(self, searches: Sequence[HyperparameterSearch], monitor: RunMonitor, errors: JobErrors) -> None:
        self._searches = searches
        self._monitor = monitor
        self._errors = errors
        self._start_time = time.monotonic()
        self._trials: dict[str, tuple[HyperparameterSearch, TaggerRun]] = {}
        trial_count = sum(search.settings.trials for search in searches)
        self._allocations = monitor.allocate_job_resources(
            (search.context for search in searches), trial_count, max_runs_per_device=1
        )

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles the adapters into snapshots, which are never read."""
        return {}

    @property
    def max_concurrency(self) -> int:
        """0 if the cluster can run none of the jobs."""
        return max((allocation.max_concurrency for allocation in self._allocations.values()), default=0)

    def start_trial(self, trial_id: str) -> WorkerConfig | None:
        """Submits a run of the search that has started the fewest. Returns None if no search has one left."""
        while pending_searches := list(filter(self._has_next_run, self._searches)):
            search = min(pending_searches, key=lambda search: search.started_run_count)
            with self._errors.capture(search.context):
                run = search.get_next_run()
                self._trials[trial_id] = search, run
                return self._monitor.submit_run(run, self._allocations[search.context])
        return None

    def poll_events(self) -> None:
        self._monitor.poll_events()
        for search in self._searches:
            with self._errors.capture(search.context):
                search.report_finished_trials()

    def should_stop_trial(self, trial_id: str, epoch_number: int) -> bool:
        self.poll_events()
        search, run = self._trials[trial_id]
        if run.stop_reason or run.context in self._errors:
            return True
        if search.should_prune(run, epoch_number):
            self._monitor.end_run(run, "pruned")
        elif run.trial != 1 and self._is_timed_out(search):
            self._monitor.end_run(run, "search_minutes")
        return run.stop_reason is not None

    def complete_trial(self, trial_id: str) -> None:
        """Handles a trial that Tune has finished with. If its run is still active, it has used up its retries."""
        self.poll_events()
        _, run = self._trials.pop(trial_id)
        self._monitor.mark_failed(run, "its worker kept dying")
        self.poll_events()

    def _has_next_run(self, search: HyperparameterSearch) -> bool:
        return search.context not in self._errors and search.has_next_run(self._is_timed_out(search))

    def _is_timed_out(self, search: HyperparameterSearch) -> bool:
        return time.monotonic() - self._start_time >= 60 * (search.settings.search_minutes or math.inf)


class _SearcherAdapter(Searcher):
    def __init__(self, experiment: _Experiment) -> None:
        super().__init__(metric="epoch", mode="max")
        self._experiment = experiment

    def suggest(self, trial_id: str) -> Any:
        config = self._experiment.start_trial(trial_id)
        return Searcher.FINISHED if config is None else config.to_ray_config()

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self._experiment.complete_trial(trial_id)

    def save(self, checkpoint_path: str) -> None:
        """Does nothing, as each search stores its trial records itself."""


class _PruningScheduler(FIFOScheduler):
    def __init__(self, experiment: _Experiment) -> None:
        super().__init__()
        self._experiment = experiment

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        should_stop = "epoch" in result and self._experiment.should_stop_trial(trial.trial_id, result["epoch"])
        return self.STOP if should_stop else self.CONTINUE


class _PollingCallback(tune.Callback):
    def __init__(self, experiment: _Experiment) -> None:
        self._experiment = experiment

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        self._experiment.poll_events()


def _create_tuner(experiment: _Experiment, storage_path: str) -> tune.Tuner:
    return tune.Tuner(
        tune.with_resources(run_trial_worker, _get_trial_resources),
        tune_config=tune.TuneConfig(
            search_alg=_SearcherAdapter(experiment),
            scheduler=_PruningScheduler(experiment),
            num_samples=-1,
            max_concurrent_trials=experiment.max_concurrency,
            reuse_actors=True,
            trial_dirname_creator=_get_trial_id,
        ),
        run_config=tune.RunConfig(
            name="nerdist",
            storage_path=storage_path,
            verbose=0,
            failure_config=tune.FailureConfig(max_failures=MAX_RETRIES),
            callbacks=[_PollingCallback(experiment)],
        ),
    )


def _get_trial_resources(ray_config: dict[str, Any]) -> tune.PlacementGroupFactory:
    return tune.PlacementGroupFactory([WorkerConfig.from_ray_config(ray_config).allocation.resources])


def _get_trial_id(trial: Any) -> str:
    return trial.trial_id
