"""Embeddings from Hugging Face encoders. The transformers library is imported late, as that takes several seconds."""

import os
import sys

import pytest
import torch

from nerdist.config import load_settings
from nerdist.corpus import Document, Sentence, flatten_documents
from nerdist.errors import NerdistError
from nerdist.kernels import Kernels, select_kernels
from nerdist.model import IndexedCorpus
from nerdist.model.embeddings.transformer.embedder import TransformerEmbedder, read_transformer
from nerdist.model.embeddings.transformer.encoder import _SkipInitializationMode
from tests.support import get_tiny_transformer, load_sample_documents

WORDS = ["Zażółć", "the", "Ombrian", "bank", "'s", "1,234", "shares", "."]
HUB_MODELS = ["google-bert/bert-base-cased", "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"]
MODERNBERT_CONFIG = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "pad_token_id": 0,
    "bos_token_id": 2,
    "eos_token_id": 3,
    "cls_token_id": 2,
    "sep_token_id": 3,
}
XLNET_CONFIG = {"d_model": 32, "d_inner": 48, "n_layer": 2, "n_head": 2, "d_head": 16}


def create_embedder(name=None, **overrides):
    return read_transformer(load_settings(None, {"transformer": name or get_tiny_transformer(), **overrides}))


def index_passages(passages):
    return IndexedCorpus.from_sentences(*flatten_documents(passages))


def compute_reference_states(name, words, *, layer_count):
    """Returns the states of each word's subwords, as the transformers library computes them for one sequence."""
    from transformers import AutoModel, AutoTokenizer

    encoding = AutoTokenizer.from_pretrained(name, add_prefix_space=True)(words, is_split_into_words=True)
    model = AutoModel.from_pretrained(name, num_hidden_layers=layer_count).half().float()
    with torch.no_grad():
        states = model(torch.tensor([encoding["input_ids"]])).last_hidden_state[0]
    subword_spans = map(encoding.word_to_tokens, range(len(words)))
    return [states[span.start : span.end] for span in subword_spans]


@pytest.mark.integration
@pytest.mark.parametrize("name", HUB_MODELS)
def test_stored_hub_model_matches_transformers(name, tmp_path):
    try:
        embedder = create_embedder(name, transformer_layers=1)
    except NerdistError:
        if os.environ.get("NERDIST_REQUIRE_HUB"):
            raise
        pytest.skip("needs the Hugging Face hub")
    embedder = TransformerEmbedder.load(embedder.save(tmp_path), embedder.fingerprint)
    document = Document([Sentence(WORDS[:3]), Sentence(WORDS[3:])])
    padded_sentence = Sentence(WORDS[:1])
    actual = embedder.embed(index_passages([document, padded_sentence]), select_kernels("cpu"))
    expected = torch.stack([states.mean(0) for states in compute_reference_states(name, WORDS, layer_count=1)])
    torch.testing.assert_close(actual[:-1], expected, atol=0.02, rtol=0)


@pytest.mark.parametrize(("pooling", "subword_index"), [("first", 0), ("last", -1)])
def test_pooling_selects_subword(pooling, subword_index):
    reference_states = compute_reference_states(get_tiny_transformer(), WORDS, layer_count=2)
    expected = torch.stack([states[subword_index] for states in reference_states])
    actual = create_embedder(pooling=pooling).embed(index_passages([Sentence(WORDS)]), Kernels())
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("context", [True, False])
def test_context_is_limited_to_document(context):
    embedder = create_embedder(context=context, window=48)
    kernels = select_kernels("cpu")
    documents = load_sample_documents("dev")[:4]
    sentences, _ = flatten_documents(documents)
    actual = embedder.embed(index_passages(documents), kernels)
    by_document = torch.cat([embedder.embed(index_passages([document]), kernels) for document in documents])
    by_sentence = embedder.embed(IndexedCorpus.from_sentences(sentences), kernels)
    torch.testing.assert_close(actual, by_document, atol=1e-3, rtol=0)
    assert torch.allclose(actual, by_sentence, atol=1e-3) != context


@pytest.fixture
def unusual_corpus():
    words = ["[SEP]", "", "\u200b", "x" * 300_000, *["bank"] * 2000]
    return IndexedCorpus.from_sentences([Sentence([]), Sentence(words)])


def test_every_token_gets_an_embedding(unusual_corpus):
    embeddings = create_embedder().embed(unusual_corpus, select_kernels("cpu"))
    assert len(embeddings) == 2004
    assert embeddings.isfinite().all()


def test_token_with_unpaired_surrogate_gets_an_embedding():
    assert len(create_embedder().embed(index_passages([Sentence(["Ombria", "\ud83d"])]), Kernels())) == 2


def test_special_token_text_is_ordinary(unusual_corpus):
    embedder = create_embedder()
    subwords = embedder.create_encoder(Kernels(), trainable=False).tokenize_corpus(unusual_corpus)
    assert embedder.metadata["closing"][0] not in subwords.ids


def test_missing_model_is_reported(tmp_path):
    with pytest.raises(NerdistError, match="Give a name on the hub, or a directory"):
        create_embedder(str(tmp_path))


@pytest.mark.parametrize(("fraction", "expected"), [(0.1, 1), (0.5, 1), (0.9, 2)])
def test_fraction_of_layers_is_rounded(fraction, expected):
    assert create_embedder(transformer_layers=fraction).metadata["config"]["num_hidden_layers"] == expected


def test_too_many_layers_are_reported():
    with pytest.raises(NerdistError, match="transformer_layers cannot be 3"):
        create_embedder(transformer_layers=3)


def test_missing_extra_is_reported(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(NerdistError, match=r"pip install 'nerdist\[transformers\]'"):
        create_embedder(str(tmp_path))


@pytest.mark.parametrize(("model_type", "options"), [("modernbert", MODERNBERT_CONFIG), ("xlnet", XLNET_CONFIG)])
def test_architecture_matches_transformers(model_type, options, tmp_path):
    from transformers import AutoConfig, AutoModel, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(get_tiny_transformer())
    tokenizer.save_pretrained(tmp_path)
    config = AutoConfig.for_model(model_type, vocab_size=len(tokenizer), initializer_range=0.15, **options)
    AutoModel.from_config(config).save_pretrained(tmp_path)
    reference = AutoModel.from_pretrained(tmp_path).half().float()
    sentences = [["the", "."], ["."], ["the"], [".", "the"]]  # a padded batch of 4 by 4 subwords
    expected = []
    for words in sentences:
        input_ids = torch.tensor([tokenizer(words, is_split_into_words=True)["input_ids"]])
        expected.append(reference(input_ids).last_hidden_state[0, 1:-1].detach())
    corpus = IndexedCorpus.from_sentences([Sentence(words) for words in sentences])
    actual = create_embedder(str(tmp_path)).embed(corpus, Kernels())
    torch.testing.assert_close(actual, torch.cat(expected), atol=1e-3, rtol=0)


def test_rejection_sampling_terminates():
    weight = torch.nn.Parameter(torch.full((100,), 1e9))
    with _SkipInitializationMode():
        assert torch.full((100,), 1e9).normal_().abs().max() < 10  # otherwise the next line would never return
        torch.nn.init.trunc_normal_(weight, a=-2, b=2)
