# ruff: noqa: F811
"""Saving and loading models at a URL."""

import itertools
from pathlib import Path

import pytest

from nerdist.config import load_settings
from nerdist.errors import NerdistError
from nerdist.files import check_output_is_not_input, to_path, upload_file
from nerdist.jobs.loading import open_model
from nerdist.jobs.planning.pretrained_resources import PretrainedResourceLoader
from nerdist.jobs.planning.request import get_default_model_name
from nerdist.jobs.pretrain import save_language_model
from nerdist.model import check_model_output, load_model, output_directory, read_vectors, save_model
from nerdist.model.embeddings.char_lm.embedder import read_char_lm
from nerdist.remote_files import iter_files
from tests.s3 import s3_bucket, s3_server  # noqa: F401

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
TOKENS = [["the", "Bank", "of", "Ombria", "grew"]]


@pytest.fixture(scope="module")
def earlier_model():
    return load_model(STORED_DIRECTORY / "2/model")


@pytest.fixture(scope="module")
def model():
    return load_model(STORED_DIRECTORY / "1/model")


@pytest.fixture
def url(s3_bucket, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return to_path(f"s3://{s3_bucket}/models/ner")


def fail_upload(monkeypatch, should_fail):
    def upload_or_fail(local_path, target):
        if should_fail(target):
            raise ConnectionResetError("connection lost")
        upload_file(local_path, target)

    monkeypatch.setattr(output_directory, "upload_file", upload_or_fail)


def test_round_trip(url, model, tmp_path):
    save_model(model, url)
    assert open_model(str(url)).predict(TOKENS) == model.predict(TOKENS)
    assert list(tmp_path.iterdir()) == []


def test_file_system_with_directories(model, tmp_path):
    url = to_path(f"memory://{tmp_path.name}/model")
    save_model(model, url)
    save_model(model, url)
    assert open_model(str(url)).compute_digest() == model.compute_digest()
    assert len(list(iter_files(url))) == 8


def test_replacement_deletes_earlier_files(url, earlier_model, model):
    save_model(earlier_model, url)
    save_model(model, url)
    assert open_model(url).compute_digest() == model.compute_digest()
    assert len(list(iter_files(url))) == 8


def test_downloaded_copy_opens(url, model, tmp_path):
    save_model(model, url)
    url.fs.get(url.path, str(tmp_path / "copy"), recursive=True)
    assert open_model(tmp_path / "copy").compute_digest() == model.compute_digest()


@pytest.mark.parametrize("subdirectory", ["", "/artifacts/model"])
def test_uploaded_legacy_directory_opens(url, earlier_model, subdirectory):
    url.fs.put(str(STORED_DIRECTORY / "2/model"), url.path + subdirectory, recursive=True)
    assert open_model(url).compute_digest() == earlier_model.compute_digest()


@pytest.mark.parametrize("failing_index", [0, 4, 7])
def test_failed_upload_keeps_earlier_model(url, earlier_model, model, monkeypatch, failing_index):
    save_model(earlier_model, url)
    indices = itertools.count()
    fail_upload(monkeypatch, lambda target: bool(target.suffix) and next(indices) == failing_index)
    with pytest.raises(NerdistError, match=r"Cannot write s3://.*connection lost"):
        save_model(model, url)
    assert open_model(url).compute_digest() == earlier_model.compute_digest()


def test_unfinished_upload_is_not_a_model(url, model, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(NerdistError, match="Cannot write"):
        fail_upload(patch, lambda target: target.name == "model.json")
        save_model(model, url)
    with pytest.raises(NerdistError, match="is not a nerdist model"):
        open_model(url)
    save_model(model, url)
    assert open_model(url).compute_digest() == model.compute_digest()


def test_damaged_object_is_named(url, model):
    save_model(model, url)
    damaged = url / next(name for name in iter_files(url) if name.endswith("1/weights.safetensors"))
    damaged.write_bytes(damaged.read_bytes()[:-4] + b"junk")
    with pytest.raises(NerdistError, match=f"^{damaged} is damaged"):
        open_model(url)


@pytest.mark.parametrize("key", ["models/ner/notes.txt", "models/ner"])
def test_other_objects_are_not_overwritten(url, model, s3_server, s3_bucket, key):
    s3_server.put_object(Bucket=s3_bucket, Key=key, Body=b"notes")
    with pytest.raises(NerdistError, match="another --output"):
        save_model(model, url)
    assert [entry["Key"] for entry in s3_server.list_objects_v2(Bucket=s3_bucket)["Contents"]] == [key]


def test_missing_bucket(s3_server):
    with pytest.raises(NerdistError, match="Cannot write s3://mistyped/model"):
        check_model_output(to_path("s3://mistyped/model"))
    assert "mistyped" not in {bucket["Name"] for bucket in s3_server.list_buckets()["Buckets"]}


def test_output_is_compared_with_inputs(url, model):
    save_model(model, url)
    check_output_is_not_input(url, "memory://train.jsonl", url.with_name("ner-2"))
    with pytest.raises(NerdistError, match="would overwrite the input"):
        check_output_is_not_input(url, f"{url}/")


@pytest.mark.parametrize("output", ["s3://bucket/models/ner/", "s3://ner", "sftp://me:secret@ner"])
def test_default_name(output):
    assert get_default_model_name(output) == "ner"


def test_language_model_round_trip(url):
    language_model = read_char_lm([str(STORED_DIRECTORY / "2/language-model")])
    for _ in range(2):
        output_directory.check_language_model_output(url)
        save_language_model(language_model, url)
    sources = PretrainedResourceLoader()(load_settings(None, {"language_model": str(url)}))
    assert sources.embedders[0].fingerprint == language_model.fingerprint


def test_word_vectors(url):
    (url / "vectors.txt").write_text("bank 1 2\nriver 3 4\n")
    vectors = read_vectors(str(url / "vectors.txt"), normalize_rows=False)
    assert vectors.blocks[0].table.tolist() == [[1, 2], [3, 4]]
