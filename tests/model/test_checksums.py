"""A damaged file of a stored model is detected, and named in the error."""

import re
import shutil
from pathlib import Path

import pytest

from nerdist.errors import NerdistError
from nerdist.jobs.pretrain import save_language_model
from nerdist.model import NestedModel, load_model, save_model
from nerdist.model.embeddings.char_lm.embedder import read_char_lm
from tests.damage import delete_file, flip_one_bit, truncate_file, zero_second_half

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"


@pytest.fixture(params=["1", "2"], ids=["word_vectors", "embedders"])
def legacy_directory(request, tmp_path):
    return Path(shutil.copytree(STORED_DIRECTORY / request.param / "model", tmp_path / "legacy"))


@pytest.fixture
def model_directory(legacy_directory, tmp_path):
    save_model(load_model(legacy_directory), tmp_path / "model")
    return tmp_path / "model"


def assert_error_names_file(directory, path, damage):
    content = path.read_bytes()
    damage(path)
    with pytest.raises(NerdistError, match=f"^{re.escape(str(path))} is damaged"):
        load_model(directory)
    path.write_bytes(content)


@pytest.mark.parametrize("damage", [zero_second_half, flip_one_bit, truncate_file, delete_file])
def test_damaged_file(model_directory, damage):
    paths = [path for path in model_directory.rglob("*") if path.is_file()]
    assert len(paths) >= 8
    for path in paths:
        if not (damage is delete_file and path.name == "model.json"):
            assert_error_names_file(model_directory, path, damage)


@pytest.mark.parametrize("damage", [zero_second_half, flip_one_bit])
def test_damaged_legacy_shared_weights(legacy_directory, damage):
    for path in (legacy_directory / "vectors").iterdir():
        assert_error_names_file(legacy_directory, path, damage)


def test_changed_setting(model_directory):
    def change_seed(path):
        path.write_text(path.read_text().replace('"seed": ', '"seed": 1'))

    assert_error_names_file(model_directory, model_directory / "parts/0/part.json", change_seed)


def test_intact_part_in_wrong_directory(model_directory):
    shutil.copytree(model_directory / "parts/0", model_directory / "parts/1", dirs_exist_ok=True)
    with pytest.raises(NerdistError, match=r"parts/1/part\.json is damaged"):
        load_model(model_directory)


def test_damaged_model_can_be_replaced(model_directory):
    model = NestedModel(load_model(model_directory).parts[:1])
    truncate_file(model_directory / "model.json")
    save_model(model, model_directory)
    assert load_model(model_directory).compute_digest() == model.compute_digest()


def test_damaged_language_model(tmp_path):
    model = read_char_lm([str(STORED_DIRECTORY / "2/language-model")])
    save_language_model(model, tmp_path / "lm")
    assert read_char_lm([str(tmp_path / "lm")]).fingerprint == model.fingerprint
    zero_second_half(tmp_path / "lm/language-model.safetensors")
    with pytest.raises(NerdistError, match=r"language-model\.safetensors is damaged"):
        read_char_lm([str(tmp_path / "lm")])
