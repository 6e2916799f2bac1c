"""Prediction from files: in memory, in chunks, and on Ray Data."""

import datetime
import gzip
import json
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pyarrow
import pytest
import torch
from pyarrow import parquet

import nerdist
from nerdist.corpus import chunking
from nerdist.jobs.prediction import job
from nerdist.jobs.reporting import Reporter
from nerdist.model import save_model
from tests.http_server import http_server  # noqa: F401
from tests.jobs.harness import kill_process_tree
from tests.support import get_tiny_model, load_sample_sentences

TEXTS = [" ".join(sentence.tokens) for sentence in load_sample_sentences("test")]
RECORD_COUNT = 60
# Runs the command with chunks of about 200 records.
SMALL_CHUNK_CLI = """
from nerdist.cli import main
from nerdist.corpus import chunking

chunking.CHUNK_SIZE = 25_000
main()
"""


class RecordingReporter(Reporter):
    """Records messages and counts tagged chunks. Raises KeyboardInterrupt after chunk number `interrupt_after`."""

    def __init__(self, interrupt_after=None):
        self.interrupt_after = interrupt_after
        self.chunk_count = 0
        self.messages = []

    def log_message(self, text):
        self.messages.append(text)

    def report_prediction_progress(self, token_count, fraction):
        self.chunk_count += 1
        if self.chunk_count == self.interrupt_after:
            raise KeyboardInterrupt


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("saved") / "model"
    save_model(get_tiny_model(), directory)
    return directory


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunking, "CHUNK_SIZE", 1000)


@pytest.fixture
def source(tmp_path):
    return write_records(tmp_path / "in.jsonl", RECORD_COUNT)


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out.jsonl"


def write_records(path, count, malformed_ids=()):
    """Writes `count` records in documents of three. Every seventh text is empty."""
    with path.open("w") as file:
        for record_id in range(count):
            text = TEXTS[record_id % len(TEXTS)] if record_id % 7 else ""
            record = {"id": record_id, "doc": record_id // 3, "text": text}
            print("{oops" if record_id in malformed_ids else json.dumps(record), file=file)
    return path


def read_records(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def interrupt_job(model, source, output, chunk_count):
    with pytest.raises(KeyboardInterrupt):
        nerdist.predict(model, source, output, workers=0, reporter=RecordingReporter(interrupt_after=chunk_count))
    assert not output.exists()


def resume_job(model, source, output, **options):
    """Finishes a job, and compares its output with a fresh job's. Returns its stats and its number of reused chunks."""
    resumed = RecordingReporter()
    fresh = RecordingReporter()
    expected_output = output.with_name("expected.jsonl")
    stats = nerdist.predict(model, source, output, workers=0, reporter=resumed, **options)
    nerdist.predict(model, source, expected_output, workers=0, reporter=fresh, **options)
    assert read_records(output) == read_records(expected_output)
    return stats, fresh.chunk_count - resumed.chunk_count


def summarize_example(sentence):
    return sentence.tokens, [(span.start, span.end, span.label, round(span.score, 2)) for span in sentence.entities]


@pytest.mark.parametrize(
    "name", ["out.jsonl", "out.jsonl.gz", "out.json", "out.csv", "out.tsv", "out.parquet", "out.spacy"]
)
def test_chunked_output_equals_in_memory(model, source, tmp_path, small_chunks, name):
    expected_stats = nerdist.predict(model, source, tmp_path / name, show=2)
    expected_documents = nerdist.read(tmp_path / name)
    stats = nerdist.predict(model, source, tmp_path / name, workers=0, show=2)
    assert nerdist.read(tmp_path / name) == expected_documents
    assert replace(stats, examples=[]) == replace(expected_stats, examples=[])
    assert list(map(summarize_example, stats.examples)) == list(map(summarize_example, expected_stats.examples))
    assert (stats.records, len(stats.examples)) == (RECORD_COUNT, 2)
    assert stats.entities > 0
    assert {path.name for path in tmp_path.iterdir()} == {"in.jsonl", name}


@pytest.mark.parametrize("workers", [None, 0])
def test_parquet_keeps_other_columns(model, tmp_path, small_chunks, workers):
    days = [None] * 40 + [datetime.date(2020, 1, 2)]
    table = pyarrow.table({"id": range(41), "day": days, "text": [None, *TEXTS[:40]]})
    parquet.write_table(table, tmp_path / "in.parquet")
    nerdist.predict(model, tmp_path / "in.parquet", tmp_path / "out.parquet", workers=workers)
    output_table = parquet.read_table(tmp_path / "out.parquet")
    assert output_table.select(["id", "day"]) == table.select(["id", "day"])
    assert any(output_table["entities"].to_pylist())


def test_malformed_record_is_rejected(model, sandbox):
    source = write_records(sandbox / "in.jsonl", 9, malformed_ids=[4])
    console_output = sandbox.invoke("predict", model, source, "out.jsonl", status=3)
    assert "in.jsonl:5: not valid JSON" in console_output
    assert "out.jsonl.rejected.jsonl" in console_output
    assert [record["id"] for record in read_records(sandbox / "out.jsonl")] == [0, 1, 2, 3, 5, 6, 7, 8]
    [rejected] = read_records(sandbox / "out.jsonl.rejected.jsonl")
    assert (rejected["line"], rejected["record"]) == (5, "{oops")


def test_stale_rejected_file_is_deleted(model, source, output):
    rejected_path = output.with_name("out.jsonl.rejected.jsonl")
    rejected_path.touch()
    nerdist.predict(model, source, output)
    assert not rejected_path.exists()


def test_fully_malformed_input_keeps_output(model, tmp_path, output):
    output.write_text("previous")
    source = write_records(tmp_path / "in.jsonl", 1, malformed_ids=[0])
    with pytest.raises(nerdist.NerdistError, match=r"in\.jsonl:1: not valid JSON"):
        nerdist.predict(model, source, output)
    assert output.read_text() == "previous"


@pytest.mark.parametrize(
    ("record_count", "min_score", "expected_reused_count"),
    [(RECORD_COUNT, 0, 2), (RECORD_COUNT, 0.9, 0), (RECORD_COUNT + 1, 0, 2), (2, 0, 0)],
)
def test_only_unchanged_chunks_are_reused(
    model, source, output, small_chunks, record_count, min_score, expected_reused_count
):
    interrupt_job(model, source, output, 2)
    write_records(source, record_count)
    _, reused_count = resume_job(model, source, output, min_score=min_score)
    assert reused_count == expected_reused_count


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("1.chunk", lambda content: content[: content.index(b"\n") + 1]),
        ("1.chunk", lambda content: content.replace(b"a", b"e")),
        ("1.chunk", None),
        ("1.json", lambda content: content[:-9]),
        ("1.json", lambda content: content.replace(b'"counts": [', b'"counts": [1')),
        ("1.json", lambda content: b"[]"),
    ],
)
def test_damaged_chunk_is_recomputed(model, source, output, small_chunks, name, damage):
    interrupt_job(model, source, output, 3)
    [path] = output.parent.glob(f".out.jsonl.unfinished/*/{name}")
    if damage:
        path.write_bytes(damage(path.read_bytes()))
    else:
        path.unlink()
    stats, reused_count = resume_job(model, source, output)
    assert (stats.records, reused_count) == (RECORD_COUNT, 2)


def test_damage_during_job_fails_it(model, source, output, small_chunks):
    class TruncatingReporter(Reporter):
        def report_prediction_progress(self, token_count, fraction):
            next(output.parent.glob(".out.jsonl.unfinished/*/0.chunk")).write_bytes(b"")

    with pytest.raises(nerdist.NerdistError, match=r"Chunk 0 .* damaged"):
        nerdist.predict(model, source, output, workers=0, reporter=TruncatingReporter())
    assert not output.exists()


def test_resume_after_http_content_changed(model, source, output, small_chunks, http_server):  # noqa: F811
    content = source.read_bytes()
    url = http_server.publish("/in.jsonl", content)
    interrupt_job(model, url, output, 3)
    http_server.publish("/in.jsonl", content.replace(b'"id"', b'"no"'))  # the same length, and no ETag
    nerdist.predict(model, url, output, workers=0)
    assert [record.get("no") for record in read_records(output)] == list(range(RECORD_COUNT))


@pytest.mark.parametrize("workers", [None, 0])
def test_formats_and_device_are_reported(model, tmp_path, output, workers):
    input_directory = tmp_path / "in"
    input_directory.mkdir()
    (input_directory / "a.txt").write_text("Alice:\tZora left Ombria.\n")
    write_records(input_directory / "b.jsonl", 2)
    reporter = RecordingReporter()
    stats = nerdist.predict(model, input_directory, output, workers=workers, device="cpu", reporter=reporter)
    assert stats.formats == {"text": 1, "jsonl": 1}
    assert stats.devices == ["CPU"]
    assert "a.txt as text" in reporter.messages[0]
    assert "Tagging on CPU." in reporter.messages


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
@pytest.mark.parametrize(("device", "message"), [("cuda", "cannot use a GPU"), ("tpu", "Unknown device")])
@pytest.mark.parametrize("workers", [None, 0])
def test_unavailable_device_raises(model, source, output, device, message, workers):
    with pytest.raises(nerdist.NerdistError, match=message):
        nerdist.predict(model, source, output, device=device, workers=workers)


def test_compressed_input_is_streamed(model, tmp_path, output, small_chunks, monkeypatch):
    monkeypatch.setattr(job, "_MAX_IN_MEMORY_CHARACTERS", 5000)
    source = tmp_path / "in.jsonl.gz"
    source.write_bytes(gzip.compress(b'{"text": "Zora left Ombria."}\n' * 1000))
    with pytest.raises(KeyboardInterrupt):
        nerdist.predict(model, source, output, reporter=RecordingReporter(interrupt_after=2))
    assert len(list(tmp_path.glob(".out.jsonl.unfinished/*/*.chunk"))) == 2


def test_text_file_offsets_include_crlf(model, tmp_path, output):
    text = "\r\n".join(TEXTS[:9])
    (tmp_path / "in.txt").write_text(text, newline="")
    nerdist.predict(model, tmp_path / "in.txt", output)
    [record] = read_records(output)
    assert record["text"] == text
    assert record["entities"]
    assert all(text[entity["start"] : entity["end"]] == entity["text"] for entity in record["entities"])


def test_html_shows_every_entity(model, tmp_path):
    (tmp_path / "in.txt").write_text("\r\n".join(TEXTS[:9]), newline="")
    stats = nerdist.predict(model, tmp_path / "in.txt", tmp_path / "out.html")
    assert (tmp_path / "out.html").read_text().count('<i class="bar" ') == stats.entities > 0


@pytest.mark.integration
def test_killed_ray_job_resumes(model, sandbox, shared_ray, monkeypatch):
    record_count = 10_000
    source = write_records(sandbox / "in.jsonl", record_count, malformed_ids=[5])
    arguments = ["predict", model, source.name, "out.jsonl", "--workers=2"]
    (sandbox / "small_chunk_cli.py").write_text(SMALL_CHUNK_CLI)
    process = sandbox.start(*arguments, module="small_chunk_cli")
    while not (manifests := list(sandbox.directory.glob(".out.jsonl.unfinished/*/*.json"))):
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.02)
    kill_process_tree(process)
    assert not (sandbox / "out.jsonl").exists()

    monkeypatch.setattr(chunking, "CHUNK_SIZE", 25_000)
    with shared_ray.join():
        console_output = sandbox.invoke(*arguments, status=3)
    for message in ("Resuming", "2 workers", "Tagging on", "in.jsonl:6:"):
        assert message in console_output
    assert not manifests[0].exists()
    output_ids = [record["id"] for record in read_records(sandbox / "out.jsonl")]
    assert output_ids == [record_id for record_id in range(record_count) if record_id != 5]
    nerdist.predict(model, source, sandbox / "in_memory.jsonl")
    assert (sandbox / "out.jsonl").read_bytes() == (sandbox / "in_memory.jsonl").read_bytes()


@pytest.mark.integration
def test_driver_reads_input_for_ray(model, sandbox, shared_ray):
    """Only the driver can read its standard input, as only it has the shell's credentials."""
    content = write_records(sandbox / "in.jsonl", 20_000).read_bytes() + b'{"text": "caf\xe9"}\n'
    command = [sys.executable, "-m", "nerdist", "predict", model, "/dev/stdin", "out.jsonl"]
    command += ["--workers=1", "--device=cpu"]
    with shared_ray.join():
        process = subprocess.run(command, cwd=sandbox.directory, input=content, capture_output=True, timeout=300)
    console_output = process.stderr.decode()
    assert process.returncode == 1, console_output
    assert "Traceback" not in console_output
    for message in ("1 worker", "Tagging on CPU.", "stdin:20001: this is not utf-8"):
        assert message in console_output
    assert not (sandbox / "out.jsonl").exists()


@pytest.mark.parametrize("workers", [None, 0])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("b.txt", "ok\nZo\xeb left.".encode("latin-1")),
        ("b.txt", "Zora left.".encode("utf-16")),
        ("b.png", b"\x89PNG\r\n\x1a\n\0\0"),
        ("b.jsonl", '{"text": "Zo\xeb"}'.encode("latin-1")),
        ("b.csv", "text\nZo\xeb\n".encode("latin-1")),
        ("b.conll", "Zo\xeb O\n".encode("latin-1")),
    ],
    ids=["latin-1", "utf-16", "binary", "jsonl", "csv", "columns"],
)
def test_undecodable_file_is_rejected(model, tmp_path, output, name, content, workers):
    directory = tmp_path / "in"
    directory.mkdir()
    (directory / "a.txt").write_text("Zora left.")
    (directory / name).write_bytes(content)
    (directory / "c.txt").write_text("Ombria grew.")
    stats = nerdist.predict(model, directory, output, workers=workers)
    assert [record["doc"] for record in read_records(output)] == ["a.txt", "c.txt"]
    (rejected,) = read_records(Path(stats.rejected_file))
    assert rejected["file"] == str(directory / name)
    assert rejected["error"].endswith("The file is not tagged.")
    with pytest.raises(nerdist.NerdistError, match="--encoding"):
        nerdist.predict(model, directory / name, output)


def test_file_is_tagged_up_to_undecodable_line(model, tmp_path, output):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.jsonl").write_bytes(b'{"text": "Zora left."}\n' * 4000 + b'{"text": "\xeb"}\n')
    stats = nerdist.predict(model, tmp_path / "in", output)
    (rejected,) = stats.first_rejected
    assert (stats.records, rejected.line) == (4000, 4001)
    assert rejected.error.endswith("The rest of the file is not tagged.")
