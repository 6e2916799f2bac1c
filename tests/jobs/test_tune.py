"""`nerdist tune` on Ray Tune: a killed search, a time limit, and second-order groups."""

import re
import threading
from dataclasses import dataclass
from pathlib import Path

import pytest
import ray
import yaml
from mlflow.entities import Run

import nerdist
from nerdist.config import load_settings
from nerdist.model.evaluation import score_model
from tests.jobs.harness import TINY_OPTIONS, CliSandbox, kill_process_tree, read_until
from tests.support import TINY_SETTINGS, load_sample_sentences

pytestmark = pytest.mark.integration

TRIAL_COUNT = 9
INEFFECTIVE_LR = 1e-6  # a tagger learns nothing at this rate, so any other trial beats the first


@dataclass(frozen=True)
class Search:
    """The output and the MLflow runs of the only `tune` job in `sandbox`."""

    sandbox: CliSandbox
    output: str
    parent_run: Run
    trial_runs: list[Run]

    @classmethod
    def from_sandbox(cls, sandbox, output):
        parent_run, *trial_runs = sandbox.get_runs()
        return cls(sandbox, output, parent_run, trial_runs)

    def download_artifact(self, name):
        return Path(self.sandbox.mlflow.download_artifacts(self.parent_run.info.run_id, name))


@dataclass(frozen=True)
class Reproduction:
    """The output of a `train`, and the state of the caller's Ray connection after it."""

    output: str
    is_connected: bool
    placement_group_states: set[str]
    thread_names: list[str]


@pytest.fixture(scope="module")
def flat_sandbox(tmp_path_factory):
    with CliSandbox(tmp_path_factory.mktemp("flat-search")) as sandbox:
        sandbox.copy_empty_database()
        search_space = {"lr": {"low": 0.0001, "high": 0.03, "log": True}, "word_hidden": [16, 32]}
        (sandbox / "search.yaml").write_text(yaml.safe_dump({"search": search_space}))
        yield sandbox


@pytest.fixture(scope="module")
def tune_arguments(flat_corpus):
    overrides = ["--set=lr=0.004", "--set=epochs=5"]
    return ["tune", "search.yaml", *flat_corpus.options, *overrides, f"--trials={TRIAL_COUNT}", "--output=model"]


@pytest.fixture(scope="module")
def trials_before_kill(flat_sandbox, tune_arguments):
    """The numbers of the trials that had finished when the `tune` process got SIGKILL."""
    command = flat_sandbox.start(*tune_arguments)
    read_until(command, "trial 6: epoch 1,")
    kill_process_tree(command)
    return {run.data.params["trial"] for run in flat_sandbox.get_runs() if run.info.status == "FINISHED"}


@pytest.fixture(scope="module")
def resumed_search(flat_sandbox, tune_arguments, trials_before_kill, shared_ray):
    with shared_ray.join():
        output = flat_sandbox.invoke(*tune_arguments)
    return Search.from_sandbox(flat_sandbox, output)


def test_resume_skips_finished_trials(trials_before_kill, resumed_search):
    assert "Resuming the search" in resumed_search.output
    assert len(trials_before_kill) >= 4
    assert trials_before_kill.isdisjoint(re.findall(r"trial (\d+): epoch", resumed_search.output))


def test_output_has_no_tune_logs(resumed_search):
    assert "Trial " not in resumed_search.output
    assert "╭" not in resumed_search.output


def test_each_trial_has_one_run(resumed_search):
    assert set(resumed_search.sandbox.get_run_statuses()) == {"FINISHED"}
    trial_numbers = [int(run.data.params["trial"]) for run in resumed_search.trial_runs]
    assert trial_numbers == list(range(1, TRIAL_COUNT + 1))


def test_trial_runs_have_same_keys(resumed_search):
    first_run, *other_runs = resumed_search.trial_runs
    for run in other_runs:
        assert run.data.params.keys() == first_run.data.params.keys()
        assert run.data.metrics.keys() == first_run.data.metrics.keys()


def test_first_trial_uses_recipe_settings(resumed_search):
    first_trial = resumed_search.trial_runs[0].data
    assert first_trial.params["lr"] == "0.004"
    assert first_trial.params["word_hidden"] == "24"
    assert first_trial.metrics["epoch"] == 5
    assert first_trial.metrics["best_dev_f1"] == resumed_search.parent_run.data.metrics["untuned_dev_f1"]


def test_weak_trial_is_pruned(resumed_search):
    pruned_runs = [run for run in resumed_search.trial_runs if run.data.tags["stopped_by"] == "pruned"]
    assert 1 in [run.data.metrics["epoch"] for run in pruned_runs]


def test_best_trial_is_selected(resumed_search):
    metrics = resumed_search.parent_run.data.metrics
    best_f1 = max(run.data.metrics["best_dev_f1"] for run in resumed_search.trial_runs)
    assert metrics["dev_f1"] == pytest.approx(best_f1)
    assert metrics["dev_f1"] >= metrics["untuned_dev_f1"]


def test_search_plot_is_logged(resumed_search):
    assert resumed_search.download_artifact("search.png").read_bytes().startswith(b"\x89PNG")


def test_best_recipe_has_model_settings(resumed_search):
    recipe_settings = load_settings(resumed_search.download_artifact("best.yaml")).to_stored_dict()
    [part] = nerdist.load(resumed_search.sandbox / "model").parts
    assert recipe_settings == part.metadata.settings | {"groups": [["LOC", "PER"]]}


@pytest.fixture(scope="module")
def nested_corpus_options(sample_directory):
    return ["--train", sample_directory / "train.jsonl", "--dev", sample_directory / "dev.jsonl"]


def test_time_limit_ends_each_group_search(sandbox, nested_corpus_options, shared_ray):
    """`--minutes` alone allows 10,000 trials. The first trial of each group runs even after the limit."""
    sandbox.copy_empty_database()
    options = [*nested_corpus_options, *TINY_OPTIONS, "--set=epochs=1", "--minutes=0.05", "--output=model"]
    with shared_ray.join():
        search = Search.from_sandbox(sandbox, sandbox.invoke("tune", *options))
    assert "Trial " not in search.output
    assert [run.data.params["group"] for run in search.trial_runs[:3]] == ["LOC+PER", "ORG", "ORG@2"]
    assert set(sandbox.get_run_statuses()) == {"FINISHED"}


@pytest.fixture(scope="module")
def second_order_search(tmp_path_factory, nested_corpus_options, shared_ray):
    """Two trials for each of two groups, of which ORG reads the tags of LOC+PER."""
    recipe = TINY_SETTINGS | {
        "groups": [["PER", "LOC"], ["ORG"]],
        "reads": "inner",
        "lr": INEFFECTIVE_LR,
        "search": {"lr": [0.014, 0.015, 0.016, 0.017, 0.018, 0.019, 0.02]},
        "per_group": {"ORG": {"seed": 7}},  # so that Optuna suggests other values for ORG
    }
    with CliSandbox(tmp_path_factory.mktemp("second-order-search")) as sandbox:
        sandbox.copy_empty_database()
        (sandbox / "recipe.yaml").write_text(yaml.safe_dump(recipe))
        with shared_ray.join():
            output = sandbox.invoke("tune", "recipe.yaml", *nested_corpus_options, "--trials=2", "--output=model")
        yield Search.from_sandbox(sandbox, output)


def get_learning_rates(model_directory):
    return {part.groups[0].name: part.metadata.settings["lr"] for part in nerdist.load(model_directory).parts}


def test_second_order_search_runs_last(second_order_search):
    trials = [(run.data.params["group"], run.data.params["trial"]) for run in second_order_search.trial_runs]
    assert trials == [("LOC+PER", "1"), ("LOC+PER", "2"), ("ORG", "1"), ("ORG", "2")]
    output = second_order_search.output
    assert output.rindex("LOC+PER trial 2: epoch") < output.index("ORG trial 1: epoch")


def test_second_order_model_scores_as_logged(second_order_search):
    model = nerdist.load(second_order_search.sandbox / "model")
    scores = score_model(model, load_sample_sentences("dev"))
    assert scores.f1 == second_order_search.parent_run.data.metrics["dev_f1"]
    assert scores.f1 > 0.8


def test_each_group_gets_its_best_settings(second_order_search):
    second_trials = [run.data.params for run in second_order_search.trial_runs if run.data.params["trial"] == "2"]
    expected = {params["group"]: float(params["lr"]) for params in second_trials}
    assert len({INEFFECTIVE_LR, *expected.values()}) == 3
    recipe = yaml.safe_load(second_order_search.download_artifact("best.yaml").read_text())
    assert {group: settings["lr"] for group, settings in recipe["per_group"].items()} == expected
    assert get_learning_rates(second_order_search.sandbox / "model") == expected


@pytest.fixture(scope="module")
def reproduction(second_order_search, nested_corpus_options, shared_ray):
    """Trains best.yaml into the directory `reproduced`, on a connection to Ray that the caller owns."""
    recipe_path = second_order_search.download_artifact("best.yaml")
    with shared_ray.join(), ray.init(log_to_driver=False):
        output = second_order_search.sandbox.invoke("train", recipe_path, *nested_corpus_options, "--output=reproduced")
        return Reproduction(
            output=output,
            is_connected=ray.is_initialized(),
            placement_group_states={group["state"] for group in ray.util.placement_group_table().values()},
            thread_names=[thread.name for thread in threading.enumerate()],
        )


def test_best_recipe_reproduces_tuned_model(second_order_search, reproduction):
    """The weights of ORG are equal only if its trials read the tags of the best LOC+PER trial, not of the first."""
    sandbox = second_order_search.sandbox
    assert get_learning_rates(sandbox / "reproduced") == get_learning_rates(sandbox / "model")
    for weights_file in ("parts/0/weights.safetensors", "parts/1/weights.safetensors"):
        assert (sandbox / "reproduced" / weights_file).read_bytes() == (sandbox / "model" / weights_file).read_bytes()


def test_stages_share_one_connection(second_order_search, reproduction):
    assert second_order_search.output.count("Starting the workers.") == 1
    assert reproduction.output.count("Starting the workers.") == 1


def test_caller_connection_is_left_clean(reproduction):
    assert reproduction.is_connected
    assert reproduction.placement_group_states == {"REMOVED"}
    assert [name for name in reproduction.thread_names if name.startswith("nerdist-train-")] == []
