"""Reading word vectors, and looking words up in them."""

import gzip

import numpy as np
import pytest

from nerdist.errors import NerdistError
from nerdist.model import read_vectors
from tests.support import create_random_vectors

GLOVE_TEXT = "the 1 2 3\n1990 4 5 6\n. . . 7 8 9\nżółć\u00a0x -1 0.5 1e-1\n"
LISTED_WORDS = ["US", "us", "Paris", "paris", "the", "PARIS", "Us"]
QUERY_WORDS = ["US", "PARIS", "The", "THE", "Rome"]


def read_content(directory, content, *, normalize_rows=False):
    path = directory / "words.txt"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_vectors(str(path), normalize_rows=normalize_rows)


def look_up_vectors(vectors, words):
    """Returns each word's vector as a list, or None if it has none."""
    _, indices, table = vectors.look_up(words)
    return [table[index].tolist() if index else None for index in indices]


def save_spacy_package(directory, words):
    """Saves the package xx_tiny, in which `words[i]` has the vector [i, 1], and returns its directory."""
    import spacy

    pipeline = spacy.blank("xx")
    for index, word in enumerate(words):
        pipeline.vocab.set_vector(word, np.array([index, 1], np.float32))
    package_directory = directory / "xx_tiny"
    package_directory.mkdir()
    (package_directory / "__init__.py").touch()
    pipeline.to_disk(package_directory / "xx_tiny-1.0")
    return package_directory


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(GLOVE_TEXT, id="glove"),
        pytest.param("4 3\n" + GLOVE_TEXT.replace("\n", " \n"), id="fasttext"),
        pytest.param("\ufeff" + GLOVE_TEXT.replace("\n", "\r\n") + "\r\n", id="windows"),
        pytest.param(GLOVE_TEXT.replace("the 1 2 3", "the\t1\t2\t3").rstrip(), id="tabs"),
    ],
)
def test_text_formats_give_same_vectors(tmp_path, content):
    vectors = read_content(tmp_path, content)
    assert look_up_vectors(vectors, ["the", "1990", ". . .", "4"]) == [[1, 2, 3], [4, 5, 6], [7, 8, 9], None]
    assert vectors.fingerprint == read_content(tmp_path, GLOVE_TEXT).fingerprint


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a 1 2\nb 1\n", "words.txt:2: expected a word and 2 numbers"),
        ("a 1 2\nb 1 2 3\nc 4 5 6\n", "words.txt:2: expected a word and 2 numbers"),
        ("a 1 2\n\nb 1 x\n", "words.txt:3"),
        ("a 1 2\nb nan 1\n", "words.txt:2"),
        ("a 1,5 2,5\n", "words.txt:1"),
        pytest.param(gzip.compress(GLOVE_TEXT.encode(), mtime=0), "uncompressed", id="gzip"),
        ("", "holds no word vectors"),
    ],
)
def test_invalid_file_is_reported(tmp_path, content, message):
    with pytest.raises(NerdistError, match=message):
        read_content(tmp_path, content)


def test_normalization_centers_and_scales_rows(tmp_path):
    vectors = read_content(tmp_path, "a 11 10 10 10\nb 9 10 10 10\n", normalize_rows=True)
    np.testing.assert_allclose(vectors.blocks[0].table, [[0.8, 0, 0, 0], [-0.8, 0, 0, 0]], atol=1e-3, rtol=0)


def test_lookup_tries_case_variants():
    _, rows = create_random_vectors(LISTED_WORDS).blocks[0].find_words(QUERY_WORDS)
    assert rows.tolist() == [0, 2, 4, 4, -1]


def test_subset_gives_same_vectors():
    vectors = create_random_vectors(LISTED_WORDS)
    assert look_up_vectors(vectors.subset(QUERY_WORDS), QUERY_WORDS) == look_up_vectors(vectors, QUERY_WORDS)


def test_subset_of_unlisted_words_works():
    assert look_up_vectors(create_random_vectors(LISTED_WORDS).subset(["Rome"]), ["Rome"]) == [None]


def test_spacy_pipeline_by_name_or_directory(tmp_path, monkeypatch):
    words = ["cat", "ORG", "X"]  # the last two are built-in symbols of spaCy
    package_directory = save_spacy_package(tmp_path, words)
    monkeypatch.syspath_prepend(tmp_path)
    for source in ("xx_tiny", package_directory, package_directory / "xx_tiny-1.0"):
        vectors = read_vectors(str(source), normalize_rows=False)
        assert look_up_vectors(vectors, words) == [[0, 1], [1, 1], [2, 1]]


def test_spacy_pipeline_without_vectors_is_reported(tmp_path):
    with pytest.raises(NerdistError, match="holds no word vectors"):
        read_vectors(str(save_spacy_package(tmp_path, [])), normalize_rows=False)


def test_missing_spacy_pipeline_is_reported():
    with pytest.raises(NerdistError, match="spacy download"):
        read_vectors("xx_absent", normalize_rows=False)


def test_glove_sample_is_read(corpora_directory):
    vectors = read_vectors(str(corpora_directory / "vectors/glove.50d.sample.txt"), normalize_rows=True)
    assert vectors.blocks[0].table.shape == (8453, 50)
