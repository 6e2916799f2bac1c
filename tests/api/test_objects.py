"""The functions of `nerdist` on Python objects, with a stored model."""

import json
import pickle
from html.parser import HTMLParser
from pathlib import Path

import pandas as pd
import pytest

import nerdist
from nerdist import cli
from nerdist.corpus import Document, Sentence, Span, get_sentences
from tests.support import load_sample_sentences

MODEL_DIRECTORY = Path(__file__).parents[1] / "stored/1/model"
TEXT = "the Bank of Ombria grew"
MARKUP = '<img src=x onerror="alert(1)">'

pytestmark = pytest.mark.usefixtures("single_thread")


@pytest.fixture(autouse=True)
def isolate_cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli, "configure_cli_process", lambda: None)


@pytest.fixture(scope="module")
def model():
    return nerdist.load(MODEL_DIRECTORY, "cpu")


@pytest.fixture
def gold():
    return nerdist.read(load_sample_sentences("test")[:20]).to_pandas()


def parse_html(html):
    """Returns the tag names and the text of `html`."""
    tags = set()
    texts = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.add(tag)
    parser.handle_data = texts.append
    parser.feed(html)
    return tags, "".join(texts)


def test_write_table(gold):
    nerdist.write(gold, "gold.jsonl")
    assert nerdist.read("gold.jsonl") == nerdist.read(gold)


def test_write_refuses_to_replace_input(gold):
    nerdist.write(gold, "a.jsonl")
    nerdist.write("a.jsonl", "b.jsonl")
    with pytest.raises(nerdist.NerdistError, match=r"overwrite the input b\.jsonl"):
        nerdist.write(["a.jsonl", "b.jsonl"], "b.jsonl")


def test_read_warns_at_caller():
    records = [{"tokens": ["a", "b"], "entities": [(0, 1, "X"), (1, 2, "X"), (0, 9, "X")]}]
    with pytest.warns(UserWarning, match="Invalid entities.*<corpus>:0") as warnings:
        nerdist.read(records)
    assert warnings[0].filename == __file__


def test_inspect_table(gold):
    nerdist.write(gold, "gold.jsonl")
    assert nerdist.inspect(gold)["entities"] == nerdist.inspect("gold.jsonl")["entities"]


def test_prediction_routes_agree(model, gold):
    nerdist.write(gold, "gold.jsonl")
    nerdist.predict(MODEL_DIRECTORY, "gold.jsonl", "expected.jsonl")
    expected = nerdist.read("expected.jsonl")
    assert any(sentence.entities for sentence in get_sentences(expected))
    for corpus in (gold, nerdist.read(gold), Path("gold.jsonl"), [Path("gold.jsonl")]):
        assert model.annotate(corpus) == nerdist.predict(model, corpus) == expected
        nerdist.predict(model, corpus, "actual.jsonl", workers=0)
        assert nerdist.read("actual.jsonl") == expected
    assert nerdist.read(model.predict(Path("gold.jsonl"))) == nerdist.read(get_sentences(expected))


def test_annotate_keeps_rows_and_columns(model):
    table = pd.DataFrame({"id": [5, 6], "body": [TEXT, None]})
    annotated = model.annotate(table, text_column="body").to_pandas()
    assert annotated["id"].tolist() == [5, 6]
    assert annotated["entities"].map(bool).tolist() == [True, False]
    assert list(table) == ["id", "body"]


def test_predictions_to_pandas(model):
    predictions = model.predict([TEXT])
    assert predictions.to_pandas()["entities"][0] == [entity._asdict() for entity in predictions[0].entities]
    assert list(pd.DataFrame(predictions)) == ["tokens", "entities"]


def test_malformed_row_is_rejected(model):
    stats = nerdist.predict(model, [{"text": TEXT}, {"tokens": "a b"}], "out.jsonl")
    assert (stats.records, stats.first_rejected[0][:2]) == (1, ("<input>", 1))


def test_evaluation_routes_agree(model, gold, capsys):
    nerdist.write(gold, "gold.jsonl")
    nerdist.predict(model, "gold.jsonl", "predicted.jsonl")
    expected = nerdist.evaluate("gold.jsonl", "predicted.jsonl").to_dict()
    assert expected["correct"]
    assert nerdist.evaluate(gold, model=model).to_dict() == expected
    assert nerdist.evaluate(gold, model.predict(gold)).to_dict() == expected
    assert nerdist.evaluate("gold.jsonl", model.annotate(gold).to_pandas()).to_dict() == expected
    with pytest.raises(SystemExit, match="0"):
        cli.main(["evaluate", "gold.jsonl", "--model", str(MODEL_DIRECTORY), "--json", "--html", "page.html"])
    assert json.loads(capsys.readouterr().out) == json.loads(json.dumps(expected))
    assert "model against gold.jsonl" in Path("page.html").read_text()


@pytest.mark.parametrize("is_file", [True, False])
def test_evaluation_reports_invalid_predictions(is_file):
    gold = {"tokens": ["a", "b"], "entities": [(0, 1, "X")]}
    predicted = gold | {"entities": [(0, 1, "X"), (1, 5, "X")]}
    Path("gold.jsonl").write_text(json.dumps(gold))
    Path("predicted.jsonl").write_text(json.dumps(predicted))
    with pytest.warns(UserWarning, match="Invalid entities, which are left out: 1, .*predicted"):
        nerdist.evaluate("gold.jsonl", "predicted.jsonl" if is_file else predicted)


def test_evaluation_hides_gold_boundaries(model):
    gold = [{"text": "the Bank of Ombriaxq grew", "entities": [(12, 18, "LOC"), (0, 3, "X"), (21, 25, "X")]}]
    with pytest.warns(UserWarning, match="inside a token"):
        (aligned,) = nerdist.evaluate(gold, model=model).aligned_sentences
    assert aligned.predicted == [Span(*entity[:4]) for entity in model.predict([gold[0]["text"]])[0].entities]


@pytest.mark.filterwarnings("ignore:Over a tenth")
def test_poleval_score_of_model(model):
    answer = {"created": 1, "data": {"brat": "T1\tLOC 12 18\tOmbria"}}
    questions = [
        {"input": {"fname": name, "fileContent": TEXT}, "answers": [answer] * answer_count}
        for name, answer_count in (("scored", 1), ("skipped", 2))
    ]
    Path("gold.json").write_text(json.dumps({"questions": questions}))
    nerdist.predict(model, "gold.json", "predicted.jsonl")
    actual = nerdist.evaluate("gold.json", model=model, metric="poleval")
    assert actual == nerdist.evaluate("gold.json", "predicted.jsonl", metric="poleval")
    assert actual.gold == 1


def test_evaluation_warns_of_training_data(model):
    with pytest.warns(UserWarning, match="model's training data"):
        nerdist.evaluate([{"text": TEXT, "entities": [(12, 18, "LOC")]}], model=model)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda table: nerdist.load(table), "`model` must be a model's directory.*not DataFrame"),
        (lambda table: nerdist.train(table), r"not DataFrame. Pass the training data as train=\.\.\."),
        (lambda table: nerdist.train(train=table, dev=3), "`dev` must be a path, a list of paths"),
        (lambda table: nerdist.train(train=table, output=table), "`output` must be a path or a URL"),
        (lambda table: nerdist.train(train=table, teacher=[table]), "`teacher` must be a model's"),
        (lambda table: nerdist.write("out.jsonl", table), "`path` must be a path"),
        (lambda table: nerdist.evaluate(table), "`predicted` or `model` is required"),
        (lambda table: nerdist.evaluate(table, table, model="model"), "not both"),
        (lambda table: nerdist.predict("model", table, workers=2), "only with `output`"),
        (lambda table: nerdist.predict("model", TEXT), "pass texts as records"),
    ],
)
def test_invalid_argument(gold, call, message):
    with pytest.raises(nerdist.NerdistError, match=message):
        call(gold)


def test_pickle_omits_caches():
    model = nerdist.load(MODEL_DIRECTORY, "cpu")
    initial_size = len(pickle.dumps(model))
    expected = model.predict([TEXT, "Well... (really?)"])
    content = pickle.dumps(model)
    assert len(content) <= initial_size + 100  # torch's storage keys vary in length
    assert pickle.loads(content).predict([TEXT, "Well... (really?)"]) == expected


def test_predictions_pickle(model):
    predictions = model.predict([TEXT])
    assert pickle.loads(pickle.dumps(predictions))._repr_html_() == predictions._repr_html_()


def test_reprs(model):
    assert repr(model).startswith("Model(labels=['KIND', 'LOC', 'ORG']")
    assert repr(model.predict([["grew"]])) == "[Prediction(tokens=['grew'], entities=[])]"
    documents = nerdist.read([Sentence(["a"], [Span(0, 1, "X")])])
    assert repr(documents) == "Documents(documents=1, sentences=1, entities={'X': 1})"


def test_notebook_draws_prediction(model):
    (prediction,) = model.predict([TEXT])
    _, text = parse_html(prediction._repr_html_())
    assert prediction.entities
    assert all(entity.label in text for entity in prediction.entities)


def test_notebook_escapes_text_and_labels():
    tags, text = parse_html(nerdist.read([Sentence([MARKUP], [Span(0, 1, MARKUP)])])._repr_html_())
    assert tags == {"div", "style", "span", "i"}
    assert MARKUP in text


def test_notebook_output_is_bounded():
    sentence = Sentence(["word"] * 5000, [Span(4000, 4001, "X")])
    html = nerdist.read(Document([sentence] * 1000))._repr_html_()
    assert "first 20 sentences" in html
    assert len(html) < 200_000
