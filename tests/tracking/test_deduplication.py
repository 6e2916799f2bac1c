"""Hard links between the weight files of runs and versions in a local store."""

import errno
import os
import shutil
from pathlib import Path

import mlflow
import pytest
from click.testing import CliRunner
from mlflow.cli import gc

import nerdist
from nerdist.model import load_model, save_model
from nerdist.tracking.database import parse_local_path
from nerdist.tracking.parts import log_parts
from nerdist.tracking.registry import register_model
from nerdist.tracking.store import MlflowStore
from tests.jobs.in_process import without_ray  # noqa: F401
from tests.support import load_sample_sentences

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("without_ray")]
MODEL = load_model(Path(__file__).parents[1] / "stored/3/model")  # it has shared weights
TOKENS = [sentence.tokens for sentence in load_sample_sentences("test")[:5]]


def create_version():
    """Logs and registers MODEL as a training does, and returns the run ids of its parts and the version."""
    store = MlflowStore()
    parent_run_id = store.client.create_run(store.experiment_id).info.run_id
    parts = {store.client.create_run(store.experiment_id).info.run_id: part for part in MODEL.parts}
    log_parts(store, parent_run_id, parts)
    version = register_model(store, parent_run_id, MODEL, "news")
    return list(parts), store.client.get_model_version("news", version)


def get_inodes(directory):
    return {path.stat().st_ino for path in Path(directory).rglob("*.safetensors")}


def check_version_is_intact(version):
    assert nerdist.load(f"models:/news/{version.version}").predict(TOKENS) == MODEL.predict(TOKENS)


def test_store_holds_one_copy_of_weights():
    save_model(MODEL, Path("output"))
    create_version()
    create_version()
    assert 0 < len(get_inodes("mlruns")) <= len(get_inodes("output"))
    assert not any(path.is_symlink() for path in Path("mlruns").rglob("*"))


def test_garbage_collection_keeps_other_versions():
    part_run_ids, first = create_version()
    _, second = create_version()
    store = MlflowStore()
    store.client.delete_model_version("news", first.version)
    store.client.delete_logged_model(parse_local_path(first.source).parent.name)
    for run_id in [first.run_id, second.run_id, *part_run_ids]:
        store.client.delete_run(run_id)
    result = CliRunner().invoke(gc, [f"--backend-store-uri={store.uri}", f"--tracking-uri={store.uri}"])
    mlflow.set_tracking_uri(None)  # the command sets it for the whole process
    assert result.exit_code == 0, result.output
    assert not get_inodes(parse_local_path(first.source))
    assert not get_inodes(Path("mlruns", first.run_id))
    check_version_is_intact(second)


def test_copied_version_is_self_contained():
    _, version = create_version()
    shutil.copytree(parse_local_path(version.source), "copy", symlinks=True)
    shutil.rmtree("mlruns")
    assert nerdist.load("copy/artifacts/model").predict(TOKENS) == MODEL.predict(TOKENS)


def test_logging_again_does_not_change_version():
    part_run_ids, version = create_version()
    log_parts(MlflowStore(), version.run_id, {part_run_ids[0]: MODEL.parts[1]})
    check_version_is_intact(version)


def test_damaged_file_is_not_linked():
    _, damaged_version = create_version()
    for path in parse_local_path(damaged_version.source).rglob("*.safetensors"):
        path.write_bytes(path.read_bytes()[:-8] + b"damaged!")
    check_version_is_intact(create_version()[1])


def test_file_system_without_hard_links(monkeypatch):
    def reject_link(*arguments):
        raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    monkeypatch.setattr(Path, "hardlink_to", reject_link)
    check_version_is_intact(create_version()[1])
    assert not list(Path("mlruns").rglob(".nerdist-*"))
