from dataclasses import replace

import pytest

from nerdist.corpus import Sentence, Span, Tokenizer, get_sentences, read
from nerdist.scoring.annotation_errors import SentenceMarginals, find_suspected_errors

TOKENS = ["Anna", "Berg", "left", "Ombria"]


def create_prediction(gold, marginals, tokens=TOKENS):
    sentence = Sentence(tokens, [Span(*span) for span in gold], "train.conll", 7)
    return SentenceMarginals(sentence, [Span(*span) for span in marginals], sentence, 0)


@pytest.mark.parametrize(
    ("gold", "marginals", "expected"),
    [
        ([(0, 2, "LOC")], [(0, 2, "PER", 0.95)], ("wrong label", 0, 2, "LOC", (0, 2, "PER", "Anna Berg"))),
        ([(0, 1, "PER")], [(0, 2, "PER", 0.95)], ("wrong boundary", 0, 1, "PER", (0, 2, "PER", "Anna Berg"))),
        ([], [(3, 4, "LOC", 0.95)], ("missing entity", 3, 4, "LOC", (3, 4, "LOC", "Ombria"))),
        ([(2, 3, "LOC")], [], ("spurious entity", 2, 3, "LOC", None)),
    ],
)
def test_kinds(gold, marginals, expected):
    (error,) = find_suspected_errors([create_prediction(gold, marginals)])
    assert (error.kind, error.start, error.end, error.label, error.suggestion) == expected
    assert error.location == "train.conll:7"


@pytest.mark.parametrize(
    "marginals",
    [
        [(0, 2, "PER", 0.99)],
        [(0, 2, "PER", 0.45), (0, 2, "ORG", 0.55)],
        [(0, 2, "LOC", 0.45), (0, 2, "ORG", 0.45)],
    ],
)
def test_agreement_or_doubt_is_not_suspected(marginals):
    assert find_suspected_errors([create_prediction([(0, 2, "PER")], marginals)]) == []


def test_split_entity_is_one_error():
    prediction = create_prediction([(0, 2, "PER")], [(0, 1, "PER", 0.9), (1, 2, "PER", 0.9)])
    assert [error.kind for error in find_suspected_errors([prediction])] == ["wrong boundary"]


def test_missing_inner_entity_is_found():
    prediction = create_prediction([(0, 4, "ORG")], [(0, 4, "ORG", 0.9), (3, 4, "LOC", 0.9)])
    assert [(error.kind, error.text) for error in find_suspected_errors([prediction])] == [("missing entity", "Ombria")]


def test_confident_model_ranks_first():
    predictions = [
        create_prediction([(0, 1, "LOC")], [(0, 1, "PER", marginal)], [name])
        for name, marginal in (("Anna", 0.7), ("Piotr", 0.99))
    ]
    assert [error.text for error in find_suspected_errors(predictions)] == ["Piotr", "Anna"]


def test_inconsistent_annotation_outranks_unknown_name():
    unknown_name = create_prediction([(0, 1, "PER")], [], ["zorro"])
    consistent = [create_prediction([], [], ["the"])] * 9
    inconsistent = create_prediction([(0, 1, "PER")], [(0, 1, "PER", 0.05)], ["the"])
    errors = find_suspected_errors([unknown_name, *consistent, inconsistent])
    assert [error.text for error in errors] == ["the", "zorro"]


@pytest.mark.parametrize(("file", "expected_line"), [("a.txt", 3), ("a.jsonl", 1)])
def test_raw_text_is_located_in_its_passage(file, expected_line):
    passage = replace(Tokenizer()("Intro.\n\nAnna left Ombria."), file=file, line=1)
    sentence = Tokenizer()("Anna left Ombria.")
    (error,) = find_suspected_errors([SentenceMarginals(sentence, [Span(10, 16, "LOC", 0.99)], passage, 8)])
    assert (error.file, error.line) == (file, expected_line)
    assert passage.text[error.start : error.end] == error.text == "Ombria"


CONLLU_ROW = "{}\t{}\t_\t_\t_\t_\t_\t_\t_\t{}\n"
WEBANNO_HEADER = "#FORMAT=WebAnno TSV 3.3\n#T_SP=custom.Name|value\n\n\n#Text=Annas left Ombria\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.conll", "Hello O\n\nAnna B-PER\nleft O\nOmbria O\n"),
        ("comment.conll", "Anna B-PER\n# checked = yes\nleft O\nOmbria O\n"),
        ("blank_token.tsv", "Anna\tB-PER\n\tO\nleft\tO\nOmbria\tO\n"),
        ("a.csv", "sentence_id,word,tag\n1,Hello,O\n2,Anna,B-PER\n2,Ombria,O\n"),
        (
            "range.conllu",
            CONLLU_ROW.format(1, "Anna", "name=B-PER")
            + CONLLU_ROW.format("2-3", "zum", "_")
            + "".join(
                CONLLU_ROW.format(index, word, "name=O") for index, word in enumerate(["zu", "dem", "Ombria"], 2)
            ),
        ),
        (
            "subtoken.tsv",
            f"{WEBANNO_HEADER}1-1\t0-5\tAnnas\t_\n1-1.1\t0-4\tAnna\tPER\n1-2\t6-10\tleft\t_\n1-3\t11-17\tOmbria\t_\n",
        ),
        ("records.txt", '{"text": "Hello", "entities": []}\n{"text": "Anna\\n\\nOmbria", "entities": []}\n'),
    ],
)
def test_line_is_that_of_the_entity(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    sentence = get_sentences(read(tmp_path / name))[-1]
    token_count = len(sentence.tokens)
    spans = replace(
        sentence, entities=[*sentence.entities, Span(token_count - 1, token_count, "LOC")]
    ).get_output_spans()
    marginals = [span._replace(score=0.99) for span in spans]
    (error,) = find_suspected_errors([SentenceMarginals(sentence, marginals, sentence, 0)])
    assert (error.text, error.line) == ("Ombria", content.count("\n"))
