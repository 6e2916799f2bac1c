import gc
import os

import numpy as np
import pytest

from nerdist.jobs.reporting import Reporter
from nerdist.jobs.storage.embedding_cache import embed_to_disk
from nerdist.model import IndexedCorpus
from nerdist.model.embeddings.char_lm.embedder import CharLmEmbedder, read_char_lm
from nerdist.training.data import precomputed
from tests.damage import flip_one_bit, truncate_file, zero_second_half
from tests.jobs.in_process import RecordingReporter
from tests.support import FLAIR_FILES, load_sample_sentences

EMBEDDER = read_char_lm(FLAIR_FILES)
SENTENCES = load_sample_sentences("dev")[:40]


@pytest.fixture(autouse=True)
def chunk_sizes(tmp_path, monkeypatch):
    """The token count of each chunk that is embedded, in an empty cache."""
    sizes = []
    embed = CharLmEmbedder.embed

    def record_size(embedder, corpus, *arguments):
        sizes.append(len(corpus.tokens))
        return embed(embedder, corpus, *arguments)

    monkeypatch.setenv("NERDIST_STORAGE", str(tmp_path))
    monkeypatch.setattr(precomputed, "EMBEDDING_CHUNK_TOKEN_COUNT", 100)
    monkeypatch.setattr(CharLmEmbedder, "embed", record_size)
    return sizes


def embed_sentences(sentences=SENTENCES, embedder=EMBEDDER, reporter=None):
    corpus = IndexedCorpus.from_sentences(sentences)
    return embed_to_disk(embedder, corpus, device="cpu", reporter=reporter or Reporter())


def test_cached_embeddings_are_reused(chunk_sizes):
    array = embed_sentences()
    assert embed_sentences().path == array.path
    assert sum(chunk_sizes) == len(array)


def test_key_depends_on_embedder_and_text():
    other_embedder = CharLmEmbedder(EMBEDDER.metadata, {name: 2 * weight for name, weight in EMBEDDER.weights.items()})
    arrays = [embed_sentences(), embed_sentences(embedder=other_embedder), embed_sentences(SENTENCES[::-1])]
    assert len({array.path for array in arrays}) == 3


def test_interrupted_file_is_continued(chunk_sizes):
    array = embed_sentences()
    expected = np.array(array[:])
    chunk_count = len(chunk_sizes)
    os.truncate(array.path.rename(array.path.with_suffix(".partial")), array.nbytes // 2 + 3)
    assert np.array_equal(embed_sentences()[:], expected)
    assert len(chunk_sizes) - chunk_count <= chunk_count // 2 + 1


@pytest.mark.parametrize("damage", [zero_second_half, flip_one_bit, truncate_file])
def test_damaged_file_is_recomputed(damage):
    array = embed_sentences()
    expected = array.path.read_bytes()
    damage(array.path)
    reporter = RecordingReporter()
    embed_sentences(reporter=reporter)
    assert array.path.read_bytes() == expected
    assert reporter.messages[0].startswith(f"{array.path} is damaged")


def test_damaged_partial_file_keeps_intact_chunks(chunk_sizes):
    array = embed_sentences()
    expected = array.path.read_bytes()
    chunk_count = len(chunk_sizes)
    flip_one_bit(array.path.rename(array.path.with_suffix(".partial")))
    embed_sentences()
    assert embed_sentences().path.read_bytes() == expected
    assert len(chunk_sizes) == chunk_count + 1


def test_eviction_skips_files_in_use(monkeypatch):
    monkeypatch.setenv("NERDIST_CACHE_GB", "0")
    live_array = embed_sentences(SENTENCES[:1])
    unused_path = embed_sentences(SENTENCES[1:2]).path
    gc.collect()
    assert embed_sentences().path.exists()
    assert live_array.path.exists()
    assert not unused_path.exists()
