"""The driver of `train`, `tune` and `pretrain`: it opens jobs, executes their stages on Ray, and finishes them."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any, Literal

from nerdist.errors import NerdistError
from nerdist.jobs.inference.chunks import oversubscribe_workers, share_workers
from nerdist.jobs.job import Executor, Job, JobErrors
from nerdist.jobs.reporting import Reporter
from nerdist.runtime import disable_gc

type ExecutorName = Literal["train", "tune"]


def run_jobs[ResultT](
    job_openers: Mapping[str, Callable[[], AbstractContextManager[Job[Any, ResultT]]]],
    executor_name: ExecutorName,
    reporter: Reporter,
) -> dict[str, ResultT | NerdistError]:
    """Runs jobs concurrently, and returns the result or the error of each by name. A failure stops no other job.

    An opener validates its job's input and locks its output. Openers are called in the order of `job_openers`.
    """
    outcomes: dict[str, ResultT | NerdistError] = {}
    with ExitStack() as stack:
        jobs = {}
        for name, open_job in job_openers.items():
            try:
                with disable_gc(), share_workers():
                    jobs[name] = stack.enter_context(open_job())
            except NerdistError as error:
                outcomes[name] = error
                if len(job_openers) > 1:
                    reporter.log_message(f"{name} cannot start: {error}")

        errors = _execute_stages(list(jobs.values()), executor_name, reporter)

        for name, job in jobs.items():
            if job.context not in errors:
                with errors.capture(job.context), disable_gc(), share_workers():
                    outcomes[name] = job.finish()
            if job.context in errors:
                outcomes[name] = errors[job.context]
    return outcomes


def open_executor(name: ExecutorName, reporter: Reporter, *, use_gpu: bool) -> AbstractContextManager[Executor[Any]]:
    """Connects to Ray, which is imported only here so that invalid input is rejected without that delay."""
    if name == "tune":
        from nerdist.jobs.tuning.executor import open_tune_executor

        return open_tune_executor(reporter, use_gpu=use_gpu)
    from nerdist.jobs.distributed.executor import open_train_executor

    return open_train_executor(reporter, use_gpu=use_gpu)


def _execute_stages(jobs: Sequence[Job[Any, Any]], executor_name: ExecutorName, reporter: Reporter) -> JobErrors:
    """Executes each stage of all jobs together. The first stage that has tasks opens the executor for all stages."""
    errors = JobErrors()
    executor = None
    with ExitStack() as stack:
        for stage_index in range(max((job.stage_count for job in jobs), default=0)):
            with disable_gc():
                tasks = _create_tasks(jobs, stage_index, errors)
                if tasks and executor is None:
                    use_gpu = any(job.context.device != "cpu" for job in jobs if job.context not in errors)
                    executor = stack.enter_context(open_executor(executor_name, reporter, use_gpu=use_gpu))
            if tasks and executor is not None:
                with oversubscribe_workers():  # a trial's hyperparameters may need new embeddings
                    errors.update(executor.execute(tasks))
    return errors


def _create_tasks(jobs: Sequence[Job[Any, Any]], stage_index: int, errors: JobErrors) -> list[Any]:
    tasks: list[Any] = []
    for job in jobs:
        if job.context not in errors and stage_index < job.stage_count:
            with errors.capture(job.context), share_workers():
                tasks += job.create_tasks(stage_index)
    return tasks
