"""Training the teacher of a recipe, unless an earlier command has trained and registered the same one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

from nerdist.errors import NerdistError, redact_credentials
from nerdist.hashing import compute_json_digest
from nerdist.jobs.distillation.comparison import get_f1_entry
from nerdist.jobs.distillation.teachers import Teacher
from nerdist.jobs.planning.digest import compute_plan_digest
from nerdist.jobs.planning.plan import Plan
from nerdist.jobs.reporting import Reporter, Result
from nerdist.jobs.storage.checkpoint_store import lock_output_directory
from nerdist.jobs.tagger_job import TaggerJob
from nerdist.jobs.train import open_planned_job
from nerdist.model import load_model
from nerdist.tracking.run_logger import PARENT_RUN_KEY
from nerdist.tracking.store import MlflowStore

# The tags of a finished teacher's run: a digest of its plan and its saved model, and the URI of its version.
_DIGEST_TAG = "nerdist.teacher_digest"
_URI_TAG = "nerdist.teacher_uri"


def find_trained_teacher(plan: Plan, store: MlflowStore) -> Teacher | None:
    """Returns the model in the plan's output if this plan trained it, and it is registered in `store`."""
    try:
        teacher = _load_teacher(plan)
    except NerdistError:  # missing or damaged
        return None
    with store.translate_errors():
        runs = store.find_runs({_DIGEST_TAG: _compute_teacher_digest(plan, teacher)})
    return replace(teacher, uri=runs[0].data.tags[_URI_TAG]) if runs else None


@contextmanager
def open_teacher_job(
    plan: Plan, store: MlflowStore, reporter: Reporter, on_trained: Callable[[Teacher], None]
) -> Iterator[TaggerJob[Any]]:
    """Opens a `train` job that passes its model to `on_trained`, and that `find_trained_teacher` finds afterwards."""

    @cache
    def load_saved_teacher() -> Teacher:
        return _load_teacher(plan)

    def record_teacher(result: Result) -> Result:
        teacher = replace(load_saved_teacher(), uri=result.uri)
        tags = {_DIGEST_TAG: _compute_teacher_digest(plan, teacher), _URI_TAG: result.uri}
        job.context.run_logger.log_metrics(PARENT_RUN_KEY, {}, tags=tags)
        job.context.run_logger.flush()
        for documents, scores in ((plan.splits.dev, result.dev), (plan.splits.test, result.test)):
            if scores is not None:
                get_f1_entry(teacher, documents, plan).write(scores.f1)
        reporter.log_message(f"Saved {teacher.name}, and registered it as {result.uri}. {result.promotion}")
        on_trained(teacher)
        return result

    with (
        lock_output_directory(plan.request.output, reporter.log_message) as output_id,
        open_planned_job(plan, "train", store, reporter, output_id) as job,
    ):
        job.on_model_saved = lambda _: load_saved_teacher()
        job.complete_result = record_teacher
        yield job


def _load_teacher(plan: Plan) -> Teacher:
    output = plan.request.output
    return Teacher(redact_credentials(str(output)), load_model(output))


def _compute_teacher_digest(plan: Plan, teacher: Teacher) -> str:
    return compute_json_digest([compute_plan_digest(plan), plan.request.name, teacher.digest], length=32)
