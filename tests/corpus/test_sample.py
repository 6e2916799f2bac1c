from itertools import permutations

import pytest

from nerdist.corpus import get_sentences, read
from nerdist.corpus.sample import write_sample

SPLIT_NAMES = ("train", "dev", "test")


@pytest.fixture(scope="module")
def splits(sample_directory):
    return {name: get_sentences(read(sample_directory / f"{name}.jsonl")) for name in SPLIT_NAMES}


def get_entity_texts(sentences):
    return [sentence.locate_span(span)[2] for sentence in sentences for span in sentence.entities]


def test_sample_has_nested_entities(splits):
    nested_label_pairs = set()
    for sentence in splits["train"]:
        for outer, inner in permutations(sentence.entities, 2):
            if outer.start <= inner.start and inner.end <= outer.end:
                nested_label_pairs.add((outer.label, inner.label))
    assert nested_label_pairs == {("ORG", "LOC"), ("ORG", "PER"), ("ORG", "ORG")}


def test_sample_has_sentences_without_entities(splits):
    assert any(not sentence.entities for sentence in splits["dev"])


def test_held_out_names_are_unseen(splits):
    train_names = get_entity_texts(splits["train"])
    held_out_names = get_entity_texts(splits["dev"] + splits["test"])
    assert len(set(train_names) & set(held_out_names)) < 0.05 * len(held_out_names)


def test_sample_is_deterministic(sample_directory, tmp_path):
    write_sample(tmp_path)
    for name in SPLIT_NAMES:
        assert (tmp_path / f"{name}.jsonl").read_bytes() == (sample_directory / f"{name}.jsonl").read_bytes()
