"""The caches of a registered version's code. tests/jobs/test_train.py checks them in a real server."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from nerdist.tracking import code_caches


def test_import_writes_no_bytecode(tmp_path):
    (tmp_path / "package").mkdir()
    (tmp_path / "package/module.py").touch()
    code_caches.block_bytecode_caches(tmp_path)
    expected = set(tmp_path.rglob("*"))
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    subprocess.run([sys.executable, "-c", "import package.module"], cwd=tmp_path, env=environment, check=True)
    assert set(tmp_path.rglob("*")) == expected


@pytest.mark.parametrize("is_writable", [True, False])
def test_cache_directory_is_writable(tmp_path, monkeypatch, is_writable):
    if not is_writable:
        (tmp_path / "cache").touch()  # permissions would not restrict root
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(code_caches, "_create_cache_directory", code_caches._create_cache_directory.__wrapped__)
    locator = code_caches.KernelCacheLocator.from_function(test_import_writes_no_bytecode, __file__)
    assert Path(locator.get_cache_path()).is_dir()
    assert Path(locator.get_cache_path()).is_relative_to(tmp_path) == is_writable
