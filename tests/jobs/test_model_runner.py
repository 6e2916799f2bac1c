"""A `ModelRunner` returns what the model does, and embeds each document once."""

# Imported fixtures are also parameter names.
# ruff: noqa: F811

import weakref
from dataclasses import replace

import pytest
import torch

import nerdist
from nerdist.corpus import Document, Sentence, flatten_documents
from nerdist.jobs.inference.chunks import map_chunks
from nerdist.jobs.inference.model_runner import ModelRunner
from nerdist.jobs.reporting import Reporter
from nerdist.model import IndexedCorpus, NestedModel
from nerdist.model.embeddings.char_lm.embedder import CharLmEmbedder, read_char_lm
from nerdist.model.evaluation import align_predictions
from nerdist.model.tagger import part as tagger_module
from nerdist.training import PretrainedResources, TrainingData, create_trainer
from tests.jobs.in_process import without_ray  # noqa: F401
from tests.support import FLAIR_FILES, TINY_SETTINGS, create_tiny_specs, load_sample_sentences

EMBEDDER = read_char_lm(FLAIR_FILES)
TRAIN = load_sample_sentences("train")[:600]
DEV = load_sample_sentences("dev")[:40]
DOCUMENTS = [Document(DEV[start : start + 4]) for start in range(0, len(DEV), 4)]


def count_tokens(sentences):
    return sum(len(sentence.tokens) for sentence in sentences)


@pytest.fixture(scope="module")
def tagger():
    base_spec = create_tiny_specs(epochs=3)[0]
    spec = TrainingData(TRAIN, DEV).create_spec(base_spec.settings, base_spec.groups, None, embedders=(EMBEDDER,))
    return spec.create_tagger(create_trainer(spec).fit(), PretrainedResources(embedders=(EMBEDDER,)))


@pytest.fixture
def embedded_counts(monkeypatch):
    """The token count of each corpus that is embedded."""
    counts = []
    embed = CharLmEmbedder.embed

    def record_count(embedder, corpus, kernels):
        counts.append(len(corpus.tokens))
        return embed(embedder, corpus, kernels)

    monkeypatch.setattr(CharLmEmbedder, "embed", record_count)
    return counts


@pytest.fixture
def runner(tmp_path, monkeypatch):
    """A runner with an empty cache, whose chunks have a few documents."""
    monkeypatch.setenv("NERDIST_STORAGE", str(tmp_path))
    monkeypatch.setattr(tagger_module, "EMBEDDING_CHUNK_TOKEN_COUNT", 150)
    return ModelRunner("cpu", Reporter())


def index_documents(documents):
    return IndexedCorpus.from_sentences(*flatten_documents(documents))


def remove_scores(spans_by_sentence):
    return [[span._replace(score=None) for span in spans] for spans in spans_by_sentence]


def test_alignment_equals_model(runner, tagger):
    model = NestedModel([tagger])
    expected = align_predictions(model, DOCUMENTS)
    assert any(pair.predicted for pair in expected)
    assert runner.align_predictions(model, DOCUMENTS) == expected


def test_no_documents(runner, tagger):
    assert runner.align_predictions(NestedModel([tagger]), []) == []


def test_corpus_prediction_equals_tagger(runner, tagger):
    corpus = index_documents(DOCUMENTS)
    expected = tagger.predict(corpus.with_empty_cache())
    runner.embed_corpus(EMBEDDER, corpus)
    assert remove_scores(runner.predict_corpus(tagger, corpus, {})[0]) == remove_scores(expected[0])


def test_only_new_documents_are_embedded(runner, tagger, embedded_counts):
    model = NestedModel([tagger])
    documents = [replace(document, sentences=[Sentence([]), *document.sentences]) for document in DOCUMENTS]
    expected = model.predict_spans(documents)
    runner.embed_corpus(EMBEDDER, index_documents(DOCUMENTS[::2]))
    embedded_counts.clear()
    assert remove_scores(runner.predict_spans(model, documents)) == remove_scores(expected)
    assert sum(embedded_counts) == len(index_documents(DOCUMENTS[1::2]).tokens)


def test_other_embedder_is_not_reused(runner, tagger, embedded_counts):
    other_embedder = CharLmEmbedder(EMBEDDER.metadata, {name: 2 * weight for name, weight in EMBEDDER.weights.items()})
    runner.embed_corpus(other_embedder, index_documents(DOCUMENTS))
    embedded_counts.clear()
    runner.predict_spans(NestedModel([tagger]), DOCUMENTS)
    assert sum(embedded_counts) == count_tokens(DEV)


def test_jobs_embed_dev_once(without_ray, embedded_counts):
    """The second job finds the cache, and scores the champion too."""
    nerdist.write([Document(TRAIN[:20])], "train.jsonl")
    nerdist.write(DOCUMENTS, "dev.jsonl")
    options = TINY_SETTINGS | {"epochs": 1, "shared": True, "language_model": list(FLAIR_FILES)}
    nerdist.train(train="train.jsonl", dev="dev.jsonl", output="model", **options)
    result = nerdist.tune(train="train.jsonl", dev="dev.jsonl", output="model", trials=1, **options)
    assert "its F1 is" in result.promotion
    assert sum(embedded_counts) == count_tokens(TRAIN[:20]) + count_tokens(DEV)


def test_gpu_driver_frees_networks(monkeypatch):
    """A network that the weights cache is gone by the time that the GPU's cache is emptied."""
    network_references = []
    live_counts = []

    def create_function(weights, device):
        weights["network"] = torch.nn.Identity()
        network_references.append(weakref.ref(weights["network"]))
        return weights["network"]

    def record_live_count():
        live_counts.append(sum(reference() is not None for reference in network_references))

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "empty_cache", record_live_count)
    weights = {}
    results = map_chunks(create_function, weights, [1], chunk_count=1, device="auto", reporter=Reporter(), name="test")
    assert list(results) == [1]
    assert live_counts == [0]
