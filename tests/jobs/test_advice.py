from collections import Counter
from pathlib import Path

import pytest

import nerdist
from nerdist.cli import tables
from nerdist.config import Recipe
from nerdist.corpus import Document, Sentence, Span, write
from nerdist.jobs.advice import collect_advice, describe_rare_labels
from nerdist.jobs.planning.plan import build_plan
from nerdist.jobs.planning.request import Request
from nerdist.jobs.reporting import Reporter
from nerdist.scoring import Scores
from tests.jobs.in_process import without_ray, write_tiny_corpus  # noqa: F401
from tests.support import TINY_SETTINGS

pytestmark = pytest.mark.usefixtures("without_ray")


def get_advice(*, sentence_count=100, distinct_count=None, dev_entity_count=1000, **overrides):
    numbers = [index % (distinct_count or sentence_count) for index in range(sentence_count)]
    sentences = [Sentence(["Anna", str(number), *["left"] * 98], [Span(0, 1, "PER")]) for number in numbers]
    write([Document([sentence]) for sentence in sentences], "train.jsonl")
    request = Request(recipe=Recipe(), overrides=overrides, train="train.jsonl", output=Path("model"), name="model")
    return " ".join(collect_advice(build_plan(request, "train", Reporter()), Scores(dev_entity_count, 0, 0, {})))


def test_large_corpus_gets_no_advice():
    assert get_advice(sentence_count=600) == ""


def test_small_dev_is_reported():
    assert "too small to trust" in get_advice(dev_entity_count=50)
    assert "too small to trust" not in get_advice(dev_entity_count=50, train_on_dev=True)


def test_repeated_dev_is_reported():
    assert "repeated in the training data" in get_advice(distinct_count=10)
    assert "repeated" not in get_advice()


def test_vectors_are_suggested_only_without_them():
    Path("vectors.txt").write_text("Anna 0.1 0.2\nleft 0.3 0.1\n")
    assert "--set vectors=" in get_advice()
    advice = get_advice(vectors="vectors.txt")
    assert "--set vectors=" not in advice
    assert "distilled" in advice


def test_rare_labels_are_listed_rarest_first():
    (message,) = describe_rare_labels(Counter({f"L{count}": count for count in range(30, 0, -1)}))
    assert ": L1 (1), L2 (2)," in message
    assert "L8 (8) and 11 more." in message


def test_train_prints_interval_and_advice(capsys):
    write_tiny_corpus()
    result = nerdist.train(train="train.conll", dev="dev.conll", output="model", **TINY_SETTINGS)
    tables.print_result(result)
    output = capsys.readouterr().out
    assert "{:.2f} to {:.2f}".format(*(100 * bound for bound in result.dev.interval)) in output
    assert len(result.advice) == 3
    assert all(message in output for message in result.advice)
