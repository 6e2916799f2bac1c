"""The exported wheel, installed and imported."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest

from nerdist.exporting.exporter import export_model
from nerdist.exporting.verification import import_wheel
from nerdist.model import NestedModel
from tests.exporting.models import DOCUMENTS, TOKEN_LISTS, assert_same_spans, create_tagger, get_vectors

pytestmark = pytest.mark.usefixtures("single_thread")
DEPENDENCIES = ("numpy", "onnxruntime", "flatbuffers", "packaging", "protobuf")  # the last three are ONNX Runtime's
SCRIPT = """
import json, os, sys
import first_ner, second_ner

token_lists = json.load(sys.stdin)
results = {}
for package in (first_ner, second_ner):
    results[package.__name__] = [prediction.entities for prediction in package.load().predict(token_lists)]
try:
    first_ner.load().predict(["Raw text."])
except first_ner.NerdistError as error:
    results["error"] = str(error)
results["telemetry"] = os.environ["ORT_DISABLE_TELEMETRY"]
print(json.dumps(results))
"""


@pytest.fixture(scope="module")
def models():
    return {
        "first_ner": NestedModel([create_tagger(vectors=get_vectors()), create_tagger([["ORG"]], seed=1)]),
        "second_ner": NestedModel([create_tagger(seed=2)]),
    }


@pytest.fixture(scope="module")
def wheel_paths(models, tmp_path_factory):
    directory = tmp_path_factory.mktemp("exports")
    return {name: export_model(model, directory / name, quantize=False).wheel_path for name, model in models.items()}


def create_environment(directory):
    """Creates a virtual environment with links to DEPENDENCIES, so that it needs no index. Returns its Python."""
    venv.create(directory, symlinks=True)
    site_packages = Path(sysconfig.get_path("purelib", "venv", {"base": directory}))
    for dependency in map(distribution, DEPENDENCIES):
        for name in {file.parts[0] for file in dependency.files} - {".."}:
            (site_packages / name).symlink_to(dependency.locate_file(name))
    return directory / "bin/python"


def get_entities(predictions):
    return [prediction.entities for prediction in predictions]


@pytest.mark.integration
def test_two_wheels_in_new_environment(models, wheel_paths, tmp_path):
    python = create_environment(tmp_path / "environment")
    pip = [sys.executable, "-m", "pip", "--python", python, "--isolated", "--disable-pip-version-check"]
    subprocess.run([*pip, "install", "--quiet", "--no-index", *wheel_paths.values()], check=True)
    variables = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    output = subprocess.check_output(
        [python, "-I", "-c", SCRIPT], input=json.dumps(TOKEN_LISTS).encode(), env=variables
    )
    results = json.loads(output)
    for name, model in models.items():
        assert_same_spans(results[name], get_entities(model.predict(TOKEN_LISTS)))
    assert "[text]" in results["error"]
    assert results["telemetry"] == "1"


@pytest.mark.integration
def test_raw_text_and_records(models, wheel_paths):
    text = " ".join(" ".join(tokens) for tokens in TOKEN_LISTS[:8])
    items = [text, {"text": f"<b>{text}</b>"}, {"tokens": TOKEN_LISTS[0]}, ""]
    with import_wheel(wheel_paths["first_ner"], "first_ner") as package:
        predictions = package.load().predict(items)
    assert_same_spans(get_entities(predictions), get_entities(models["first_ner"].predict(items)))


def test_documents(models, wheel_paths):
    with import_wheel(wheel_paths["first_ner"], "first_ner") as package:
        document = package.Document([package.Sentence(sentence.tokens) for sentence in DOCUMENTS[0].sentences])
        predictions = package.load(thread_count=2).predict([document])
    assert_same_spans(get_entities(predictions), get_entities(models["first_ner"].predict(DOCUMENTS[:1])))


def test_invalid_arguments(wheel_paths):
    with import_wheel(wheel_paths["second_ner"], "second_ner") as package:
        with pytest.raises(package.NerdistError, match="thread_count"):
            package.load(thread_count=0)
        with pytest.raises(package.NerdistError, match="runs on the CPU"):
            package.load().with_device("cuda")
        with pytest.raises(package.NerdistError, match="single string"):
            package.load().predict("text")
