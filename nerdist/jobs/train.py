"""The `train` job, and the entry point that runs the requests of `train` and `tune`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from nerdist.errors import NerdistError
from nerdist.jobs.driver import run_jobs
from nerdist.jobs.job import JobContext, open_job_context
from nerdist.jobs.planning.digest import compute_plan_digest
from nerdist.jobs.planning.plan import Plan, build_plan
from nerdist.jobs.planning.request import Command, Request
from nerdist.jobs.planning.summary import describe_plan, find_leakage
from nerdist.jobs.reporting import JobReporter, Reporter, Result
from nerdist.jobs.storage.checkpoint_store import lock_output_directory
from nerdist.jobs.tagger_job import TaggerJob, TaggerRun
from nerdist.nesting import Groups
from nerdist.tracking.run_logger import PARENT_RUN_KEY
from nerdist.tracking.store import MlflowStore


class TrainJob(TaggerJob[TaggerRun]):
    """Trains one run for each part."""

    def __init__(self, plan: Plan, context: JobContext) -> None:
        super().__init__(plan, context)
        self._runs: dict[Groups, TaggerRun] = {}

    def create_tasks(self, stage_index: int) -> list[TaggerRun]:
        runs = [self.create_run(groups) for groups in self.plan.stages[stage_index]]
        for run in runs:
            self._runs[run.spec.groups] = run
            run.resume()
        return [run for run in runs if not run.stop_reason]

    def get_input_run(self, groups: Groups) -> TaggerRun:
        return self._runs[groups]

    def select_runs(self) -> list[TaggerRun]:
        return list(self._runs.values())


def run_requests(requests: Sequence[Request], command: Command, reporter: Reporter) -> dict[str, Result | NerdistError]:
    """Returns the result or the error of each request, in order, by the name of its configuration."""
    store = MlflowStore()
    # Every command locks its outputs in sorted order, so that two commands cannot deadlock.
    sorted_requests = sorted(requests, key=lambda request: str(request.output))
    if any(request.unlabelled is not None for request in requests):
        from nerdist.jobs.distillation.command import run_distillation  # it builds on this module

        outcomes = run_distillation(sorted_requests, command, store, reporter)
    else:
        job_openers = {
            str(request.configuration): partial(open_tagger_job, request, command, store, reporter)
            for request in sorted_requests
        }
        outcomes = run_jobs(job_openers, command, reporter)
    return {str(request.configuration): outcomes[str(request.configuration)] for request in requests}


@contextmanager
def open_tagger_job(
    request: Request, command: Command, store: MlflowStore, reporter: Reporter
) -> Iterator[TaggerJob[Any]]:
    """Plans `request`, locks its output and opens its MLflow run."""
    plan = build_plan(request, command, reporter)
    with (
        lock_output_directory(request.output, reporter.log_message) as output_id,
        open_planned_job(plan, command, store, JobReporter(reporter, request.configuration), output_id) as job,
    ):
        yield job


@contextmanager
def open_planned_job(
    plan: Plan, command: Command, store: MlflowStore, reporter: Reporter, output_id: str
) -> Iterator[TaggerJob[Any]]:
    """Opens the checkpoints and the MLflow run of `plan`. The caller must hold the lock of `output_id`."""
    store.check_logged_models_api()
    with open_job_context(
        store,
        reporter,
        output_id=output_id,
        job_digest=compute_plan_digest(plan),
        device=plan.settings.device,
        name=plan.request.name,
        params=get_job_params(plan),
        description=describe_plan(plan),
    ) as context:
        for warning in find_leakage(plan):
            reporter.warn(warning)
        context.run_logger.log_metrics(PARENT_RUN_KEY, {"coverage": plan.coverage})
        if command == "tune":
            from nerdist.jobs.tuning.job import TuneJob  # imports Ray Tune and Optuna

            yield TuneJob(plan, context)
        else:
            yield TrainJob(plan, context)


def get_job_params(plan: Plan) -> dict[str, Any]:
    """Returns the parameters of the job's parent MLflow run."""
    params = plan.dump_settings() | plan.splits.fingerprints
    if plan.request.from_model:
        params["from"] = plan.request.from_model
    if plan.pseudo_labels:
        params |= plan.pseudo_labels.params
    return params
