"""An exported model against the reference kernels."""

import pickle
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nerdist.corpus import Sentence
from nerdist.exporting.graphs.crf import build_crf_graph
from nerdist.exporting.runtime import predictor
from nerdist.exporting.runtime.sessions import Session, create_batches
from nerdist.kernels import INVALID_TRANSITION_SCORE, Kernels, Ragged
from nerdist.model import NestedModel
from nerdist.model.features.subword_table import SubwordSpelling, SubwordTable, join_subwords
from nerdist.model.features.tag_set import TagSet
from nerdist.model.tagger.composite import Delegate, add_delegates
from nerdist.model.tagger.decoder import SELECTED_MIN_SCORE_KEY
from nerdist.nesting import LabelLevel
from tests.exporting.models import (
    DOCUMENTS,
    TOKEN_LISTS,
    WORDS,
    assert_same_spans,
    create_tagger,
    export_files,
    get_scores,
    get_vectors,
)

pytestmark = pytest.mark.usefixtures("single_thread")
TWO_GROUPS = (("LOC", "PER"), ("ORG",))


@cache
def get_crf(label_count):
    tag_set = TagSet([f"L{index}" for index in range(label_count)])
    is_allowed = tag_set.get_allowed_transitions()
    scores = np.random.default_rng(0).normal(size=is_allowed.shape)
    transitions = np.where(is_allowed, scores, INVALID_TRANSITION_SCORE).astype(np.float32)
    with TemporaryDirectory() as directory:
        path = Path(directory, "crf.onnx")
        onnx.save_model(build_crf_graph(tag_set, transitions), path)
        return Session(path), transitions


def check_crf(label_count, lengths, scale, seed):
    session, transitions = get_crf(label_count)
    emissions = np.random.default_rng(seed).normal(0, scale, (sum(lengths), len(transitions) - 1)).astype(np.float32)
    tags, path_marginals, path_conditionals, log_marginals, log_beta = session.run(
        {"emissions": emissions, "token_counts": np.array(lengths)}
    )
    arguments = (torch.from_numpy(emissions), torch.from_numpy(transitions), Ragged.from_lengths(lengths))
    expected_path = Kernels().crf_decode(*arguments)
    is_inner_token = np.concatenate([np.arange(length) > 0 for length in lengths])
    assert tags.tolist() == expected_path.tags.tolist()
    np.testing.assert_allclose(path_marginals, expected_path.log_marginals, atol=1e-3)
    np.testing.assert_allclose(
        path_conditionals[is_inner_token], expected_path.log_conditionals[is_inner_token], atol=1e-3
    )
    np.testing.assert_allclose(
        np.exp([log_marginals, log_beta]), np.exp(Kernels().crf_posteriors(*arguments)), atol=1e-4
    )


@given(
    st.sampled_from([1, 2, 3, 17]),
    st.lists(st.integers(1, 7), min_size=1, max_size=4),
    st.sampled_from([1, 20]),
    st.integers(0),
)
def test_crf_matches_reference(label_count, lengths, scale, seed):
    check_crf(label_count, lengths, scale, seed)


def test_crf_long_sentence():
    check_crf(2, [2000], 10, 0)


@given(st.lists(st.integers(0, 200), max_size=30))
def test_batches_limit_padding(lengths):
    lengths = np.array(lengths, np.int64)
    batches = create_batches(lengths, max_padded_count=100, max_sequence_count=8)
    assert sorted(row for batch in batches for row in batch.rows) == list(range(lengths.sum()))
    for batch in batches:
        padded_count = len(batch.lengths) * batch.lengths.max()
        assert len(batch.lengths) == 1 or padded_count <= 100
        assert padded_count <= 2 * len(batch.rows)
        assert len(batch.lengths) <= 8


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"gates": True, "layers": 2},
        {"highways": False},
        {"char_hidden": 0},
        {"word_width": 0},
        {"word_hidden": 0},
        {"votes": 0},
        {"stored_settings": {SELECTED_MIN_SCORE_KEY: 0.1}},
    ],
    ids=str,
)
def test_settings(overrides, tmp_path):
    model = NestedModel([create_tagger(TWO_GROUPS, **overrides)])
    assert_same_spans(export_files(model, tmp_path).predict_spans(DOCUMENTS), model.predict_spans(DOCUMENTS))


@pytest.fixture(scope="module")
def model():
    return NestedModel([create_tagger([labels], vectors=get_vectors(), seed=len(labels)) for labels in TWO_GROUPS])


@pytest.fixture(scope="module")
def exported_model(model, tmp_path_factory):
    return export_files(model, tmp_path_factory.mktemp("export"))


@pytest.mark.parametrize("min_score", [0, 0.02, 0.3])
def test_threshold(model, exported_model, min_score):
    assert_same_spans(exported_model.predict_spans(DOCUMENTS, min_score), model.predict_spans(DOCUMENTS, min_score))


def test_votes_change_scores(exported_model):
    separate_sentences = [Sentence(tokens) for tokens in TOKEN_LISTS]
    assert exported_model.predict_spans(DOCUMENTS) != exported_model.predict_spans(separate_sentences)


def test_unusual_sentences(model, exported_model):
    token_lists = [[], [""], ["x" * 1000, "\ud800", "日本", "e\u0301"], [], WORDS * 3, []]
    sentences = [Sentence(tokens) for tokens in token_lists]
    assert_same_spans(exported_model.predict_spans(sentences), model.predict_spans(sentences))


@pytest.mark.parametrize("items", [[], [[]], [[], []]])
def test_no_tokens(model, exported_model, items):
    assert exported_model.predict(items) == model.predict(items)


def test_many_batches(model, exported_model, monkeypatch):
    monkeypatch.setattr(predictor, "_MAX_EMISSION_COUNT", 500)
    monkeypatch.setattr(predictor, "_BATCH_TOKEN_COUNT", 30)
    monkeypatch.setattr(predictor, "_CRF_BATCH_TRANSITION_COUNT", 1)
    assert_same_spans(exported_model.predict_spans(DOCUMENTS), model.predict_spans(DOCUMENTS))


def test_pickle(exported_model):
    assert pickle.loads(pickle.dumps(exported_model)).predict(TOKEN_LISTS) == exported_model.predict(TOKEN_LISTS)


def test_delegates(tmp_path):
    delegate = Delegate(create_tagger(vectors=get_vectors(), seed=1, layers=2), frozenset([LabelLevel("PER")]))
    model = NestedModel([add_delegates(create_tagger(), [delegate])])
    assert_same_spans(export_files(model, tmp_path).predict_spans(DOCUMENTS), model.predict_spans(DOCUMENTS))


def create_mixed_vectors():
    """Returns a table of whole words beside one of subwords, as a distilled student may have."""
    subwords = [bytes([byte]) for byte in range(32, 127)] + [b" the", b"er"]
    table = np.random.default_rng(0).normal(size=(len(subwords), 4)).astype(np.float16)
    block = SubwordTable(join_subwords(subwords), table, SubwordSpelling(), 1.0)
    return replace(get_vectors(), fingerprint="mixed", blocks=(*get_vectors().blocks, block))


def test_subword_vectors(tmp_path):
    model = NestedModel([create_tagger(vectors=create_mixed_vectors())])
    exported_model = export_files(model, tmp_path, max_vectors=len(WORDS))
    assert_same_spans(exported_model.predict_spans(DOCUMENTS), model.predict_spans(DOCUMENTS))


@pytest.fixture(scope="module")
def wide_models(tmp_path_factory):
    """A model whose matrices are large enough to be quantized, its quantized export, and the export's files."""
    model = NestedModel([create_tagger(vectors=create_mixed_vectors(), word_hidden=128)])
    directory = tmp_path_factory.mktemp("export")
    return model, export_files(model, directory, quantize=True), directory / "files"


def test_quantized_scores_are_close(wide_models):
    model, exported_model, _ = wide_models
    expected = get_scores(model.predict_marginals(DOCUMENTS, 0.2))
    actual = get_scores(exported_model.predict_marginals(DOCUMENTS, 0.01))
    errors = [abs(actual[key] - score) for key, score in expected.items()]
    assert 1e-4 < np.mean(errors) < 0.02


def test_quantized_result_ignores_other_documents(wide_models):
    _, exported_model, _ = wide_models
    separate_results = [spans for document in DOCUMENTS for spans in exported_model.predict_spans([document])]
    assert_same_spans(exported_model.predict_spans(DOCUMENTS), separate_results)


def test_graphs_are_standard_onnx(wide_models):
    paths = list(wide_models[2].rglob("*.onnx"))
    assert len(paths) == 3
    for path in paths:
        onnx.checker.check_model(path, full_check=True)
        assert [opset.domain for opset in onnx.load(path).opset_import] == [""]
