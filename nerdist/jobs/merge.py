"""The merge job: parts from MLflow become one nested model, which is saved, registered and possibly promoted."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from nerdist.corpus import Document, Source, read, segment_documents
from nerdist.files import PathLike, check_output_is_not_input
from nerdist.jobs.inference.chunks import share_workers
from nerdist.jobs.inference.model_runner import ModelRunner
from nerdist.jobs.leakage import describe_leakage
from nerdist.jobs.loading import open_model
from nerdist.jobs.promotion import decide_promotion
from nerdist.jobs.reporting import Reporter, Result
from nerdist.jobs.storage.checkpoint_store import lock_output_directory
from nerdist.model import NestedModel, Part, check_model_output, format_part_name, save_model
from nerdist.report.pages import render_evaluation_page
from nerdist.scoring import AlignedSentence, Evaluation, evaluate_aligned
from nerdist.tracking.parts import PART_ARTIFACT, load_parts
from nerdist.tracking.registry import CHAMPION_ALIAS, check_model_name, register_model, set_champion_alias
from nerdist.tracking.run_logger import PARENT_RUN_KEY, RunLogger
from nerdist.tracking.store import MlflowStore

# A run id, or the URI of a run or of its part.
_RUN_PATTERN = re.compile(rf"([0-9a-f]{{32}})|runs:/([0-9a-f]{{32}})(?:/{PART_ARTIFACT})?/?")


def merge_models(
    sources: Sequence[PathLike],
    reporter: Reporter,
    *,
    output: Path,
    name: str,
    dev: Source | None,
    device: str,
    read_options: Mapping[str, Any],
) -> Result:
    """Merges the parts of `sources`, each of which is a run id, a model's URI or a model's directory."""
    store = MlflowStore()
    check_output_is_not_input(output, *sources, dev)
    check_model_output(output)
    check_model_name(name)
    parts = []
    for source in sources:
        parts += _load_source_parts(store, source)
    model = NestedModel(parts).with_device(device)
    dev_documents = segment_documents(read(dev, language=model.language, **read_options)) if dev else []
    if dev_documents and model.was_trained_on(dev_documents):
        reporter.warn(describe_leakage("dev", "the merged taggers' training data"))
    store.check_logged_models_api()

    params = {"sources": list(map(str, sources)), "groups": format_part_name(model.groups)}
    with (
        lock_output_directory(output, reporter.log_message) as output_id,
        RunLogger(store, output_id=output_id) as run_logger,
        share_workers(),
    ):
        run_logger.start_run(PARENT_RUN_KEY, name, params)
        save_model(model, output)
        runner = ModelRunner(device, reporter)
        result = publish_model(model, run_logger, runner, output=output, name=name, dev=dev_documents)
        run_logger.finish_job()
    return result


def publish_model(
    model: NestedModel,
    run_logger: RunLogger,
    runner: ModelRunner,
    *,
    output: Path,
    name: str,
    dev: Sequence[Document],
    dev_pairs: list[AlignedSentence] | None = None,
    test: Sequence[Document] = (),
    untrained_labels: Collection[str] = (),
    upload_sentences: bool = False,
) -> Result:
    """Scores, registers and possibly promotes the model that is saved in `output`.

    `untrained_labels` are the labels that the training data lacks. A split that lacks one too is not scored on it.
    `dev_pairs` are the model's predictions on `dev`, if the caller has them.
    """
    if dev_pairs is None:
        dev_pairs = runner.align_predictions(model, dev) if dev else []
    test_pairs = runner.align_predictions(model, test) if test else []
    evaluations = {}
    for split, pairs in (("dev", dev_pairs), ("test", test_pairs)):
        if pairs:
            evaluations[split] = _evaluate_split(pairs, untrained_labels)
    store = run_logger.store
    _log_evaluations(run_logger, evaluations, name, with_sentences=upload_sentences or store.is_local)

    run_id = run_logger.run_ids[PARENT_RUN_KEY]
    version = register_model(store, run_id, model, name)
    decision = decide_promotion(model, dev, dev_pairs, store, name, runner)
    if decision.promoted:
        set_champion_alias(store, name, version)
        promotion = f"Version {version} is now the {CHAMPION_ALIAS}: {decision.reason}."
    else:
        command = shlex.join(["nerdist", "promote", name, version])
        promotion = (
            f"Version {version} is not the {CHAMPION_ALIAS}: {decision.reason}. To promote it anyway, run: {command}"
        )
    run_logger.log_metrics(PARENT_RUN_KEY, {}, tags={"promotion": promotion})
    return Result(
        name=name,
        version=version,
        run_id=run_id,
        output=output,
        promoted=decision.promoted,
        promotion=promotion,
        dev=evaluations.get("dev"),
        test=evaluations.get("test"),
    )


def _load_source_parts(store: MlflowStore, source: PathLike) -> list[Part]:
    if match := _RUN_PATTERN.fullmatch(str(source)):
        return load_parts(store, match[1] or match[2])
    return open_model(source).parts


def _evaluate_split(pairs: list[AlignedSentence], untrained_labels: Collection[str]) -> Evaluation:
    unannotated_labels = set(untrained_labels) - {span.label for pair in pairs for span in pair.gold}
    if not unannotated_labels:
        return evaluate_aligned(pairs)
    filtered_pairs = []
    for pair in pairs:
        predicted = [span for span in pair.predicted if span.label not in unannotated_labels]
        filtered_pairs.append(pair._replace(predicted=predicted))
    return evaluate_aligned(filtered_pairs)


def _log_evaluations(
    run_logger: RunLogger, evaluations: Mapping[str, Evaluation], model_name: str, *, with_sentences: bool
) -> None:
    """Logs the metrics and the HTML report of each split to the parent run."""
    metrics = {}
    for split, evaluation in evaluations.items():
        for metric in ("precision", "recall", "f1"):
            metrics[f"{split}_{metric}"] = getattr(evaluation, metric)
    run_logger.log_metrics(PARENT_RUN_KEY, metrics)
    run_logger.flush()
    store = run_logger.store
    for split, evaluation in evaluations.items():
        page = render_evaluation_page(evaluation, f"{model_name} on {split}", with_sentences=with_sentences)
        with store.translate_errors():
            store.client.log_text(run_logger.run_ids[PARENT_RUN_KEY], "".join(page), f"{split}.html")
