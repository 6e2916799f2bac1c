import gzip
import random
import unicodedata

import numpy as np
import pytest

from nerdist.corpus import Document, Sentence, Span, write
from nerdist.corpus.ngrams import CharNgramModel
from nerdist.corpus.plain_text import read_lines, reservoir_sample, select_in_domain
from nerdist.errors import NerdistError

LINES = ["Żółw je sałatę .\n", "The Bank of Ombria grew by a third .\n", "It fell .\n"]
TEXT = "".join(LINES)


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(TEXT.encode("utf-8-sig"), id="bom"),
        pytest.param(TEXT.replace("\n", "\r\n\r\n").encode(), id="crlf"),
        pytest.param(TEXT.replace("\n", "\r").replace(" ", " \u00a0").rstrip().encode(), id="white-space"),
        pytest.param(unicodedata.normalize("NFD", TEXT).encode(), id="nfd"),
    ],
)
def test_lines_are_normalized(tmp_path, content):
    (tmp_path / "a.txt").write_bytes(content)
    (tmp_path / "b.txt.gz").write_bytes(gzip.compress(content))
    assert list(read_lines([tmp_path])) == LINES * 2


@pytest.mark.parametrize("file_name", ["corpus.jsonl", "corpus.txt", "corpus.conll", "corpus.parquet"])
def test_corpus_lines_omit_tags(tmp_path, file_name):
    sentences = [Sentence(line.split(), [Span(0, 1, "X")]) for line in LINES]
    write([Document(sentences)], tmp_path / file_name)
    assert list(read_lines([tmp_path / file_name])) == LINES


def test_encoding_error_names_line(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"fine\n" * 20_000 + "Año\n".encode("latin-1"))
    with pytest.raises(NerdistError, match=r"a\.txt:20001: .*--encoding"):
        list(read_lines([tmp_path / "a.txt"]))


@pytest.mark.parametrize("history", ["", "Th", "zz", "e "])
def test_ngram_probabilities_sum_to_one(history):
    model = CharNgramModel(TEXT, 3)

    def compute_probability(character):
        return np.exp(-model.compute_losses(history + character)[-1])

    alphabet = sorted(set(TEXT))
    seen_mass = sum(map(compute_probability, alphabet))
    unseen_mass = compute_probability("€") * (1000 - len(alphabet))
    assert seen_mass + unseen_mass == pytest.approx(1)


def test_selection_keeps_in_domain_lines(sample_directory):
    train_lines = list(read_lines([sample_directory / "train.jsonl"]))
    dev_lines = list(read_lines([sample_directory / "dev.jsonl"]))
    reversed_lines = [line[-2::-1] + "\n" for line in train_lines[250:1000]]
    lines = train_lines[:250] + reversed_lines
    random.Random(0).shuffle(lines)
    sample = reservoir_sample(lines, 40_000, seed=0)
    selected_lines = list(select_in_domain(lines, sample, dev_lines, fraction=0.25))
    assert 200 < len(selected_lines) < 300
    assert len(set(selected_lines) & set(train_lines)) > 0.85 * len(set(selected_lines))
