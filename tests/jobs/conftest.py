import pytest

from tests.jobs.harness import CliSandbox, FlatCorpus, write_flat_copy


@pytest.fixture
def sandbox(tmp_path):
    with CliSandbox(tmp_path) as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def flat_corpus(sample_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("flat")
    corpus = FlatCorpus(train=directory / "train.conll", dev=directory / "dev.conll")
    write_flat_copy(sample_directory / "train.jsonl", corpus.train)
    write_flat_copy(sample_directory / "dev.jsonl", corpus.dev)
    return corpus
