"""One nested training by a real `nerdist train` process, and everything that can be done with its result."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import mlflow
import pandas as pd
import pytest
import torch

import nerdist
from nerdist.corpus import get_sentences
from nerdist.model.evaluation import score_model
from nerdist.runtime import override_environment
from nerdist.tracking.code_caches import get_kernel_cache_directory
from nerdist.tracking.database import parse_local_path
from nerdist.tracking.store import MlflowStore
from tests.jobs.harness import (
    TINY_OPTIONS,
    CliSandbox,
    find_free_port,
    get_descendants,
    get_live_processes,
    read_until,
    run_server,
    wait_for_exit,
)
from tests.support import load_sample_sentences

pytestmark = pytest.mark.integration

TOKENS = [sentence.tokens for sentence in load_sample_sentences("test")[:20]]
TEXTS = [*map(" ".join, TOKENS), "123", "null", "NA", "2024-01-01", "", " "]
GROUPS = ["LOC+PER", "ORG", "ORG@2"]


@dataclass(frozen=True)
class Training:
    """What the command printed and started, and the runs that it logged."""

    output: str
    processes: list
    parent_run: mlflow.entities.Run
    child_runs: list[mlflow.entities.Run]

    @property
    def run_id(self):
        return self.parent_run.info.run_id

    @property
    def child_run_ids(self):
        return [run.info.run_id for run in self.child_runs]


def write_word_vectors(path):
    words = set()
    for sentence in load_sample_sentences("test"):
        words.update(sentence.tokens)
    path.write_text("".join(f"{word} {len(word)} {int(word.istitle())} 1\n" for word in sorted(words)))


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    """The working directory of the whole module. Its name needs escaping in a URI."""
    with CliSandbox(tmp_path_factory.mktemp("a directory é")) as sandbox, sandbox.activate():
        yield sandbox


@pytest.fixture(scope="module", autouse=True)
def training(sandbox, sample_directory):
    """Trains the directory `model`, and deletes its word vectors file, which the model must not need."""
    vectors_path = sandbox / "vectors.txt"
    write_word_vectors(vectors_path)
    corpus_options = [f"--{split}={sample_directory / split}.jsonl" for split in ("train", "dev", "test")]
    command = sandbox.start("train", *corpus_options, "--output=model", *TINY_OPTIONS, f"--set=vectors={vectors_path}")
    output = read_until(command, "epoch 2")
    processes = get_descendants(command)
    output += command.stdout.read()
    wait_for_exit(command)
    vectors_path.unlink()
    run_id = sandbox.get_champion("model").run_id
    return Training(output, processes, sandbox.mlflow.get_run(run_id), sandbox.get_child_runs(run_id))


@pytest.fixture(scope="module")
def expected_predictions(training):
    return nerdist.load("model").predict(TOKENS)


def test_output_reports_each_group(training):
    assert "cover 100.00%" in training.output
    assert "Version 1 is now the champion" in training.output
    for group in GROUPS:
        assert f"{group}: epoch 2" in training.output


def test_output_has_no_library_logs(training):
    assert not re.search(r"\bray(?! status)|INFO|WARN|Warning|pid=|Traceback", training.output)


def test_no_process_remains(training):
    assert len(training.processes) > 6
    assert get_live_processes(training.processes) == []


def test_no_checkpoint_remains(sandbox):
    assert list((sandbox / ".nerdist").rglob("*.safetensors")) == []


def test_parent_run_has_scores(training):
    assert training.parent_run.info.status == "FINISHED"
    assert training.parent_run.data.metrics["test_f1"] > 0.5
    assert training.parent_run.data.metrics["coverage"] == 1


def test_each_group_has_child_run(sandbox, training):
    assert [run.data.params["group"] for run in training.child_runs] == GROUPS
    for run in training.child_runs:
        assert run.info.status == "FINISHED"
        assert run.data.params["train_fingerprint"] == training.parent_run.data.params["train_fingerprint"]
        assert run.data.params["lr"] == "0.02"
        assert [artifact.path for artifact in sandbox.mlflow.list_artifacts(run.info.run_id)] == ["tagger"]


@pytest.mark.parametrize("metric_name", ["loss", "dev_f1", "tokens_per_second"])
def test_child_runs_log_each_epoch(sandbox, training, metric_name):
    for run_id in training.child_run_ids:
        assert [metric.step for metric in sandbox.mlflow.get_metric_history(run_id, metric_name)] == [1, 2]


def test_model_has_no_absolute_path(sandbox):
    for path in (sandbox / "model").rglob("*.json"):
        assert str(sandbox.directory.parent) not in path.read_text()


def test_artifacts_have_no_pickle(sandbox):
    suffixes = {path.suffix for path in (sandbox / "mlruns").rglob("*")}
    assert suffixes.isdisjoint({".pkl", ".pyc", ".nbc"})


@pytest.fixture(scope="module")
def prediction_output(sandbox, sample_directory):
    """The output of a `predict` process that writes out.jsonl."""
    return sandbox.run("predict", "model", sample_directory / "test.jsonl", "out.jsonl", "--show", 1)


def test_predict_shows_example(prediction_output):
    assert "ORG" in prediction_output


def test_predictions_score_as_logged(sandbox, training, prediction_output, sample_directory):
    scores = json.loads(sandbox.run("evaluate", sample_directory / "test.jsonl", "out.jsonl", "--json"))
    assert scores["f1"] == pytest.approx(training.parent_run.data.metrics["test_f1"])


def test_prediction_record_keys(sandbox, prediction_output):
    entity_keys = set()
    for line in (sandbox / "out.jsonl").read_text().splitlines():
        record = json.loads(line)
        assert "doc" in record
        entity_keys.update(map(tuple, record["entities"]))
    assert entity_keys == {("start", "end", "label", "score", "text")}


def test_local_model_needs_no_ray_or_mlflow():
    script = "import sys, nerdist; nerdist.load('model').predict([['a']]); print({'ray', 'mlflow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_registered_model_equals_saved_model(expected_predictions):
    assert nerdist.load("models:/model@champion").predict(TOKENS) == expected_predictions


def get_span_keys(sentence):
    return [(entity.start, entity.end, entity.label) for entity in sentence.entities]


def test_predict_accepts_model_uri(sandbox, expected_predictions, sample_directory):
    sandbox.invoke("predict", "models:/model/1", sample_directory / "test.jsonl", "out.conll")
    sentences = get_sentences(nerdist.read("out.conll"))[: len(TOKENS)]
    assert list(map(get_span_keys, sentences)) == list(map(get_span_keys, expected_predictions))


def test_unknown_model_uri_is_rejected():
    with pytest.raises(nerdist.NerdistError, match="absent"):
        nerdist.load("models:/absent@champion")


def test_pyfunc_accepts_lists_and_data_frames(sandbox, expected_predictions, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))  # MLflow adds the model's copy of the code
    expected = []
    for sentence in expected_predictions:
        expected.append({"entities": [entity._asdict() for entity in sentence.entities]})
    pyfunc = mlflow.pyfunc.load_model(sandbox.get_champion("model").source)
    assert pyfunc.predict(TOKENS) == expected
    assert pyfunc.predict(pd.DataFrame({"id": "x", "tokens": TOKENS})) == expected


@pytest.fixture(scope="module")
def artifact_directory(sandbox):
    return parse_local_path(sandbox.get_champion("model").source)


@pytest.fixture(scope="module")
def serving_environment(tmp_path_factory):
    """Variables that give the stored code a kernel cache, which is a copy of the checkout's to save compiling it."""
    cache_root = tmp_path_factory.mktemp("cache")
    environment = {"XDG_CACHE_HOME": str(cache_root), "NUMBA_CACHE_DIR": "", "PYTHONDONTWRITEBYTECODE": ""}
    with override_environment(environment):
        cache_directory = get_kernel_cache_directory()
    cache_directory.mkdir(parents=True)
    for path in Path(nerdist.__file__).parent.glob("kernels/cpu/__pycache__/*.nb[ic]"):
        shutil.copy(path, cache_directory)
    return environment


@pytest.fixture(scope="module")
def pyfunc_report(artifact_directory, serving_environment):
    """What a process observes that runs the model's own copy of the code, without nerdist's other dependencies."""
    script = f"""
import json, sys
sys.modules.update(dict.fromkeys(["ray", "optuna", "upath", "psutil", "onnx", "onnxruntime"]))
import mlflow
model = mlflow.pyfunc.load_model({str(artifact_directory)!r})
import nerdist, numba.core.event
from nerdist.kernels.cpu.lstm import _lstm_forward
module_names = set(sys.modules)
with numba.core.event.install_recorder("numba:compiler_lock") as recorder:
    for items in (["Ombria grew. So did Vell.", ""], [["a"]], {TOKENS!r} * 50):
        for min_score in (0.0, 0.01):
            model.predict(items, {{"min_score": min_score}})
print(json.dumps({{
    "package_file": nerdist.__file__,
    "cache_directory": _lstm_forward.stats.cache_path,
    "compiler_event_count": len(recorder.buffer),
    "new_modules": sorted(set(sys.modules) - module_names),
}}))
"""
    return json.loads(subprocess.check_output([sys.executable, "-c", script], env=os.environ | serving_environment))


def test_pyfunc_needs_only_listed_packages(artifact_directory, pyfunc_report):
    requirements = (artifact_directory / "requirements.txt").read_text().split()
    package_names = {requirement.partition("==")[0] for requirement in requirements}
    assert {"torch", "numba", "spacy"} <= package_names
    assert "nerdist" not in package_names
    assert pyfunc_report["package_file"] == str(artifact_directory / "code/nerdist/__init__.py")


def test_loaded_pyfunc_is_warm(pyfunc_report):
    assert pyfunc_report["compiler_event_count"] == 0
    assert pyfunc_report["new_modules"] == []


def test_kernel_cache_is_independent_of_artifact_path(pyfunc_report, serving_environment):
    with override_environment(serving_environment):
        assert pyfunc_report["cache_directory"] == str(get_kernel_cache_directory())


def get_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in [directory, *directory.rglob("*")]}


@pytest.fixture(scope="module")
def initial_modification_times(artifact_directory):
    return get_modification_times(artifact_directory)


@pytest.fixture(scope="module")
def post_request(sandbox, serving_environment, initial_modification_times):
    """A function that posts a body to `mlflow models serve`, and returns the entities of each item."""
    port = find_free_port()

    def post_request(body, content_type="application/json"):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"Content-Type": content_type}
        request = urllib.request.Request(f"http://127.0.0.1:{port}/invocations", content, headers)
        with urllib.request.urlopen(request) as response:
            return [prediction["entities"] for prediction in json.load(response)["predictions"]]

    arguments = ["models", "serve", "-m", "models:/model@champion", "--env-manager=local", f"--port={port}"]
    # MLflow starts uvicorn by name.
    search_path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    with override_environment(serving_environment | {"PATH": search_path}):
        command = sandbox.start(*arguments, module="mlflow")
    with run_server(command, f"http://127.0.0.1:{port}/ping"):
        yield post_request


@pytest.fixture(scope="module")
def request_entities(post_request):
    return lambda inputs, **fields: post_request({"inputs": inputs, **fields})


def predict_entities(items, min_score):
    predictions = nerdist.load("model").predict(items, min_score=min_score)
    return [[entity._asdict() for entity in prediction.entities] for prediction in predictions]


@pytest.mark.parametrize(("column", "values"), [("tokens", [*TOKENS, [], ["123"]]), ("text", TEXTS)])
def test_rest_server_accepts_each_payload_shape(post_request, column, values):
    records = [{"id": index, column: value} for index, value in enumerate(values)]
    payloads = [{key: data} for key in ("inputs", "instances") for data in (values, records, {column: values})]
    payloads.append({"dataframe_records": records})
    payloads.append({"dataframe_split": pd.DataFrame(records).to_dict("split")})
    for min_score in (0, 0.01):
        expected = predict_entities(values, min_score)
        for payload in payloads:
            assert post_request(payload | {"params": {"min_score": min_score}}) == expected


def test_rest_server_accepts_csv_and_parquet(post_request):
    table = pd.DataFrame({"text": TEXTS})
    expected = predict_entities(TEXTS, 0)
    assert post_request(table.to_csv(index=False).encode(), "text/csv") == expected
    assert post_request(table.to_parquet(), "application/vnd.apache.parquet") == expected


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"{", "The request body is not valid JSON"),
        ({"inputs": ["Ombria", 7]}, "Item 1 is not a string"),
        ({"dataframe_records": [{"body": "Ombria"}]}, 'Item 0 needs "tokens"'),
        ({"instances": ["Ombria"], "params": {"min_score": 2}}, "min_score must be from"),
    ],
)
def test_rest_server_explains_invalid_request(post_request, body, message):
    with pytest.raises(urllib.error.HTTPError) as error_info:
        post_request(body)
    with error_info.value as response:
        assert response.status == 400
        content = json.load(response)
    assert content.keys() == {"error_code", "message"}
    assert content["message"].startswith(message)


def test_rest_server_does_not_write_to_artifact(request_entities, artifact_directory, initial_modification_times):
    request_entities(TEXTS)
    assert get_modification_times(artifact_directory) == initial_modification_times
    assert not any(path.is_dir() for path in artifact_directory.rglob("__pycache__"))


@pytest.mark.parametrize("sentence_count", [20, 1])
def test_rest_server_tags_tokens(request_entities, expected_predictions, sentence_count):
    actual = request_entities(TOKENS[:sentence_count])
    for entities, sentence in zip(actual, expected_predictions[:sentence_count], strict=True):
        assert [entity["text"] for entity in entities] == [entity.text for entity in sentence.entities]


def test_rest_server_applies_min_score(request_entities):
    entities = request_entities(TOKENS, params={"min_score": 0.001})
    assert min(entity["score"] for sentence_entities in entities for entity in sentence_entities) < 0.1


def test_rest_server_tags_raw_text(request_entities):
    texts = [" ".join(tokens) for tokens in TOKENS]
    has_nested_entity = False
    for text, entities in zip(texts, request_entities(texts), strict=True):
        assert all(text[entity["start"] : entity["end"]] == entity["text"] for entity in entities)
        has_nested_entity |= any(inner["end"] <= outer["end"] for outer, inner in pairwise(entities))
    assert has_nested_entity


def test_local_report_includes_sentences(sandbox, training):
    page = Path(sandbox.mlflow.download_artifacts(training.run_id, "test.html")).read_text()
    assert MlflowStore().is_local
    assert "Confusion" in page
    assert "Left out" not in page


@pytest.mark.parametrize("uri", ["http://127.0.0.1:1", "postgresql://127.0.0.1/runs", "databricks"])
def test_remote_store_is_not_local(monkeypatch, uri):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    assert not MlflowStore().is_local


def test_ui_serves_store_until_sigterm(sandbox, training):
    port = find_free_port()
    url = f"http://127.0.0.1:{port}"
    with run_server(sandbox.start("ui", "--no-browser", "--port", port), f"{url}/health") as command:
        with urllib.request.urlopen(f"{url}/api/2.0/mlflow/runs/get?run_id={training.run_id}") as response:
            assert json.load(response)["run"]["info"]["run_name"] == "model"
        descendants = get_descendants(command)
        command.send_signal(signal.SIGTERM)
        command.wait(20)
        assert get_live_processes(descendants) == []


def get_champion_version(sandbox, name):
    return int(sandbox.get_champion(name).version)


def test_merge_promotes_by_dev_f1(sandbox, training, expected_predictions, sample_directory):
    """Registers six versions of one name. Each promotion decision depends on the earlier ones."""
    first_id, second_id, third_id = training.child_run_ids
    dev_path = sample_directory / "dev.jsonl"

    def merge_sources(*sources, dev=dev_path):
        return nerdist.merge(*sources, output="merged", dev=dev)

    result = merge_sources(first_id, f"runs:/{second_id}/tagger", dev=None)
    assert (result.version, result.promoted) == ("1", True)
    assert [group.name for group in nerdist.load("merged").groups] == GROUPS[:2]

    assert "give --dev" in merge_sources(training.run_id, dev=None).promotion
    assert "trained on this dev data" in merge_sources("model", dev=sample_directory / "train.jsonl").promotion
    assert not merge_sources(first_id).promoted
    assert get_champion_version(sandbox, "merged") == 1

    assert merge_sources("models:/merged@champion", third_id).promoted
    assert get_champion_version(sandbox, "merged") == 5

    output = sandbox.run("merge", training.run_id, "--output=merged", "--dev", dev_path)
    assert "Version 6 is now the champion" in output
    assert nerdist.load("merged").predict(TOKENS) == expected_predictions


def test_merge_rejects_duplicate_group(training, sample_directory):
    sources = [training.run_id, training.child_run_ids[0]]
    with pytest.raises(nerdist.NerdistError, match="do not fit together"):
        nerdist.merge(*sources, output="duplicate", dev=sample_directory / "dev.jsonl")


@pytest.fixture(scope="module")
def retraining(training, sample_directory, shared_ray):
    """The result of one more epoch for the group of PER, saved in the directory `retrained`."""
    corpus = {"train": sample_directory / "train.jsonl", "dev": sample_directory / "dev.jsonl"}
    with shared_ray.join():
        return nerdist.train(**corpus, output="retrained", from_model="model", group="PER", epochs=1)


def have_equal_weights(part, other_part):
    return all(torch.equal(weight, other_part.weights[name]) for name, weight in part.weights.items())


def test_retraining_changes_only_selected_group(retraining):
    assert [len(group.history) for group in retraining.groups] == [1, 0, 0]
    original_parts = nerdist.load("model").parts
    retrained_parts = nerdist.load("retrained").parts
    assert list(map(have_equal_weights, original_parts, retrained_parts, strict=True)) == [False, True, True]
    assert not torch.equal(original_parts[0].weights["emit.weight"], retrained_parts[0].weights["emit.weight"])


def test_retraining_continues_from_trained_weights(sandbox, training, retraining):
    """From random weights, the epoch would repeat the loss of the original first epoch."""
    first_loss, last_loss = sandbox.mlflow.get_metric_history(training.child_run_ids[0], "loss")
    [epoch] = retraining.groups[0].history
    assert epoch.loss < last_loss.value < first_loss.value / 2


def test_retrained_run_includes_retained_groups(retraining):
    nerdist.merge(retraining.run_id, output="remerged")
    assert nerdist.load("remerged").predict(TOKENS) == nerdist.load("retrained").predict(TOKENS)


@pytest.fixture(scope="module")
def extension(sandbox, shared_ray):
    """The result of retraining on a corpus that has the new label DATE, and lacks LOC and ORG."""
    (sandbox / "new.conll").write_text("Ann\tB-PER\nsaw\tO\nMay\tB-DATE\n\n" * 9)
    with shared_ray.join():
        return nerdist.train(train="new.conll", output="extended", from_model="models:/model/1", epochs=1)


def test_new_label_gets_new_group(extension):
    epoch_counts = {group.name: len(group.history) for group in extension.groups}
    assert epoch_counts == {"LOC+PER": 1, "ORG": 0, "ORG@2": 0, "DATE": 1}


def test_absent_label_keeps_its_recall(extension):
    sentences = load_sample_sentences("test")
    original_recall = score_model(nerdist.load("model"), sentences).labels["LOC"].recall
    actual_recall = score_model(nerdist.load("models:/extended/1"), sentences).labels["LOC"].recall
    assert actual_recall == pytest.approx(original_recall, abs=0.02)
    assert actual_recall > 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": "mlruns"}, "not a nerdist model"),
        ({"output": "model", "from_model": "model"}, "would overwrite the input"),
        ({"from_model": "model", "word_hidden": 9}, "keeps the model's word_hidden"),
        ({"from_model": "model", "groups": [["PER"]]}, "keeps the model's groups"),
        ({"from_model": "model", "group": "ORGS"}, "Did you mean 'ORG'"),
        ({"group": "ORG"}, "needs --from"),
        ({"name": "a/b"}, "cannot name a model"),
        ({"vectors": "absent.vec"}, "not a file, directory or installed spaCy pipeline"),
        ({"per_group": {"ORGS": {"lr": 1}}}, "there is no group 'ORGS'"),
        ({"test": "absent.conll"}, "Cannot read absent.conll"),
    ],
)
def test_invalid_request_starts_no_run(sandbox, sample_directory, options, message):
    run_count = len(sandbox.get_runs())
    defaults = {"train": sample_directory / "train.jsonl", "output": "rejected"}
    with pytest.raises(nerdist.NerdistError, match=message):
        nerdist.train(**(defaults | options))
    assert len(sandbox.get_runs()) == run_count
