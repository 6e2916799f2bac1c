import os
import stat

import pytest

from nerdist.errors import NerdistError
from nerdist.files import check_output_is_not_input, write_atomically, write_durably, write_file


@pytest.fixture
def existing_directory(tmp_path):
    directory = tmp_path / "model"
    directory.mkdir()
    (directory / "old").touch()
    return directory


def test_interrupted_write_keeps_directory(tmp_path, existing_directory):
    with pytest.raises(KeyboardInterrupt), write_atomically(existing_directory) as staging_directory:
        staging_directory.mkdir()
        raise KeyboardInterrupt
    assert sorted(tmp_path.rglob("*")) == [existing_directory, existing_directory / "old"]


def test_directory_is_replaced_entirely(tmp_path, existing_directory):
    with write_atomically(existing_directory) as staging_directory:
        (staging_directory / "new").mkdir(parents=True)
    assert sorted(tmp_path.rglob("*")) == [existing_directory, existing_directory / "new"]


def test_durable_write_syncs_before_rename(tmp_path, monkeypatch):
    path = tmp_path / "checkpoint"
    sync_calls = []
    monkeypatch.setattr(
        os, "fsync", lambda descriptor: sync_calls.append((os.fstat(descriptor).st_size, path.exists()))
    )
    write_durably(path, b"abc")
    assert sync_calls == [(3, False)]
    assert path.read_bytes() == b"abc"


@pytest.mark.parametrize("output", ["data/train", "link", "data", "data/../data/train"])
def test_output_aliasing_input_raises(tmp_path, output):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/train").touch()
    (tmp_path / "link").symlink_to("data/train")
    with pytest.raises(NerdistError, match="would overwrite the input"):
        check_output_is_not_input(tmp_path / output, None, tmp_path / "data/train")


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_replaced_file_keeps_mode(tmp_path, mode):
    path = tmp_path / "predictions.jsonl"
    path.touch()
    path.chmod(mode)
    write_file(path, ["new"])
    assert path.read_text() == "new"
    assert stat.S_IMODE(path.stat().st_mode) == mode


def test_replaced_directory_keeps_modes(tmp_path):
    target = tmp_path / "model"
    target.mkdir(mode=0o700)
    (target / "model.json").touch(mode=0o600)
    with write_atomically(target) as staging_directory:
        staging_directory.mkdir()
        (staging_directory / "model.json").write_text("new")
    assert stat.S_IMODE(target.stat().st_mode) == 0o700
    assert stat.S_IMODE((target / "model.json").stat().st_mode) == 0o600
