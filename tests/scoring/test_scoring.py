import json
import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from seqeval.metrics import f1_score, precision_score, recall_score

from nerdist.corpus import Document, Sentence, Span, Tokenizer
from nerdist.errors import NerdistError
from nerdist.scoring import Counts, compute_scores, evaluate

WNUT_SYSTEMS = ["arcada", "drexel_cci", "flytxt", "mic-cis", "sjtu_adapt", "spinningbytes", "uh_ritual"]
CONLLEVAL_SCORES_PATTERN = r"precision: +([\d.]+)%; recall: +([\d.]+)%; FB1: +([\d.]+)"
TAGS = st.sampled_from(["O", *(f"{prefix}-{label}" for prefix in "BIES" for label in ("PER", "art-work"))])
TOKENIZED_CORPUS = [
    Document([Sentence(["Vell", "'s", "in", "."], [Span(0, 1, "PER")]), Sentence(["Go", "-", "on"], [Span(2, 3, "X")])])
]


def write_file(path, text):
    path.write_text(text)
    return path


def create_pipe(content):
    """Returns the path of a pipe that has `content` buffered."""
    read_descriptor, write_descriptor = os.pipe()
    os.write(write_descriptor, content)
    os.close(write_descriptor)
    return f"/dev/fd/{read_descriptor}"


def format_percentages(counts):
    return tuple(f"{100 * value:.2f}" for value in (counts.precision, counts.recall, counts.f1))


@pytest.fixture
def nested_scores():
    gold = [[Span(0, 3, "ORG"), Span(2, 3, "LOC")], [Span(0, 1, "LOC")]]
    predicted = [[Span(0, 3, "ORG", 0.9), Span(0, 3, "ORG", 0.8), Span(0, 1, "LOC")], [Span(0, 1, "PER")]]
    return compute_scores(gold, predicted)


def test_spans_are_scored_as_sets(nested_scores):
    assert nested_scores.labels == {"LOC": Counts(2, 1, 0), "ORG": Counts(1, 1, 1), "PER": Counts(0, 1, 0)}


def test_scores_serialize_to_json(nested_scores):
    report = json.loads(json.dumps(nested_scores.to_dict()))
    assert report["f1"] == 1 / 3
    assert report["gold"] == 3
    assert report["labels"]["ORG"]["recall"] == 1


def test_no_entities_score_zero():
    assert format_percentages(compute_scores([[]], [[]])) == ("0.00", "0.00", "0.00")


@pytest.mark.integration
@pytest.mark.parametrize("name", ["output", *(f"wnut17/{system}" for system in WNUT_SYSTEMS)])
def test_scores_match_conlleval(corpora_directory, name):
    scores = evaluate(corpora_directory / f"conlleval/{name}.txt")
    report = (corpora_directory / f"conlleval/{name}.conlleval.txt").read_text()
    assert f"with {scores.gold} phrases; found: {scores.predicted} phrases; correct: {scores.correct}." in report
    assert format_percentages(scores) == re.search(CONLLEVAL_SCORES_PATTERN, report).groups()
    label_rows = [
        (label, *format_percentages(counts), str(counts.predicted)) for label, counts in scores.labels.items()
    ]
    assert label_rows == re.findall(rf"(\S+): {CONLLEVAL_SCORES_PATTERN} +(\d+)", report)


@given(st.lists(st.lists(st.tuples(TAGS, TAGS), min_size=1, max_size=8), min_size=1, max_size=4))
def test_scores_match_seqeval(tmp_path, sentences):
    blocks = []
    gold_tags = []
    predicted_tags = []
    for tag_pairs in [*sentences, [("B-PER", "O")]]:
        blocks.append("".join(f"w {gold} {predicted}\n" for gold, predicted in tag_pairs))
        gold_tags.append([gold for gold, _ in tag_pairs])
        predicted_tags.append([predicted for _, predicted in tag_pairs])
    scores = evaluate(write_file(tmp_path / "both.txt", "\n".join(blocks)))
    metrics = (precision_score, recall_score, f1_score)
    expected = [metric(gold_tags, predicted_tags, zero_division=0) for metric in metrics]
    assert [scores.precision, scores.recall, scores.f1] == pytest.approx(expected)


def test_input_types_may_be_mixed(tmp_path):
    gold_path = write_file(tmp_path / "gold.txt", "a B-X\nb B-Y\n")
    record = {"tokens": ["a", "b"], "entities": [{"start": 0, "end": 1, "label": "X"}]}
    file_scores = evaluate(gold_path, write_file(tmp_path / "predicted.jsonl", json.dumps(record)))
    assert (file_scores.precision, file_scores.recall) == (1, 0.5)
    assert evaluate(str(gold_path), [Document([Sentence(["a", "b"], [Span(0, 1, "X")])])]) == file_scores


@pytest.mark.parametrize("pipe_indices", [[0], [1], [0, 1]])
def test_either_file_may_be_pipe(tmp_path, pipe_indices):
    paths = [write_file(tmp_path / name, "a B-X\nb O\n") for name in ("gold", "predicted")]
    for index in pipe_indices:
        paths[index] = create_pipe(paths[index].read_bytes())
    assert evaluate(*paths).f1 == 1


def test_raw_text_is_compared_by_characters(tmp_path):
    def write_corpus(name, *ranges):
        entities = [{"start": start, "end": end, "label": "X"} for start, end in ranges]
        return write_file(tmp_path / name, json.dumps({"text": "Ombrian coast", "entities": entities}))

    scores = evaluate(write_corpus("gold.jsonl", (0, 6), (8, 13)), write_corpus("predicted.jsonl", (0, 7), (8, 13)))
    assert scores.labels == {"X": Counts(gold=2, predicted=2, correct=1)}


def test_tokens_align_with_raw_text():
    raw_corpus = [Document([Tokenizer()("Vell's in.  Go-on", [Span(0, 4, "PER"), Span(12, 17, "X")])])]
    assert evaluate(TOKENIZED_CORPUS, raw_corpus).f1 == 0.5
    assert evaluate(raw_corpus, TOKENIZED_CORPUS).f1 == 0.5


def test_mismatched_raw_text_is_rejected():
    with pytest.raises(NerdistError, match=r"the token 'Go' does not match the text .* continues with 'No'"):
        evaluate(TOKENIZED_CORPUS, [Document([Tokenizer()("Vell's in. No")])])


@pytest.mark.parametrize(
    ("predicted_text", "message"),
    [
        ("a O\n\nb O\nx O\n", r"predicted:3: token 2 .* is 'x', .*gold:3\) it is 'c'"),
        ("a O\n\nb O\n", "predicted:3: token 2 .* is missing"),
        ("a O\n", "gold:3: the predictions end"),
        ("a O\n\nb O\nc O\n\nd O\n", "predicted:6: the gold data ends"),
    ],
)
def test_error_names_first_difference(tmp_path, predicted_text, message):
    gold_path = write_file(tmp_path / "gold", "a O\n\nb O\nc O\n")
    predicted_path = write_file(tmp_path / "predicted", predicted_text)
    with pytest.raises(NerdistError, match=message):
        evaluate(gold_path, predicted_path)


@pytest.mark.parametrize("text", ["a B-X\n", "a NN B-X\n", "a NN B-NP B-X\n", '{"tokens": [], "entities": []}'])
def test_single_file_needs_two_tag_columns(tmp_path, text):
    with pytest.raises(NerdistError, match="second file"):
        evaluate(write_file(tmp_path / "gold", text))


def test_single_file_accepts_tag_columns(tmp_path):
    scores = evaluate(write_file(tmp_path / "both", "a O B-X 0.9\nb O O 0.8\n"), tag_columns=[3, 2])
    assert (scores.gold, scores.predicted) == (1, 0)
