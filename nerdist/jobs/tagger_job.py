"""What `train` and `tune` share: creating the runs of a plan's parts, and merging them into a registered model."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from nerdist.errors import NerdistError
from nerdist.jobs.advice import collect_advice
from nerdist.jobs.job import JobContext
from nerdist.jobs.merge import publish_model
from nerdist.jobs.planning.plan import Plan
from nerdist.jobs.reporting import GroupResult, Result
from nerdist.jobs.runs import Run
from nerdist.jobs.threshold import apply_dev_threshold
from nerdist.model import NestedModel, Part, Tagger, format_part_name, save_model
from nerdist.nesting import Group, Groups
from nerdist.nesting.groups import format_short_name
from nerdist.scoring import AlignedSentence
from nerdist.tracking.parts import load_parts, log_parts
from nerdist.tracking.run_logger import PARENT_RUN_KEY
from nerdist.tracking.store import TrackingError
from nerdist.training import TrainingData, TrainingSpec, VowpalWabbitSpec
from nerdist.training.data.training_data import GroupPredictions

type TaggerRun = Run[TrainingSpec | VowpalWabbitSpec]


class TaggerJob[TaskT](ABC):
    """A job that produces a nested model. A part trains in a later stage than the parts whose tags it reads."""

    # These distinguish the runs of jobs that share a context.
    run_key_prefix = ""
    run_name_prefix = ""

    def __init__(self, plan: Plan, context: JobContext) -> None:
        self.plan = plan
        self.context = context
        # Slow work belongs in the first hook, as a job that is killed after registration registers again.
        self.on_model_saved: Callable[[NestedModel], object] = lambda model: None
        self.complete_result: Callable[[Result], Result] = lambda result: result
        self._predictions = defaultdict[TrainingData, dict[Group, GroupPredictions]](dict)
        self._dev_pairs: dict[str, list[AlignedSentence]] = {}  # by the model's digest

    @property
    def stage_count(self) -> int:
        return len(self.plan.stages)

    @abstractmethod
    def create_tasks(self, stage_index: int) -> Sequence[TaskT]:
        """Returns the tasks of a stage that an earlier command has not finished."""

    @abstractmethod
    def get_input_run(self, groups: Groups) -> TaggerRun:
        """Returns the run of a trained part whose predictions later stages read."""

    @abstractmethod
    def select_runs(self) -> list[TaggerRun]:
        """Returns, for each trained part, the run whose tagger goes into the model."""

    def create_run(
        self, groups: Groups, *, trial: int | None = None, hyperparameters: Mapping[str, Any] | None = None
    ) -> TaggerRun:
        spec = self.create_spec(groups, hyperparameters)
        key = f"{self.run_key_prefix}{self.plan.parts.index(groups)}"
        name = self.run_name_prefix + format_short_name(groups)
        params = {**spec.metadata.settings, "group": format_part_name(groups), **self.plan.splits.fingerprints}
        if trial is not None:
            key += f"-{trial}"
            name += f" trial {trial}"
            params["trial"] = trial
        return Run(self.context, spec, key=key, name=name, params=params, trial=trial, hyperparameters=hyperparameters)

    def load_tagger(self, run: TaggerRun) -> Part:
        """Returns the tagger of the run's best epoch, with the resources that it needs for any text."""
        resources = self.plan.resolver.load_resources(run.spec.settings, run.spec.groups)
        tagger = run.spec.create_tagger(run.load_best_weights(), resources)
        return self.plan.retention.apply_delegates(tagger)

    def build_parts(self, runs: Sequence[TaggerRun]) -> dict[Groups, Part]:
        """Returns every part in plan order: the taggers of `runs`, and those kept from the `--from` model."""
        parts, _ = self._build_parts_with_threshold(runs)
        return parts

    def _build_parts_with_threshold(self, runs: Sequence[TaggerRun]) -> tuple[dict[Groups, Part], float | None]:
        plan = self.plan
        taggers = plan.warm_start.taggers | {run.spec.groups: self.load_tagger(run) for run in runs}
        parts = {groups: taggers[groups] for groups in plan.parts}
        trained_parts = [run.spec.groups for run in runs]
        return apply_dev_threshold(parts, trained_parts, self.align_dev)

    def align_dev(self, model: NestedModel) -> list[AlignedSentence]:
        """Returns the predictions of `model` on the plan's `selection_dev`, computed once for each model."""
        digest = model.compute_digest()
        if digest not in self._dev_pairs:
            self._dev_pairs[digest] = self.plan.runner.align_predictions(model, self.plan.selection_dev)
        return self._dev_pairs[digest]

    def finish(self) -> Result:
        """Saves the merged model, then logs, scores and registers it."""
        runs = {run.spec.groups: run for run in self.select_runs()}
        self.context.reporter.log_message("Merging and registering the model.")
        parts, min_score = self._build_parts_with_threshold(list(runs.values()))
        if min_score:
            self.context.reporter.log_message(
                f"The model's threshold is {min_score}, which is clearly better on dev than the default decoding."
            )
        run_keys = {}
        for groups, part in parts.items():
            run_keys[groups] = runs[groups].key if groups in runs else self._log_kept_part(groups, part)

        output = self.plan.request.output
        model = NestedModel(list(parts.values()))
        save_model(model, output)  # first, so that an MLflow failure cannot lose it
        self.on_model_saved(model)
        # With retained labels, `selection_dev` has pseudo-labels, which the reported scores must not use.
        dev_pairs = None if self.plan.retention.missing_members else self.align_dev(model)
        try:
            result = self._register_model({run_keys[groups]: part for groups, part in parts.items()}, dev_pairs)
        except TrackingError as error:
            raise NerdistError(
                f"{error}\nTraining is finished, and the model is saved in {output}. To register it, run the same "
                "command again once MLflow works: it will not train again."
            ) from None

        group_results = []
        for groups, key in run_keys.items():
            name = format_part_name(groups)
            if groups in runs:
                group_results.append(runs[groups].get_result(name))
            else:
                group_results.append(GroupResult(name=name, run_id=self.context.run_logger.run_ids[key]))
        result = replace(result, groups=group_results, advice=collect_advice(self.plan, result.dev))
        result = self.complete_result(result)
        self.context.checkpoint_store.clear()
        return result

    def create_spec(
        self, groups: Groups, hyperparameters: Mapping[str, Any] | None = None
    ) -> TrainingSpec | VowpalWabbitSpec:
        """Returns what a worker needs to train a part. The first call may embed the corpus and run input groups."""
        plan = self.plan
        settings = plan.resolver.get_settings(groups, hyperparameters)
        resources = plan.resolver.load_resources(settings, groups)
        data = plan.get_data(groups)
        if settings.learner == "search":
            return data.create_vowpal_wabbit_spec(settings, groups, resources)
        return data.create_spec(
            settings,
            groups,
            resources.vectors,
            plan.warm_start.taggers.get(groups),
            embedders=resources.embedders,
            input_predictions=self._predict_input_groups(groups, data),
        )

    def _predict_input_groups(self, groups: Groups, data: TrainingData) -> dict[Group, GroupPredictions]:
        """Returns the predictions on `data` of each group whose tags the part `groups` reads."""
        plan = self.plan
        predictions = self._predictions[data]
        for group in plan.input_groups[groups]:
            if group in predictions:
                continue
            input_part = next(part for part in plan.parts if group in part)
            if input_part in plan.trained_parts:
                tagger = cast(Tagger, self.load_tagger(self.get_input_run(input_part)))
            else:
                tagger = plan.warm_start.taggers[input_part]
            input_predictions = self._predict_input_groups(input_part, data)
            predictions.update(data.predict_groups(tagger, input_predictions, plan.runner.predict_corpus))
        return {group: predictions[group] for group in plan.input_groups[groups]}

    def _log_kept_part(self, groups: Groups, part: Part) -> str:
        """Creates the MLflow run of a part that was not trained, and returns its key."""
        key = f"kept-{self.plan.parts.index(groups)}"
        name = format_part_name(groups)
        self.context.run_logger.start_run(key, name, part.metadata.settings | {"group": name})
        self.context.run_logger.end_run(key)
        return key

    def _register_model(self, parts_by_run_key: Mapping[str, Part], dev_pairs: list[AlignedSentence] | None) -> Result:
        """Logs each part to its run, and registers the model that those artifacts merge into."""
        plan = self.plan
        run_logger = self.context.run_logger
        run_logger.flush()
        parent_run_id = run_logger.run_ids[PARENT_RUN_KEY]
        parts_by_run_id = {run_logger.run_ids[key]: part for key, part in parts_by_run_key.items()}
        log_parts(run_logger.store, parent_run_id, parts_by_run_id)
        result = publish_model(
            NestedModel(load_parts(run_logger.store, parent_run_id)),
            run_logger,
            plan.runner,
            output=plan.request.output,
            name=plan.request.name,
            dev=plan.splits.dev,
            dev_pairs=dev_pairs,
            test=plan.splits.test,
            untrained_labels=plan.untrained_labels,
            upload_sentences=plan.settings.upload_sentences,
        )
        run_logger.finish_job()
        return result
