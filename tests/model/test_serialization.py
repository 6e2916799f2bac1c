"""Saving a model to a local directory, and loading it."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from nerdist.errors import NerdistError
from nerdist.model import NestedModel, check_model_output, load_model, save_model
from nerdist.training import train_tagger
from tests.support import create_random_vectors, create_tiny_specs, get_tiny_model, load_sample_sentences

TOKENS = [sentence.tokens for sentence in load_sample_sentences("test")]


@pytest.fixture
def model_directory(tmp_path):
    save_model(get_tiny_model(), tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture(scope="module")
def model_with_vectors():
    vectors = create_random_vectors(sorted({token for tokens in TOKENS for token in tokens}))
    specs = create_tiny_specs(vectors=vectors, epochs=1)
    return NestedModel([replace(train_tagger(spec), vectors=vectors) for spec in specs])


@pytest.fixture(scope="module")
def moved_directory(model_with_vectors, tmp_path_factory):
    parent = tmp_path_factory.mktemp("models")
    save_model(model_with_vectors, parent / "model")
    return (parent / "model").rename(parent / "moved")


def list_files(directory):
    return [path for path in directory.rglob("*") if path.is_file()]


def test_moved_model_predicts_the_same(model_with_vectors, moved_directory):
    assert load_model(moved_directory).predict(TOKENS) == model_with_vectors.predict(TOKENS)


def test_parts_share_one_vector_file(moved_directory):
    first_part, *other_parts = load_model(moved_directory).parts
    assert other_parts
    assert all(part.vectors is first_part.vectors for part in other_parts)
    assert len(list((moved_directory / "vectors").iterdir())) == 1


def test_files_are_json_and_safetensors(moved_directory):
    assert {path.suffix for path in list_files(moved_directory)} == {".json", ".safetensors"}


def test_files_have_equal_permissions(moved_directory):
    assert len({path.stat().st_mode for path in list_files(moved_directory)}) == 1


def test_open_model_can_be_replaced(model_directory):
    open_model = load_model(model_directory)
    replacement = NestedModel(get_tiny_model().parts[:1])
    save_model(replacement, model_directory)
    assert load_model(model_directory).groups == replacement.groups
    assert open_model.predict(TOKENS) == get_tiny_model().predict(TOKENS)


@pytest.mark.parametrize(
    "name", ["other/notes.txt", "other/model.json", "other", "model/notes.txt", "model/parts/0/notes.txt"]
)
def test_other_files_are_not_overwritten(model_directory, name):
    path = model_directory.parent / name
    path.parent.mkdir(exist_ok=True)
    path.write_text("{}")
    with pytest.raises(NerdistError, match="another --output"):
        save_model(get_tiny_model(), model_directory.parent / name.split("/")[0])
    assert path.read_text() == "{}"


def test_output_with_empty_subdirectory(tmp_path):
    (tmp_path / "project/data").mkdir(parents=True)
    with pytest.raises(NerdistError, match="is not a nerdist model"):
        check_model_output(tmp_path / "project")


@pytest.mark.parametrize(("output", "message"), [(".", "is in use"), ("/dev/null/model", "not a writable directory")])
def test_unusable_output_directory(tmp_path, monkeypatch, output, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(NerdistError, match=message):
        check_model_output(Path(output))


def test_newer_format_is_rejected(model_directory):
    (model_directory / "model.json").write_text(json.dumps({"nerdist_format": 99}))
    with pytest.raises(NerdistError, match=r"format 99.*Upgrade"):
        load_model(model_directory)


def test_loaded_model_recognizes_training_data(model_directory):
    model = load_model(model_directory)
    assert model.was_trained_on(load_sample_sentences("train")[500:700])
    assert not model.was_trained_on(load_sample_sentences("dev"))
