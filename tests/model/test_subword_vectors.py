"""Word vectors from an encoder's subword table, and lists of vector sources."""

import pickle
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nerdist.config import load_settings
from nerdist.errors import NerdistError
from nerdist.jobs.planning.pretrained_resources import PretrainedResourceLoader
from nerdist.model import NestedModel, WordVectors, load_model, read_vectors, save_model
from nerdist.model.embeddings import subword_reader
from nerdist.model.features.subword_table import SubwordSpelling, SubwordTable, join_subwords
from nerdist.training import train_tagger
from tests.support import create_random_vectors, create_tiny_spec, get_tiny_transformer, load_sample_sentences

SUBWORDS = [" Lon", "don", " L", "on", " US", " ", "ż"]
TOKENIZER_WORDS = ["river", "rivers", "bank", "żółw", "Bank", "a", "."]
TEXTS = st.text("abż ", max_size=6)


def create_table(subwords=SUBWORDS, *, norm=None):
    """Returns a table in which `subwords[i]` has the vector [i, 1]."""
    table = np.array([[index, 1] for index in range(len(subwords))], np.float16).reshape(-1, 2)
    return SubwordTable(join_subwords([subword.encode() for subword in subwords]), table, SubwordSpelling(), norm)


def look_up_vectors(vectors, words):
    _, indices, table = vectors.look_up(words)
    return table[indices].tolist()


def split_by_brute_force(text, subwords):
    matches = [subword for subword in subwords if text.startswith(subword)]
    if not matches:
        return split_by_brute_force(text[1:], subwords) if text else []
    longest = max(matches, key=len)
    return [subwords.index(longest), *split_by_brute_force(text[len(longest) :], subwords)]


def train_tokenizer(kind):
    from tokenizers import implementations

    tokenizer = {
        "wordpiece": implementations.BertWordPieceTokenizer,
        "byte_level": lambda: implementations.ByteLevelBPETokenizer(add_prefix_space=True),
        "sentencepiece": implementations.SentencePieceBPETokenizer,
        "word_end": implementations.CharBPETokenizer,
    }[kind]()
    tokenizer.train_from_iterator(TOKENIZER_WORDS * 3, show_progress=False)
    return tokenizer


def save_encoder(directory, tokenizer, *, width=8):
    """Saves a random BERT with `tokenizer`, and returns its input embeddings."""
    from tokenizers import Tokenizer
    from transformers import BertConfig, BertModel, PreTrainedTokenizerFast

    PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(tokenizer.to_str())).save_pretrained(directory)
    sizes = {"hidden_size": width, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = BertModel(BertConfig(vocab_size=tokenizer.get_vocab_size(), initializer_range=1.0, **sizes))
    model.save_pretrained(directory)
    return model.get_input_embeddings().weight.detach().numpy()


@cache
def get_mixed_vectors():
    subword_vectors = read_vectors(get_tiny_transformer(), normalize_rows=True)
    return WordVectors.concatenate([create_random_vectors(["the", "Bank"]), subword_vectors])


@pytest.fixture
def hub_requests(monkeypatch, tmp_path):
    """The names that are passed to the Hugging Face loader, which fails. The current directory has `data`."""
    names = []

    def load_hub_model(name, **_):
        names.append(name)
        raise NerdistError("cannot load")

    monkeypatch.setattr(subword_reader, "load_hub_model", load_hub_model)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    return names


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(TEXTS.filter(bool), unique=True, max_size=12), st.lists(TEXTS, max_size=4))
def test_split_and_subset_match_brute_force(subwords, words):
    table = create_table(subwords)
    expected = [split_by_brute_force(f" {word}", subwords) for word in words]
    assert [table.split_word(word) for word in words] == expected
    assert look_up_vectors(table.subset(words), words) == look_up_vectors(table, words)


def test_vector_is_mean_of_subwords():
    assert look_up_vectors(create_table(), ["London", "US", "Lonż"]) == [[0.5, 1], [4, 1], [3, 1]]


def test_vector_is_scaled_to_norm():
    vectors = look_up_vectors(create_table(norm=3), ["London", "US"])
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 3, rtol=1e-3)


def test_only_long_upper_case_word_is_capitalized():
    variants, _, _ = create_table().look_up(["LONDON", "US"])
    assert variants == ["London", "US"]


def test_word_without_subwords_has_no_vector():
    _, indices, _ = create_table(["a"]).look_up(["", "\ud800", "a", "x" * 10**6])
    assert indices.tolist() == [0, 0, 1, 0]


def test_list_concatenates_vectors_and_fills_with_zeros(tmp_path):
    (tmp_path / "a.txt").write_text("x 1 2\ny 3 4\n")
    (tmp_path / "b.txt").write_text("y 5\nz 6\n")
    vectors = read_vectors([str(tmp_path / "a.txt"), str(tmp_path / "b.txt")], normalize_rows=False)
    variants, indices, table = vectors.look_up(["x", "w", "y", "Z"])
    assert table[indices].tolist() == [[1, 2, 0], [0, 0, 0], [3, 4, 5], [0, 0, 6]]
    assert (variants, indices[1]) == (["x", "w", "y", "z"], 0)


def test_fingerprint_depends_on_order():
    sources = [create_random_vectors(["a"]), create_random_vectors(["b"])]
    assert WordVectors.concatenate(sources).fingerprint != WordVectors.concatenate(sources[::-1]).fingerprint


@pytest.mark.parametrize("kind", ["wordpiece", "byte_level", "sentencepiece", "word_end"])
def test_vectors_match_tokenizer(tmp_path, kind):
    tokenizer = train_tokenizer(kind)
    embeddings = save_encoder(tmp_path, tokenizer)
    words = [*TOKENIZER_WORDS, "bank."] if kind == "wordpiece" else TOKENIZER_WORDS
    expected = [embeddings[tokenizer.encode(word, add_special_tokens=False).ids].mean(0) for word in words]
    vectors = read_vectors(str(tmp_path), normalize_rows=False)
    np.testing.assert_allclose(look_up_vectors(vectors, words), expected, atol=5e-3)


def test_wide_table_keeps_principal_components(tmp_path):
    tokenizer = train_tokenizer("sentencepiece")
    embeddings = save_encoder(tmp_path, tokenizer, width=320)
    table = read_vectors(str(tmp_path), normalize_rows=True).blocks[0].table.astype(np.float32)
    centered = embeddings - embeddings.mean(0)  # its rank is below 300, so the projection loses nothing
    assert table.shape[1] == 300
    np.testing.assert_allclose(table @ table.T, centered @ centered.T, atol=0.3)


def test_fingerprint_depends_on_weights_and_normalization(tmp_path):
    tokenizer = train_tokenizer("sentencepiece")
    fingerprints = []
    for name in ("a", "b"):
        save_encoder(tmp_path / name, tokenizer)
    for name, normalize_rows in [("a", True), ("a", True), ("a", False), ("b", True)]:
        fingerprints.append(read_vectors(str(tmp_path / name), normalize_rows=normalize_rows).fingerprint)
    assert fingerprints[0] == fingerprints[1]
    assert len(set(fingerprints)) == 3


@pytest.mark.parametrize(
    "source",
    [
        "en_core_web_xl",
        "glove",
        "vectors/cc.nl.300.vec",
        "vectors/glove.6B.300d.txt.gz",
        "models/en_core_web_lg-3.8.0",
        "data/glove",
        "./glove",
        "../glove",
        "~/glove",
        "/absent/glove",
        "a/b/c",
    ],
)
def test_mistyped_source_does_not_reach_hub(hub_requests, source):
    with pytest.raises(NerdistError, match="is not a file, directory or installed spaCy pipeline"):
        read_vectors(source, normalize_rows=True)
    assert hub_requests == []


@pytest.mark.parametrize("source", ["owner/xlm-roberta-base", "owner/encoder-v1.5", "hf:encoder", "hf:data/encoder"])
def test_hub_name_reaches_hub(hub_requests, source):
    with pytest.raises(NerdistError, match="cannot load"):
        read_vectors(source, normalize_rows=True)
    assert hub_requests == [source.removeprefix("hf:")]


def test_hub_error_says_that_path_is_missing(hub_requests):
    with pytest.raises(NerdistError, match="'dat/glove' is not a file or directory"):
        read_vectors("dat/glove", normalize_rows=True)


def test_damaged_model_directory_is_reported(tmp_path):
    (tmp_path / "config.json").write_text("{")
    with pytest.raises(NerdistError, match="vectors: cannot load"):
        read_vectors(str(tmp_path), normalize_rows=True)


def test_setting_takes_list(tmp_path):
    (tmp_path / "words.txt").write_text("x 1 2\n")
    job_settings = load_settings(None, {"vectors": [tmp_path / "words.txt", f"hf:{get_tiny_transformer()}"]})
    assert PretrainedResourceLoader()(job_settings).vectors.width == 2 + 32


def test_pickled_subset_gives_same_vectors():
    vectors = get_mixed_vectors()
    words = ["the", "Bank", "OMBRIAN", "\u2603"]
    subset = pickle.loads(pickle.dumps(vectors.subset(words)))
    assert look_up_vectors(subset, words) == look_up_vectors(vectors, words)
    assert len(subset.blocks[1].table) < 20


def test_stored_model_needs_no_hugging_face_library(tmp_path, monkeypatch):
    vectors = get_mixed_vectors()
    tagger = train_tagger(create_tiny_spec(vectors=vectors, size=400, epochs=3))
    model = NestedModel([replace(tagger, vectors=vectors)])
    token_lists = [sentence.tokens for sentence in load_sample_sentences("dev")[100:140]]
    expected = model.predict(token_lists)
    save_model(model, tmp_path / "model")
    for module in ("transformers", "tokenizers", "huggingface_hub"):
        monkeypatch.setitem(sys.modules, module, None)
    loaded = load_model(tmp_path / "model")
    assert any(result.entities for result in expected)
    assert loaded.predict(token_lists) == expected
    assert loaded.parts[0].requirements == []
