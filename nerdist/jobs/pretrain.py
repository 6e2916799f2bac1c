"""The `pretrain` job: a forward and a backward character language model, trained concurrently."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from nerdist.errors import NerdistError
from nerdist.files import check_output_is_not_input, translate_io_errors, write_atomically
from nerdist.hashing import compute_digest
from nerdist.jobs.callbacks import compute_epoch_metrics
from nerdist.jobs.driver import run_jobs
from nerdist.jobs.job import JobContext, open_job_context
from nerdist.jobs.planning.request import PretrainingRequest
from nerdist.jobs.pretraining_text import prepare_pretraining_corpus
from nerdist.jobs.reporting import JobReporter, PretrainingResult, Reporter
from nerdist.jobs.runs import Run
from nerdist.jobs.storage.checkpoint_store import get_storage_directory, lock_output_directory
from nerdist.model.embeddings.char_lm.embedder import CHAR_LM_FILE, CharLmEmbedder
from nerdist.model.output_directory import check_language_model_output
from nerdist.model.serialization import apply_umask
from nerdist.tracking.run_logger import PARENT_RUN_KEY
from nerdist.tracking.store import MlflowStore, TrackingError
from nerdist.training import CharLmSpec, EpochMetrics


class PretrainJob:
    """Trains one run for each direction, in a single stage."""

    stage_count = 1

    def __init__(
        self, context: JobContext, specs: Sequence[CharLmSpec], params: Mapping[str, Any], output: Path
    ) -> None:
        self.context = context
        self._output = output
        self._runs = [Run(context, spec, key=spec.name, name=spec.name, params=params) for spec in specs]

    def create_tasks(self, stage_index: int) -> list[Run[CharLmSpec]]:
        for run in self._runs:
            run.resume()
        return [run for run in self._runs if not run.stop_reason]

    def finish(self) -> PretrainingResult:
        directions = [run.spec.create_weights(run.load_best_weights()) for run in self._runs]
        content = save_language_model(CharLmEmbedder.from_directions(*directions), self._output)
        perplexities = {run.name: math.exp(run.best_epoch.dev_loss) for run in self._runs if run.best_epoch}
        metrics = {f"{direction}_dev_perplexity": perplexity for direction, perplexity in perplexities.items()}
        run_logger = self.context.run_logger
        try:
            run_logger.log_metrics(PARENT_RUN_KEY, metrics)
            run_logger.log_artifact(CHAR_LM_FILE, content)
            run_logger.finish_job()
        except TrackingError as error:
            raise NerdistError(
                f"{error}\nTraining is finished, and the models are saved in {self._output}. To log them, run the same "
                "command again once MLflow works: it will not train again."
            ) from None
        self.context.checkpoint_store.clear()
        return PretrainingResult(
            output=self._output,
            run_id=run_logger.run_ids[PARENT_RUN_KEY],
            perplexities=perplexities,
            directions=[run.get_result(run.name) for run in self._runs],
        )


def run_pretraining(request: PretrainingRequest, reporter: Reporter) -> PretrainingResult:
    outcomes = run_jobs({request.name: partial(_open_pretrain_job, request, reporter)}, "train", reporter)
    outcome = outcomes[request.name]
    if isinstance(outcome, NerdistError):
        raise outcome
    return outcome


def save_language_model(model: CharLmEmbedder, output: Path) -> bytes:
    """Writes `model` to a directory or URL, and returns the content of its file."""
    with translate_io_errors(output, "write"), write_atomically(output) as staging_directory:
        path = model.write_file(staging_directory / CHAR_LM_FILE)
        apply_umask(staging_directory)
        return path.read_bytes()


@contextmanager
def _open_pretrain_job(request: PretrainingRequest, reporter: Reporter) -> Iterator[PretrainJob]:
    """Locks the output, prepares the text and opens the job's MLflow run."""
    settings = request.settings
    check_output_is_not_input(request.output, *request.texts, request.dev, request.select_like)
    check_language_model_output(request.output)
    with (
        lock_output_directory(request.output, reporter.log_message) as output_id,
        prepare_pretraining_corpus(request, get_storage_directory() / "texts" / output_id) as corpus,
    ):
        params = settings.model_dump()
        params["characters"] = corpus.train_character_count
        params["train_fingerprint"] = corpus.files[0].path.name
        epoch_character_count = settings.epoch_steps * settings.batch_size * settings.sequence
        description = (
            f"{corpus.train_character_count:,} characters for training, {len(corpus.dev):,} for dev. "
            f"An epoch reads {epoch_character_count:,}."
        )
        with open_job_context(
            MlflowStore(),
            JobReporter(reporter),
            output_id=output_id,
            job_digest=compute_digest([repr((params, corpus.dev)).encode(errors="replace")], length=16),
            device=settings.device,
            name=request.name,
            params=params,
            description=[description],
            compute_metrics=_compute_perplexity_metrics,
        ) as context:
            specs = [CharLmSpec(settings=settings, forward=forward, encoded=corpus) for forward in (True, False)]
            yield PretrainJob(context, specs, params, request.output)


def _compute_perplexity_metrics(history: list[EpochMetrics]) -> dict[str, float | None]:
    epoch = history[-1]
    perplexities = {"dev_perplexity": math.exp(epoch.dev_loss), "perplexity": math.exp(epoch.loss)}
    return perplexities | compute_epoch_metrics(history)
