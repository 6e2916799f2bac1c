"""The GPU check command, on a CPU. The corpora lack NKJP, so the check of its groups fails."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.gpu_check.__main__ import main

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def reduced_table(corpora_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("corpora")
    (directory / "conll2003").symlink_to(corpora_directory / "conll2003")
    command = [sys.executable, "-m", "benchmarks.gpu_check", directory, "--reduced"]
    return subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)


def test_reduced_check_reports_every_row(reduced_table):
    for text in ("dev F1", "resumed", "cuDNN", "× plain", "as streams", "as processes", "× transformers"):
        assert text in reduced_table
    assert reduced_table.count("| no failure | yes |") == 2


def test_reduced_check_continues_after_failure(reduced_table):
    failed_rows = [row for row in reduced_table.splitlines() if "failed with" in row]
    assert failed_rows == ["| groups | failed with NerdistError |  | **no** |"]


def test_failed_subprocess_is_reported(tmp_path, capsys):
    main([str(tmp_path), "--only", "groups"])
    assert "| groups | failed with exit status 1 |  | **no** |" in capsys.readouterr().out
