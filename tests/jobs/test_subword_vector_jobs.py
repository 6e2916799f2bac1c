"""Training, retraining and merging a model that has a list of vector sources."""

import shutil
from pathlib import Path

import pytest

import nerdist
from tests.jobs.in_process import without_ray, write_tiny_corpus  # noqa: F401
from tests.support import TINY_SETTINGS, get_tiny_transformer


@pytest.mark.integration
@pytest.mark.usefixtures("without_ray")
def test_from_and_merge_need_no_sources():
    write_tiny_corpus()
    Path("words.txt").write_text("Anna 1 2\nleft 3 4\n")
    shutil.copytree(get_tiny_transformer(), "encoder")
    corpus = {"train": "train.conll", "dev": "dev.conll"}
    overrides = TINY_SETTINGS | {"epochs": 1, "vectors": ["words.txt", "encoder"]}
    nerdist.train(**corpus, output="first", set=overrides)
    expected = nerdist.load("first").parts[0].vectors
    Path("words.txt").unlink()
    shutil.rmtree("encoder")

    result = nerdist.train(**corpus, output="second", from_model="first")
    nerdist.merge(result.run_id, output="merged")

    for model in ("second", "merged", "models:/merged/1"):
        vectors = nerdist.load(model).parts[0].vectors
        assert (vectors.fingerprint, vectors.width) == (expected.fingerprint, 2 + 32)
