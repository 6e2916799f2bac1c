"""BIOES tag ids and span scores, against the enumeration of all tag sequences."""

import itertools
import re

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from nerdist.kernels import INVALID_TRANSITION_SCORE, Ragged, select_kernels
from nerdist.model.features.tag_set import TagSet, ViterbiPath

TAG_SET = TagSet(["a", "b"])
TAG_COUNT = 9
TAG_LETTERS = "Obsxwieyz"  # B, I, E and S are b, i, e and s for label a, and x, y, z and w for label b
ENTITY_PATTERN = re.compile("bi*e|s|xy*z|w")
VALID_PATH_PATTERN = re.compile(f"(O|{ENTITY_PATTERN.pattern})*")
BOUNDARY = -1


def format_path(path):
    return "".join(TAG_LETTERS[tag] for tag in path)


def enumerate_valid_paths(length):
    paths = itertools.product(range(TAG_COUNT), repeat=length)
    return [path for path in paths if VALID_PATH_PATTERN.fullmatch(format_path(path))]


def find_spans(path):
    matches = ENTITY_PATTERN.finditer(format_path(path))
    return [(match.start(), match.end(), "a" if match[0][0] in "bs" else "b") for match in matches]


def select_transitions(matrix, path):
    return matrix[(BOUNDARY, *path), (*path, BOUNDARY)]


def compute_path_probabilities(paths, emissions, transitions):
    scores = [
        emissions[range(len(path)), list(path)].sum() + select_transitions(transitions, path).sum() for path in paths
    ]
    weights = np.exp(scores)
    return weights / weights.sum()


def test_allowed_transitions_accept_only_valid_paths():
    allowed = TAG_SET.get_allowed_transitions()
    paths = itertools.product(range(len(TAG_SET)), repeat=3)
    assert [path for path in paths if select_transitions(allowed, path).all()] == enumerate_valid_paths(3)


@settings(max_examples=15)
@given(lengths=st.lists(st.integers(0, 4), min_size=1, max_size=3).filter(any), seed=st.integers(0, 1000))
def test_span_score_is_marginal_probability(lengths, seed):
    torch.manual_seed(seed)
    emissions = 2 * torch.randn(sum(lengths), TAG_COUNT)
    invalid_mask = torch.from_numpy(~TAG_SET.get_allowed_transitions())
    transitions = torch.randn(TAG_COUNT + 1, TAG_COUNT + 1).masked_fill(invalid_mask, INVALID_TRANSITION_SCORE)
    output = select_kernels("cpu").crf_decode(emissions, transitions, Ragged.from_lengths(lengths))
    sentences = TAG_SET.decode_spans(ViterbiPath(*(tensor.numpy() for tensor in output)), np.array(lengths))
    assert TAG_SET.encode_spans(sentences, np.array(lengths)).tolist() == output.tags.tolist()

    for spans, sentence_emissions in zip(sentences, emissions.split(lengths), strict=True):
        paths = enumerate_valid_paths(len(sentence_emissions))
        probabilities = compute_path_probabilities(paths, sentence_emissions.double().numpy(), transitions.numpy())
        assert [span[:3] for span in spans] == find_spans(paths[probabilities.argmax()])
        for span in spans:
            has_span = [span[:3] in find_spans(path) for path in paths]
            assert span.score == pytest.approx(probabilities[has_span].sum(), abs=1e-4)
