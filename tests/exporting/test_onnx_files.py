"""Runs the ONNX files as docs/onnx.md describes them, with none of nerdist's code."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from nerdist.corpus import Document, Sentence
from nerdist.model import NestedModel
from nerdist.runtime import configure_onnx_runtime
from tests.exporting.models import TOKEN_LISTS, WORDS, assert_same_spans, create_tagger, export_files, get_vectors

pytestmark = pytest.mark.usefixtures("single_thread")
PAGE = (Path(__file__).parents[2] / "docs/onnx.md").read_text()


@pytest.fixture(scope="module")
def example():
    """The functions of the page's program, by name."""
    configure_onnx_runtime()
    (source,) = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    assert "nerdist" not in source
    namespace = {}
    exec(source, namespace)
    return namespace


@pytest.mark.parametrize("quantize", [False, True])
def test_example(example, quantize, tmp_path):
    parts = [create_tagger([["LOC", "PER"], ["ORG"]], vectors=get_vectors())]
    parts.append(create_tagger([["MISC"]], vectors=get_vectors(), seed=1, char_hidden=0))
    model = NestedModel(parts)
    exported_model = export_files(model, tmp_path, quantize=quantize)
    token_lists = [*TOKEN_LISTS[:3], [word.upper() for word in WORDS[:40]], ["", "x1" * 150, "e\u0301", "1984"]]
    actual = [example["predict_entities"](tokens, tmp_path / "files") for tokens in token_lists]
    expected = (exported_model if quantize else model).predict(token_lists)
    assert_same_spans(actual, [prediction.entities for prediction in expected])


class OneHeadExport:
    """A model with one head, and its graphs run on `tokens` as two sentences."""

    def __init__(self, example, directory):
        self.model = NestedModel([create_tagger(vectors=get_vectors())])
        export_files(self.model, directory)
        (self.part,) = json.loads((directory / "files/export.json").read_text())["parts"]
        self.graphs = directory / "files" / self.part["network"]["directory"]
        self.run_graph = example["run_graph"]
        self.token_lists = [WORDS[:30], WORDS[:30][::-1]]
        self.tokens = self.token_lists[0] + self.token_lists[1]
        inputs = example["look_up_words"](self.tokens, self.part["network"], directory / "files")
        words = self.run_graph(self.graphs / "words.onnx", **inputs)
        inputs = words | {"word_indices": np.arange(60), "token_counts": [30, 30]}
        self.emissions = self.run_graph(self.graphs / "emissions.onnx", **inputs)["emissions_0"]
        self.labels = self.part["head_labels"][0]

    def run_crf(self):
        return self.run_graph(self.graphs / "crf_0.onnx", emissions=self.emissions, token_counts=[30, 30])


@pytest.fixture
def export(example, tmp_path):
    return OneHeadExport(example, tmp_path)


def test_spans_outside_best_path(export):
    crf = export.run_crf()
    transitions = np.load(export.graphs / "transitions_0.npy")
    spans = []
    for start in range(30):
        for index, label in enumerate(export.labels):
            tag = 1 + 2 * index
            continuation_tags = np.array([tag, tag + 1]) + 2 * len(export.labels)
            spans.append((start, start + 1, label, np.exp(crf["log_marginals"][start, tag + 1])))
            log_score = crf["log_marginals"][start, tag]
            for token in range(start + 1, 30):
                scores = transitions[tag, continuation_tags] + crf["log_beta"][token, continuation_tags]
                log_score, span_log_score = log_score + scores - np.logaddexp(*scores)
                spans.append((start, token + 1, label, np.exp(span_log_score)))
                tag = continuation_tags[0]
    expected = export.model.predict_marginals([Sentence(export.token_lists[0])], 0.05)
    assert_same_spans([[span for span in spans if span[3] >= 0.05]], expected)


def test_document_votes(export, example):
    crf = export.run_crf()
    mentions = [index for index, token in enumerate(export.tokens) if token != token.lower()]
    weight = export.part["decoding"]["consistency_weight"]
    for mention in mentions:
        name = export.tokens[mention].lower()
        others = [index for index in mentions if index != mention and export.tokens[index].lower() == name]
        for other in others:
            if tag := crf["tags"][other]:
                begin_tag = 1 + (tag - 1) // 2 % len(export.labels) * 2
                inside_tag = begin_tag + 2 * len(export.labels)
                vote = np.exp(2 * crf["path_log_marginals"][other]) / (len(others) + 0.5)
                export.emissions[mention, [begin_tag, begin_tag + 1, inside_tag, inside_tag + 1]] += weight * vote
    spans = example["iter_path_spans"](export.run_crf(), export.labels)
    actual = [span for span in spans if span[1] <= 30 and span[3] >= export.part["decoding"]["min_score"]]
    sentences = [Sentence(tokens) for tokens in export.token_lists]
    expected = export.model.predict_spans([Document(sentences)])
    assert expected != export.model.predict_spans(sentences)
    assert_same_spans([actual], expected[:1])
