"""`pretrain`, and one `train` of several configurations that need more of a job than the default recipe does."""

import math

import pytest
import yaml

import nerdist
from nerdist.model.evaluation import score_model
from tests.jobs.harness import CliSandbox, format_overrides, kill_process_tree, read_until
from tests.shared_ray import ONE_CPU_ENVIRONMENT
from tests.support import TINY_SETTINGS, get_tiny_transformer

PRETRAINING_SETTINGS = {
    "hidden": 24,
    "sequence": 40,
    "batch_size": 8,
    "epoch_steps": 60,
    "epochs": 12,
    "select_share": 0.8,
}
GROUPS = ["LOC+PER", "ORG", "ORG@2"]
LANGUAGES = {"second": "en", "search": "de", "tuned": "nl"}  # of the configurations that succeed


@pytest.fixture(scope="module")
def pretraining_sandbox(tmp_path_factory):
    with CliSandbox(tmp_path_factory.mktemp("pretrain")) as sandbox:
        sandbox.environment |= ONE_CPU_ENVIRONMENT
        sandbox.copy_empty_database()
        yield sandbox


@pytest.fixture(scope="module")
def pretraining_output(pretraining_sandbox, sample_directory, shared_ray):
    """The output of a `pretrain` that resumes after SIGKILL, and writes the directory `lm`."""
    arguments = ["pretrain", sample_directory / "train.jsonl", "--select-like", sample_directory / "dev.jsonl"]
    arguments += ["--output=lm", *format_overrides(PRETRAINING_SETTINGS)]
    command = pretraining_sandbox.start(*arguments)
    read_until(command, "epoch 2,")
    kill_process_tree(command)
    with shared_ray.join():
        return pretraining_sandbox.invoke(*arguments)


@pytest.mark.integration
def test_killed_pretraining_resumes(pretraining_sandbox, pretraining_output):
    assert "Resuming" in pretraining_output
    assert pretraining_sandbox.get_run_statuses() == ["FINISHED"] * 3


@pytest.mark.integration
def test_pretraining_logs_perplexity_per_direction(pretraining_sandbox, pretraining_output):
    parent_run, *child_runs = pretraining_sandbox.get_runs()
    assert sorted(run.info.run_name for run in child_runs) == ["backward", "forward"]
    for run in child_runs:
        history = pretraining_sandbox.mlflow.get_metric_history(run.info.run_id, "dev_perplexity")
        perplexities = [metric.value for metric in history]
        assert len(perplexities) == PRETRAINING_SETTINGS["epochs"]
        assert perplexities[-1] < perplexities[0]
        assert parent_run.data.metrics[f"{run.info.run_name}_dev_perplexity"] == pytest.approx(min(perplexities))
        assert math.exp(run.data.metrics["best_dev_loss"]) == pytest.approx(min(perplexities))


@pytest.mark.integration
def test_pretraining_deletes_its_text_files(pretraining_sandbox, pretraining_output):
    assert list((pretraining_sandbox / ".nerdist/texts").iterdir()) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": "."}, "would overwrite the input"),
        ({"output": "occupied"}, "not a language model"),
        ({"hiden": 3}, "Did you mean 'hidden'"),
        ({}, "too little text"),
        ({"dev": "empty.txt"}, "holds no text"),
    ],
)
def test_invalid_pretraining_is_rejected(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text.txt").write_text("One line of text .")
    (tmp_path / "empty.txt").write_text("\n")
    (tmp_path / "occupied").mkdir()
    (tmp_path / "occupied/notes.txt").touch()
    with pytest.raises(nerdist.NerdistError, match=message):
        nerdist.pretrain("text.txt", **({"output": "lm"} | options))


@pytest.fixture(scope="module")
def training_sandbox(tmp_path_factory):
    with CliSandbox(tmp_path_factory.mktemp("configurations")) as sandbox:
        sandbox.copy_empty_database()
        yield sandbox


@pytest.fixture(scope="module")
def training_output(training_sandbox, pretraining_sandbox, pretraining_output, sample_directory, shared_ray):
    """The output of one `train` of six configurations, of which three fail. The models are in the directory `all`."""
    corpus = {"train": "train.jsonl", "dev": "dev.jsonl"}
    tagger = corpus | TINY_SETTINGS
    second_order = {"groups": [["PER", "LOC"], ["ORG"]], "reads": "inner"}
    configurations = {
        "second": tagger | second_order | {"language_model": str(pretraining_sandbox / "lm")},
        "diverging": tagger | {"groups": [["PER", "LOC"]], "weight_decay": 1e9},
        "search": corpus | {"learner": "search", "lr": 0.5, "epochs": 1, "groups": [["ORG"]]},
        "missing": {"train": "absent.conll"},
        "tuned": tagger | {"transformer": get_tiny_transformer(), "tune_transformer": True, "shared": True},
        "gpu": tagger | {"device": "cuda"},
    }
    for name, language in LANGUAGES.items():
        configurations[name]["language"] = language
    (training_sandbox / "all.yaml").write_text(yaml.safe_dump({"configurations": configurations}, sort_keys=False))
    with shared_ray.join():
        return training_sandbox.invoke("train", "all.yaml", "--data", sample_directory, "--output=all", status=1)


@pytest.fixture(scope="module")
def dev_documents(sample_directory):
    """Whole documents, as a transformer reads the context of each sentence."""
    return nerdist.read(sample_directory / "dev.jsonl")


def get_parent_run(sandbox, configuration):
    return sandbox.mlflow.get_run(sandbox.get_champion(f"all-{configuration}").run_id)


@pytest.mark.integration
@pytest.mark.parametrize(
    "message",
    ["diverging: Training of LOC+PER diverged", "missing: Cannot read", "gpu: device is cuda, but Ray has no GPU"],
)
def test_failed_configuration_reports_its_error(training_output, message):
    assert message in training_output


@pytest.mark.integration
def test_summary_lists_every_configuration(training_output):
    table_rows = [line.split() for line in training_output.splitlines() if line.startswith(" ") and line.strip()]
    for name in LANGUAGES:
        assert [row[0] for row in table_rows].count(name) == 1
    assert training_output.count(" failed ") == 3


@pytest.mark.integration
def test_failures_do_not_lose_other_models(training_sandbox, training_output):
    languages = {path.name: nerdist.load(path).language for path in (training_sandbox / "all").iterdir()}
    assert languages == LANGUAGES
    run_ids = {training_sandbox.get_champion(f"all-{name}").run_id for name in LANGUAGES}
    assert len(run_ids) == len(LANGUAGES)
    assert "RUNNING" not in training_sandbox.get_run_statuses()


@pytest.mark.integration
@pytest.mark.parametrize(("configuration", "min_f1"), [("second", 0.8), ("search", 0.3), ("tuned", 0.8)])
def test_saved_model_scores_as_logged(training_sandbox, training_output, dev_documents, configuration, min_f1):
    logged_f1 = get_parent_run(training_sandbox, configuration).data.metrics["dev_f1"]
    model = nerdist.load(training_sandbox / "all" / configuration)
    assert score_model(model, dev_documents).f1 == logged_f1
    assert logged_f1 > min_f1


@pytest.mark.integration
def test_no_resource_leak_is_reported(training_output):
    assert "leaked" not in training_output


@pytest.mark.integration
def test_groups_share_embeddings(training_sandbox, training_output):
    assert training_output.count("Embedding ") == 2  # train and dev, once for both groups
    assert len(list((training_sandbox / "all/second/vectors").iterdir())) == 1


@pytest.mark.integration
def test_second_order_group_trains_last(training_output):
    assert training_output.index("second: LOC+PER: epoch 2") < training_output.index("second: ORG: epoch 1")


@pytest.mark.integration
def test_shared_encoder_is_one_run(training_sandbox, training_output, dev_documents):
    parent_run = get_parent_run(training_sandbox, "tuned")
    [child_run] = training_sandbox.get_child_runs(parent_run.info.run_id)
    assert child_run.data.params["group"] == " ".join(GROUPS)
    with training_sandbox.activate():
        model = nerdist.load("models:/all-tuned@champion")
    assert [group.name for group in model.groups] == GROUPS
    f1 = score_model(model, dev_documents).f1
    assert f1 == parent_run.data.metrics["dev_f1"] == child_run.data.metrics["best_dev_f1"]


@pytest.mark.integration
@pytest.mark.parametrize("options", [{"group": "ORG"}, {"per_group": {"ORG": {"lr": 1}}}])
def test_shared_encoder_rejects_partial_retraining(training_sandbox, training_output, sample_directory, options):
    corpus = {"train": sample_directory / "train.jsonl", "dev": sample_directory / "dev.jsonl"}
    with training_sandbox.activate(), pytest.raises(nerdist.NerdistError, match="shares its encoder"):
        nerdist.train(**corpus, **options, from_model="all/tuned", output="rejected")
