"""One part's hyperparameter search: Optuna suggests trials, and ASHA prunes them.

The search stores a record of each trial, from which both are rebuilt after a crash. Tune's snapshots lag behind its
trials, and do not hold ASHA's state.
"""

from dataclasses import asdict
from types import SimpleNamespace
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import Trial, TrialState
from ray.tune.schedulers import ASHAScheduler, TrialScheduler

from nerdist.config import SearchRange
from nerdist.jobs.tagger_job import TaggerJob, TaggerRun
from nerdist.model import format_part_name
from nerdist.nesting import Groups
from nerdist.training import EpochMetrics, get_best_epoch

# A trial must be in the better half after 1, 2, 4, 8 ... epochs. A complete run often has fewer than ten.
_GRACE_EPOCH_COUNT = 1
_REDUCTION_FACTOR = 2
_RANDOM_TRIAL_COUNT = 4
# Few trials reach the later rungs, where a difference in dev F1 below this tolerance is noise.
_F1_TOLERANCE = 0.005


class HyperparameterSearch:
    """The trials of one part. The first trial uses the recipe's settings."""

    def __init__(self, job: TaggerJob[Any], groups: Groups) -> None:
        self.context = job.context
        self.name = format_part_name(groups)
        self.settings = job.plan.resolver.get_first_trial_settings(groups)
        self.runs: list[TaggerRun] = []
        self._job = job
        self._groups = groups
        self._unreported_trials: dict[TaggerRun, Trial] = {}
        self._record_file_name = f"{job.plan.parts.index(groups)}.json"
        self._distributions = {
            key: _create_distribution(domain, getattr(self.settings, key))
            for key, domain in job.plan.search_spaces[groups].items()
        }
        trial_records = self.context.checkpoint_store.read_records(self._record_file_name)
        # A resumed search needs a new seed, or its random trials would repeat.
        self._study = _create_study(seed=(self.settings.seed + len(trial_records)) % 2**32)
        self._scheduler = _create_scheduler()

        for record in trial_records:
            self._restore_trial(record)
        if any(run.had_damaged_checkpoint for run in self.runs):
            self._save_records()
        self.interrupted_runs = [run for run in self.runs if not run.stop_reason]  # by an earlier command
        if trial_records:
            ended_count = len(self.runs) - len(self.interrupted_runs)
            self.context.reporter.log_message(
                f"Resuming the search for {self.name}: {ended_count} of its trials had ended."
            )
        self.report_finished_trials()

    @property
    def started_run_count(self) -> int:
        """The number of trials that have ended or are running."""
        return len(self.runs) - len(self.interrupted_runs)

    def has_next_run(self, timed_out: bool) -> bool:
        """Whether a trial is left to start. The first trial runs even if the search has `timed_out`."""
        if timed_out:
            return not self.runs or self.runs[0] in self.interrupted_runs
        return bool(self.interrupted_runs) or len(self.runs) < self.settings.trials

    def get_next_run(self) -> TaggerRun:
        """Returns an interrupted trial, or else creates one."""
        if self.interrupted_runs:
            return self.interrupted_runs.pop(0)
        hyperparameters = None if self.runs else {key: getattr(self.settings, key) for key in self._distributions}
        run = self._create_trial(hyperparameters)
        self._save_records()
        return run

    def should_prune(self, run: TaggerRun, epoch_number: int) -> bool:
        """Reports the trial's best score up to `epoch_number` to ASHA, and returns whether to stop the trial.

        The first trial is never pruned, nor is one that ties with the leader.
        """
        best_epoch = get_best_epoch(run.history[:epoch_number])
        result = {"epoch": epoch_number, "score": best_epoch.selection_score}
        decision = self._scheduler.on_trial_result(None, SimpleNamespace(trial_id=run.key), result)
        if decision != TrialScheduler.STOP or run.trial == 1:
            return False
        histories = [other.history[:epoch_number] for other in self.runs if other.history]
        leading_score = max(get_best_epoch(history).selection_score for history in histories)
        is_tied = best_epoch.dev_f1 and best_epoch.dev_f1 > leading_score - _F1_TOLERANCE
        return not is_tied

    def report_finished_trials(self) -> None:
        """Reports newly ended trials to Optuna, saves the records, and deletes checkpoints that cannot be selected."""
        ended_runs = [run for run in self._unreported_trials if run.stop_reason]
        if not ended_runs:
            return
        for run in ended_runs:
            trial = self._unreported_trials.pop(run)
            for epoch in run.history:
                trial.report(epoch.selection_score, epoch.number)
            if run.failure_message or not run.reached_limit:
                self._study.tell(trial, state=TrialState.PRUNED)  # unlike FAIL, this makes Optuna avoid the region
            else:
                self._study.tell(trial, get_best_epoch(run.history).selection_score)
        self._save_records()
        best_run = self.get_best_run()
        for run in self.runs[1:]:
            if run.stop_reason and run is not best_run:
                run.discard_checkpoint()

    def get_best_run(self) -> TaggerRun:
        """Returns the earliest of the best ended trials that have a checkpoint, or else the first trial."""
        scores = {}
        for run in self.runs:
            if run.stop_reason and run.best_epoch and not run.failure_message:
                scores[run] = run.best_epoch.selection_score
        return max(scores, key=scores.__getitem__, default=self.runs[0])

    def _create_trial(self, hyperparameters: dict[str, Any] | None) -> TaggerRun:
        """Adds a trial with `hyperparameters`, or with Optuna's suggestion if that is None."""
        if hyperparameters is not None:
            self._study.enqueue_trial(hyperparameters)
        trial = self._study.ask(self._distributions)
        if not hyperparameters:
            hyperparameters = {
                key: _round_value(value, self._distributions[key]) for key, value in trial.params.items()
            }
        run = self._job.create_run(self._groups, trial=len(self.runs) + 1, hyperparameters=hyperparameters)
        self.runs.append(run)
        self._unreported_trials[run] = trial
        self._scheduler.on_trial_add(None, SimpleNamespace(trial_id=run.key))
        return run

    def _restore_trial(self, record: dict[str, Any]) -> None:
        run = self._create_trial(record["values"])
        if run.had_damaged_checkpoint:
            return  # it trains again
        if record["end"]:
            run.history = [EpochMetrics(**epoch) for epoch in record["history"]]
        for epoch in run.history:
            self.should_prune(run, epoch.number)  # rebuilds ASHA's rungs
        stop_reason = record["end"] or run.reached_limit
        # The failure of the first trial ended the search, so that trial runs again.
        is_retried = record["failure"] and run.trial == 1
        if stop_reason and not is_retried:
            run.start()
            run.end(stop_reason, record["failure"])

    def _save_records(self) -> None:
        records = [
            {
                "values": run.hyperparameters,
                "end": run.stop_reason,
                "failure": run.failure_message,
                "history": list(map(asdict, run.history)),
            }
            for run in self.runs
        ]
        self.context.checkpoint_store.write_records(self._record_file_name, records)


def _create_study(seed: int) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    # The constant liar scores running trials as bad, but here those are the ones that ASHA did not prune.
    sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIAL_COUNT, seed=seed, constant_liar=False)
    return optuna.create_study(direction="maximize", sampler=sampler)


def _create_scheduler() -> Any:
    return ASHAScheduler(
        time_attr="epoch",
        metric="score",
        mode="max",
        max_t=10**6,
        grace_period=_GRACE_EPOCH_COUNT,
        reduction_factor=_REDUCTION_FACTOR,
        stop_last_trials=False,
    )


def _create_distribution(domain: SearchRange | list[Any], recipe_value: Any) -> BaseDistribution:
    """The type of `recipe_value` decides whether a range holds integers."""
    if not isinstance(domain, SearchRange):
        return CategoricalDistribution(domain)
    if isinstance(recipe_value, int):
        return IntDistribution(int(domain.low), int(domain.high), log=domain.log)
    return FloatDistribution(domain.low, domain.high, log=domain.log)


def _round_value(value: Any, distribution: BaseDistribution) -> Any:
    """Rounds a float to three significant digits within its range, so that the tuned recipe is readable."""
    if not isinstance(distribution, FloatDistribution):
        return value
    return min(max(float(f"{value:.3g}"), distribution.low), distribution.high)
