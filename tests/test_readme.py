"""The README's examples, run as they are written on a part of the sample, and the links of the docs."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from nerdist import read, write
from nerdist.corpus import Document, get_sentences
from tests.jobs.harness import CliSandbox, write_flat_copy
from tests.support import get_tiny_transformer, load_sample_sentences

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text()
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RELATIVE_LINK = re.compile(r"]\((?!http)([^)#]*)#?([^)]*)\)")


def get_code_blocks(language):
    return re.findall(f"```{language}\n(.*?)```", README, re.DOTALL)


def get_commands():
    """Returns the arguments of each `nerdist` command but `ui`, which runs until it is stopped."""
    lines = "".join(get_code_blocks("sh")).splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if re.match("nerdist (?!ui)", line)]


def get_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.fixture(scope="module")
def sandbox(sample_directory, tmp_path_factory, shared_ray):
    """A directory in which the README's commands have run."""
    with CliSandbox(tmp_path_factory.mktemp("readme")) as sandbox:
        for split in ("train", "dev", "test"):
            path = sandbox / f"{split}.conll"
            write_flat_copy(sample_directory / f"{split}.jsonl", path)
            write([Document(get_sentences(read(path))[:12])], path)
        texts = [" ".join(sentence.tokens) for sentence in load_sample_sentences("train")[-12:]]
        (sandbox / "articles.txt").write_text("\n".join(texts))
        shutil.copytree(get_tiny_transformer(), sandbox / "FacebookAI/xlm-roberta-base")  # replaces the download
        sandbox.copy_empty_database()
        with shared_ray.join():
            for arguments in get_commands():
                # Other tests start real processes for `train` and `predict`, whose imports take seconds.
                run_command = sandbox.invoke if arguments[0] in ("train", "predict") else sandbox.run
                run_command(*arguments)
        yield sandbox


@pytest.mark.integration
def test_readme_commands_predict_entities(sandbox):
    assert len(get_commands()) >= 3
    assert any(sentence.entities for sentence in get_sentences(read(sandbox / "predicted.jsonl")))


@pytest.mark.integration
def test_readme_program_runs(sandbox):
    [program] = get_code_blocks("python")
    subprocess.run([sys.executable, "-c", program], cwd=sandbox.directory, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for path, anchor in RELATIVE_LINK.findall(page.read_text()):
        linked_page = page.parent / (path or page.name)
        assert linked_page.exists(), path
        if anchor:
            assert anchor in get_anchors(linked_page), path
