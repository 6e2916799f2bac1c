"""The export command: its options, its check, and its output directory."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import nerdist
from nerdist import NerdistError
from nerdist.cli import main
from nerdist.exporting import model_files
from nerdist.exporting.exporter import export_model
from nerdist.exporting.runtime.vectors import QuantizedTable, quantize_rows
from nerdist.exporting.vector_files import limit_vectors
from nerdist.exporting.wheel import get_package_name
from nerdist.model import NestedModel, save_model
from nerdist.model.tagger.composite import Delegate, add_delegates
from tests.exporting.models import DOCUMENTS, create_tagger, get_vectors
from tests.support import create_random_vectors

pytestmark = pytest.mark.usefixtures("single_thread")


@pytest.fixture(scope="module")
def model():
    return NestedModel([create_tagger(vectors=get_vectors())])


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_command(model, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("nerdist.cli.configure_cli_process", lambda: None)
    monkeypatch.chdir(tmp_path)
    save_model(model, Path("model"))
    nerdist.write(DOCUMENTS, "dev.jsonl")
    with pytest.raises(SystemExit, match="0"):
        main(["export", "model", "tiny-ner", "--max-vectors", "5", "--dev", "dev.jsonl"])
    output = capsys.readouterr().out
    (wheel_path,) = Path("tiny-ner").glob("*.whl")
    assert f"{wheel_path}[text]" in output
    assert "tiny_ner.load()" in output
    assert "F1 on dev.jsonl" in output


def test_dev_scores(model, tmp_path):
    predicted_documents = model.annotate(DOCUMENTS)
    result = nerdist.export(model, tmp_path / "tiny", max_vectors=1, dev=predicted_documents)
    assert result.model_scores.f1 == 1
    assert 0 < result.export_scores.f1 < 1


def test_replaces_earlier_export(model, tmp_path):
    first_result = export_model(model, tmp_path / "tiny")
    second_result = export_model(NestedModel([create_tagger()]), tmp_path / "tiny")
    assert second_result.wheel_path != first_result.wheel_path
    assert list(tmp_path.rglob("*.whl")) == [second_result.wheel_path]
    assert not (tmp_path / "tiny/vectors").exists()


@pytest.mark.parametrize("name", ["notes.txt", "parts/0/other.onnx", "other-1.0-py3-none-any.whl", "export.json"])
def test_keeps_other_files(model, tmp_path, name):
    directory = tmp_path / "tiny"
    model_files.write_model_files(model, directory, package_name="tiny", max_vectors=None, quantize=False)
    (directory / name).write_text("[]")
    files = read_files(tmp_path)
    with pytest.raises(NerdistError, match="not part of an export"):
        export_model(model, directory)
    assert read_files(tmp_path) == files


def test_keeps_model_directory(model, tmp_path):
    save_model(model, tmp_path / "tiny")
    with pytest.raises(NerdistError, match="not part of an export"):
        nerdist.export(tmp_path / "tiny", tmp_path / "tiny")


def test_unusable_output(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("file").touch()
    for output, message in (("file", "not a directory"), (".", "in use"), ("memory://tiny", "must be local")):
        with pytest.raises(NerdistError, match=message):
            nerdist.export(model, output)


def test_failed_check_keeps_earlier_export(model, tmp_path, monkeypatch):
    export_model(model, tmp_path / "tiny")
    files = read_files(tmp_path)
    build_graph = model_files.build_crf_graph
    other_transitions = create_tagger(seed=1).predictor.get_transitions(0)
    monkeypatch.setattr(model_files, "build_crf_graph", lambda tag_set, _: build_graph(tag_set, other_transitions))
    with pytest.raises(NerdistError, match="failed its check"):
        export_model(model, tmp_path / "tiny")
    assert read_files(tmp_path) == files


UNSUPPORTED_PARTS = {
    "is layered": lambda: create_tagger(layered=True),
    "whole sentences": lambda: create_tagger(sentence_characters=True),
    "transformer": lambda: replace(create_tagger(), embedders=(object(),)),
    "other groups": lambda: replace(create_tagger(), input_groups=create_tagger([["ORG"]]).groups),
    "not a BiLSTM-CRF": lambda: SimpleNamespace(groups=create_tagger().groups),
    "because it is layered": lambda: add_delegates(
        create_tagger(), [Delegate(create_tagger(layered=True), frozenset())]
    ),
}


@pytest.mark.parametrize("reason", UNSUPPORTED_PARTS)
def test_unsupported_recipe(reason, tmp_path):
    with pytest.raises(NerdistError, match=f"LOC.PER.*{reason}.*Distil.*--teacher"):
        export_model(SimpleNamespace(parts=[UNSUPPORTED_PARTS[reason]()]), tmp_path / "tiny")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("max_vectors", [0, -1, 1.5, "10"])
def test_invalid_max_vectors(model, tmp_path, max_vectors):
    with pytest.raises(NerdistError, match="max_vectors must be a positive integer"):
        export_model(model, tmp_path / "tiny", max_vectors=max_vectors)


def test_package_name():
    assert get_package_name(Path("exports/Genia NER-v1.2/")) == "genia_ner_v1_2"


@pytest.mark.parametrize("name", ["2027", "class", "modèle", "nerdist", "NumPy", "json", "-"])
def test_invalid_package_name(name):
    with pytest.raises(NerdistError, match="named after the output directory"):
        get_package_name(Path(name))


def test_limit_keeps_first_and_required_words():
    words = ["the", "of", "rare", "Tuned", "last"]
    vectors = create_random_vectors(words)
    expected = vectors.look_up(words)
    actual = limit_vectors(vectors, 2, ["Tuned", "absent"]).look_up(words)
    is_kept = np.array([True, True, False, True, False])
    np.testing.assert_array_equal(actual.vectors[actual.indices], expected.vectors[expected.indices] * is_kept[:, None])


def test_quantization_error():
    table = np.random.default_rng(0).normal(size=(5000, 4)).astype(np.float16)
    table[1] = 0
    errors = np.abs(QuantizedTable(*quantize_rows(table))[np.arange(len(table))] - table)
    assert (errors <= np.abs(table).max(1, keepdims=True) / 250).all()
