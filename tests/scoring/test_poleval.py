import json
import re

import pytest

from nerdist.corpus import convert
from nerdist.errors import NerdistError
from nerdist.scoring import evaluate


@pytest.fixture
def gold_path(tmp_path):
    answer = {"created": "2018", "data": {"brat": "T1\tpersName 0 4;10 14\tZora Vell\nA1\tderiv T1 x\n"}}
    question = {"input": {"fname": "/home/user/task/set/1.txt", "fileContent": "Zora Anna Vell"}, "answers": [answer]}
    path = tmp_path / "gold.json"
    path.write_text(json.dumps({"questions": [question]}))
    return path


def format_scores(counts):
    return f"{counts.precision:.3f}", f"{counts.recall:.3f}", f"{counts.f1:.3f}"


@pytest.mark.integration
@pytest.mark.parametrize("answers_name", ["gold-as-answers", "perturbed-answers"])
def test_scores_match_official_scorer(corpora_directory, answers_name):
    directory = corpora_directory / "poleval2018"
    scores = evaluate(directory / "POLEVAL-NER_GOLD.json", directory / f"oracle/{answers_name}.json", metric="poleval")
    official_report = (directory / "oracle/scores.txt").read_text().split(f"script=off answers={answers_name}")[1]
    expected = re.findall(r"precision: (\S+) recall: (\S+) F1: (\S+)", official_report)[:2]
    assert [format_scores(scores.overlap), format_scores(scores.exact)] == expected
    assert scores.f1 == pytest.approx(0.8 * scores.overlap.f1 + 0.2 * scores.exact.f1)


@pytest.mark.parametrize(("file_name", "output_format"), [("answers.json", "poleval"), ("answers.jsonl", None)])
def test_converted_gold_scores_perfectly(gold_path, tmp_path, file_name, output_format):
    convert(gold_path, tmp_path / file_name, to=output_format)
    assert evaluate(gold_path, tmp_path / file_name, metric="poleval").exact.correct == 2


def test_submission_has_relative_id(gold_path, tmp_path):
    convert(gold_path, tmp_path / "answers.json", to="poleval")
    assert json.loads((tmp_path / "answers.json").read_text())[0]["id"] == "set/1.txt"


def test_missing_answer_is_rejected(gold_path, tmp_path):
    (tmp_path / "answers.json").write_text('[{"id": "other", "answers": ""}]')
    with pytest.raises(NerdistError, match="no answer for 1"):
        evaluate(gold_path, tmp_path / "answers.json", metric="poleval")
