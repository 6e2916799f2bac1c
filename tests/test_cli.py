"""The commands that need no model."""

import inspect
import json
import subprocess
import sys
from collections import Counter

import pytest

import nerdist
from nerdist import cli
from nerdist.corpus import get_sentences
from tests.http_server import http_server  # noqa: F401

PUBLIC_FUNCTIONS = [name for name in nerdist.__all__ if inspect.isfunction(getattr(nerdist, name))]
MALFORMED_COLUMNS = "New NNP B-LOC\nYork I-LOC\nis VBZ O\n"


@pytest.fixture(autouse=True)
def isolate_cli(tmp_path, monkeypatch):
    """Gives commands an empty working directory, and keeps pytest's signal handlers."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli, "configure_cli_process", lambda: None)


def get_exit_code(*arguments):
    """Runs a command in this process. Returns its exit status, or its error message."""
    with pytest.raises(SystemExit) as exit_info:
        cli.main([str(argument) for argument in arguments])
    return exit_info.value.code


@pytest.fixture
def run_command(capsys):
    """A function that runs a command that must succeed, and returns its standard output."""

    def run(*arguments):
        assert get_exit_code(*arguments) == 0
        return capsys.readouterr().out

    return run


def test_inspect_counts(run_command, sample_directory):
    paths = [sample_directory / "train.jsonl", sample_directory / "dev.jsonl"]
    summary = json.loads(run_command("inspect", *paths, "--json"))
    label_counts = Counter()
    for path in paths:
        for sentence in get_sentences(nerdist.read(path)):
            label_counts.update(span.label for span in sentence.entities)
    assert summary["sentences"] == 1400
    assert summary["labels"] == label_counts
    assert summary["entities"] == label_counts.total() > summary["nested"] > 0


def test_inspect_plans_groups(run_command, sample_directory):
    output = run_command("inspect", sample_directory / "train.jsonl", sample_directory / "dev.jsonl", "--json")
    summary = json.loads(output)
    assert summary["groups"] == [["LOC", "PER"], ["ORG"], ["ORG@2"]]
    assert summary["coverage"] == 1


def test_inspect_reports_partial_coverage(run_command, tmp_path):
    """One of the four entities is nested, so a single group covers three."""
    (tmp_path / "nested.conll").write_text("Ombria B-ORG B-LOC\nBank I-ORG O\n\nZora B-PER O\nin O O\nVel B-LOC O\n")
    assert "The groups cover 100.00% of the entities." in run_command("inspect", "nested.conll")
    output = run_command("inspect", "nested.conll", "--set", "groups=[[PER, ORG, LOC]]")
    assert "The groups cover 75.00% of the entities." in output
    assert output.count("Group ") == 1


def test_inspect_keeps_urls_differing_in_query(run_command, http_server):  # noqa: F811
    urls = [http_server.publish(f"/a.conll?key=secret{count}", b"Zora B-PER\n\n" * count) for count in (1, 2)]
    output = run_command("inspect", *urls, "--json")
    summary = json.loads(output)
    assert summary["sentences"] == 3
    assert summary["leaks"][0]["sentences"] == 2
    assert "secret" not in output


def test_converted_corpus_matches_source(run_command, sample_directory):
    run_command("convert", sample_directory / "dev.jsonl", "dev.conll", "--scheme", "bioes")
    scores = json.loads(run_command("evaluate", sample_directory / "dev.jsonl", "dev.conll", "--json"))
    assert scores["f1"] == 1


def test_labels_are_not_parsed_as_markup(run_command, tmp_path):
    (tmp_path / "scored.txt").write_text("a B-[/red]:smile: B-[/red]:smile:\nb B-X O\n")
    table = run_command("evaluate", "scored.txt")
    assert "[/red]:smile:" in table
    assert "66.67" in table


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("inspect broken.conll", "broken.conll:2:"),
        ("inspect broken.conll --tag-columns x", "numbers counted from 1"),
        ("convert broken.conll broken.conll", "would overwrite the input"),
        ("train --output m", "--train"),
        ("train --train broken.conll --output m --set epoch=1", "Did you mean 'epochs'"),
        ("train alined --train broken.conll --output m", "neither a file nor a shipped recipe"),
        ("train conll --only spansh --output m", "Did you mean 'spanish'"),
        ("predict absent broken.conll out.jsonl", "not a nerdist model"),
        ("ui", "no MLflow store"),
    ],
)
def test_user_error_creates_no_files(tmp_path, command, message):
    (tmp_path / "broken.conll").write_text(MALFORMED_COLUMNS)
    assert message in get_exit_code(*command.split())
    assert [path.name for path in tmp_path.iterdir()] == ["broken.conll"]


def test_user_error_exits_without_traceback(tmp_path):
    (tmp_path / "broken.conll").write_text(MALFORMED_COLUMNS)
    command = [sys.executable, "-m", "nerdist", "inspect", "broken.conll"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 1
    assert process.stderr.startswith("Error: broken.conll:2:")
    assert "Traceback" not in process.stderr


def test_help_imports_no_heavy_library():
    script = (
        "import sys, nerdist.cli; print({'torch', 'ray', 'mlflow', 'numpy', 'spacy', 'pydantic'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.parametrize("name", PUBLIC_FUNCTIONS)
def test_signature_is_inspectable(name):
    """Annotations name types that are imported only for type checking."""
    assert inspect.signature(getattr(nerdist, name)).parameters
