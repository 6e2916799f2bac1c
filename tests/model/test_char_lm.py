"""Embeddings from character language models, and the reader of Flair's files."""

import json
import pickle
import zipfile
from pathlib import Path

import pytest
import torch

from nerdist.corpus import Sentence
from nerdist.errors import NerdistError
from nerdist.kernels import Kernels, select_kernels
from nerdist.model import IndexedCorpus
from nerdist.model.embeddings.char_lm import embedder as embedder_module
from nerdist.model.embeddings.char_lm.embedder import read_char_lm
from tests.support import FLAIR_FILES, load_sample_sentences

FORWARD_FILE, BACKWARD_FILE = FLAIR_FILES
FLAIR_OUTPUT = json.loads(Path(FORWARD_FILE).with_name("expected.json").read_text())


class TouchOnUnpickle:
    """Creates a file when an unrestricted unpickler loads it."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def embed_on_cpu(embedder, sentences):
    return embedder.embed(IndexedCorpus.from_sentences(sentences), select_kernels("cpu"))


@pytest.mark.parametrize("sources", [[FORWARD_FILE, BACKWARD_FILE], [BACKWARD_FILE, FORWARD_FILE]])
def test_embeddings_match_flair(sources):
    embedder = read_char_lm(sources)
    corpus = IndexedCorpus.from_sentences([Sentence(tokens) for tokens in [[], *FLAIR_OUTPUT["sentences"], []]])
    expected = torch.tensor(FLAIR_OUTPUT["embeddings"])
    torch.testing.assert_close(embedder.embed(corpus, Kernels()), expected, atol=1e-5, rtol=0)
    torch.testing.assert_close(embedder.embed(corpus, select_kernels("cpu")), expected, atol=5e-4, rtol=0)


def test_embeddings_are_independent_of_batch(monkeypatch):
    monkeypatch.setattr(embedder_module, "_CPU_BATCH_STATE_COUNT", 2000)
    embedder = read_char_lm(FLAIR_FILES)
    sentences = load_sample_sentences("dev")[:20]
    expected = torch.cat([embed_on_cpu(embedder, [sentence]) for sentence in sentences])
    assert torch.equal(embed_on_cpu(embedder, sentences), expected)


def test_long_sentence_is_split():
    tokens = ["a" * 300_000, *["be"] * 999]
    embeddings = embed_on_cpu(read_char_lm(FLAIR_FILES), [Sentence(tokens * 2)])
    assert len(embeddings) == 2000
    assert torch.equal(embeddings[:1000], embeddings[1000:])


@pytest.mark.parametrize("file_format", ["zip", "legacy", "pickle"])
def test_pickled_code_is_not_run(tmp_path, file_format):
    model_path = tmp_path / "model.pt"
    marker_path = tmp_path / "marker"
    content = {"state_dict": TouchOnUnpickle(marker_path)}
    if file_format == "pickle":
        model_path.write_bytes(pickle.dumps(content))
    else:
        torch.save(content, model_path, _use_new_zipfile_serialization=file_format == "zip")
    with pytest.raises(NerdistError, match="it asks to run"):
        read_char_lm([str(model_path), BACKWARD_FILE])
    assert not marker_path.exists()


def test_torchscript_is_not_run(tmp_path):
    model_path = tmp_path / "model.pt"
    torch.save({}, model_path)
    with zipfile.ZipFile(model_path, "a") as archive:
        archive.writestr("model/constants.pkl", pickle.dumps(()))  # the entry that marks TorchScript
    with pytest.raises(NerdistError, match="TorchScript"):
        read_char_lm([str(model_path), BACKWARD_FILE])


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        ([FORWARD_FILE], "a forward and a backward"),
        ([FORWARD_FILE, FORWARD_FILE], "a forward and a backward"),
        ([str(Path(__file__).parent)], "output of nerdist pretrain"),
        (["absent.pt"], "does not exist"),
        ([__file__, BACKWARD_FILE], "not a Flair language model"),
    ],
)
def test_invalid_source_is_reported(sources, message):
    with pytest.raises(NerdistError, match=message):
        read_char_lm(sources)
