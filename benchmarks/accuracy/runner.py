"""Trains an experiment unless MLflow has it already, and reads its metrics from there."""

import math
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import nerdist
from benchmarks.accuracy.experiments import PRETRAIN, BenchmarkPaths, Experiment
from benchmarks.harness import describe_hardware, measure_module
from nerdist.cli.progress import PretrainingReporter, TrainingReporter
from nerdist.config import LEGACY_DEFAULTS
from nerdist.config.settings import PATH_KEYS, PLAN_KEYS
from nerdist.corpus.ngrams import CharNgramModel
from nerdist.corpus.plain_text import read_lines
from nerdist.tracking.run_logger import PARENT_TAG
from nerdist.tracking.store import MlflowStore

if TYPE_CHECKING:
    from mlflow.entities import Run

_TRAINING_HARDWARE_TAG = "benchmark.hardware"
_PREDICTION_HARDWARE_TAG = "benchmark.timed_on"


def _normalize_param(value: object) -> str:
    return str(value).removesuffix(".0")


def find_finished_run(store: MlflowStore, experiment: Experiment) -> Run | None:
    """Returns the latest finished run that has the experiment's name and its current settings."""
    expected_params = experiment.settings.model_dump(exclude={*PLAN_KEYS, *PATH_KEYS, "groups"})
    for run in store.find_runs({"mlflow.runName": experiment.name}):
        if run.info.status != "FINISHED" or PARENT_TAG in run.data.tags:
            continue
        params = {**LEGACY_DEFAULTS, **run.data.params}
        if all(_normalize_param(params.get(key)) == _normalize_param(value) for key, value in expected_params.items()):
            return run
    return None


def _train_model(experiment: Experiment, paths: BenchmarkPaths) -> None:
    options: dict[str, Any] = {"output": paths.get_model_directory(experiment.name), "set": experiment.overrides}
    splits = experiment.split_paths
    if experiment.recipe == PRETRAIN:
        with PretrainingReporter() as reporter:
            nerdist.pretrain(splits["train"], dev=splits["dev"], reporter=reporter, **options)
    else:
        with TrainingReporter() as reporter:
            nerdist.train(experiment.recipe, reporter=reporter, **splits, **options)


def _score_trigram_model(experiment: Experiment) -> dict[str, float]:
    train_text = "".join(read_lines([experiment.split_paths["train"]]))
    dev_text = "".join(read_lines([experiment.split_paths["dev"]]))
    losses = CharNgramModel(train_text, 3).compute_losses(dev_text)
    return {"trigram_dev_perplexity": math.exp(losses.mean())}


def _score_poleval(experiment: Experiment, paths: BenchmarkPaths) -> dict[str, float]:
    directory = paths.corpora_directory / "poleval2018"
    model_directory = paths.get_model_directory(experiment.name)
    output_path = paths.work_directory / f"{experiment.name}.json"
    nerdist.predict(model_directory, directory / "poleval_test_ner_2018.json", output_path, to="poleval", workers=0)
    scores = nerdist.evaluate(directory / "POLEVAL-NER_GOLD.json", output_path, metric="poleval")
    return {"poleval_score": scores.f1, "poleval_exact_f1": scores.exact.f1}


def run_experiment(store: MlflowStore, experiment: Experiment, paths: BenchmarkPaths) -> None:
    """Runs the steps of the experiment that the store lacks. An interrupted training resumes."""
    if find_finished_run(store, experiment) is None:
        _train_model(experiment, paths)
    run = find_finished_run(store, experiment)
    metrics = {}
    if experiment.recipe == PRETRAIN and "trigram_dev_perplexity" not in run.data.metrics:
        metrics |= _score_trigram_model(experiment)
    if experiment.on_poleval and "poleval_exact_f1" not in run.data.metrics:
        metrics |= _score_poleval(experiment, paths)
    for name, value in metrics.items():
        store.client.log_metric(run.info.run_id, name, value)
    if _TRAINING_HARDWARE_TAG not in run.data.tags:
        store.client.set_tag(run.info.run_id, _TRAINING_HARDWARE_TAG, describe_hardware())


def time_prediction(store: MlflowStore, experiment: Experiment, paths: BenchmarkPaths) -> None:
    """Logs the prediction speed on dev to the experiment's run, if it has a tagger and a dev file."""
    if experiment.recipe == PRETRAIN or "dev" not in experiment.split_paths:
        return
    model_directory = paths.get_model_directory(experiment.name)
    metrics = measure_module("accuracy.timing", "measure_prediction", model_directory, experiment.split_paths["dev"])
    run_id = find_finished_run(store, experiment).info.run_id
    store.client.log_metric(run_id, "predicted_tokens_per_second", metrics["predict"])
    store.client.set_tag(run_id, _PREDICTION_HARDWARE_TAG, describe_hardware())


def collect_metrics(store: MlflowStore, experiment: Experiment) -> dict[str, Any] | None:
    """Returns the experiment's record for figures.json, or None if it has not finished."""
    run = find_finished_run(store, experiment)
    if run is None or _TRAINING_HARDWARE_TAG not in run.data.tags:
        return None
    child_runs = store.find_runs({PARENT_TAG: run.info.run_id})
    overrides = {
        key: PurePath(value).name if key in PATH_KEYS and isinstance(value, str) else value
        for key, value in experiment.overrides.items()
    }
    return {
        "corpus": experiment.corpus,
        "recipe": experiment.recipe,
        "set": overrides,
        "caps": experiment.caps,
        "seed": int(run.data.params["seed"]),
        "parts": len(child_runs),
        "epochs": max(int(child.data.metrics["epoch"]) for child in child_runs),
        "seconds": round((run.info.end_time - run.info.start_time) / 1000),
        "hardware": run.data.tags[_TRAINING_HARDWARE_TAG],
        "timed_on": run.data.tags.get(_PREDICTION_HARDWARE_TAG),
        "metrics": {name: round(value, 5) for name, value in sorted(run.data.metrics.items())},
    }
