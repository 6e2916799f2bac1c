import json
import pickle
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import nerdist
from nerdist.cli import app, progress
from nerdist.corpus import Document, Sentence, Span, Tokenizer, flatten_documents, get_sentences, write
from nerdist.corpus.formats.reading import remove_entities
from nerdist.errors import NerdistError
from nerdist.jobs.cross_validation.shared_embeddings import SharedEmbeddings
from nerdist.model import IndexedCorpus
from nerdist.model.part import hash_sentences
from nerdist.tracking.run_logger import PARENT_TAG
from nerdist.tracking.store import MlflowStore
from nerdist.training.data.mapped_array import MappedArray
from tests.jobs import in_process
from tests.jobs.in_process import RecordingReporter, without_ray  # noqa: F401
from tests.support import FLAIR_FILES, TINY_SETTINGS, load_sample_documents
from tests.test_pages import ParsedPage

pytestmark = pytest.mark.usefixtures("without_ray")

PEOPLE = ["Anna", "Piotr", "Zora"]
LOCATIONS = ["Ombria", "Velda"]
QUICK_SETTINGS = TINY_SETTINGS | {"epochs": 1}
CONVERGING_SETTINGS = TINY_SETTINGS | {"epochs": 6, "batch_size": 8, "average": 0, "patience": 9}


def create_documents(count=12):
    """Returns documents of five distinct sentences such as "Anna visited Velda in 1903 ."."""
    sentences = []
    for index in range(5 * count):
        tokens = [PEOPLE[index % 3], "visited", LOCATIONS[index % 2], "in", str(1900 + index), "."]
        sentences.append(Sentence(tokens, [Span(0, 1, "PER"), Span(2, 3, "LOC")]))
    return [Document(sentences[start : start + 5], str(start)) for start in range(0, len(sentences), 5)]


def cross_validate(recipe=None, train=None, **options):
    return nerdist.cross_validate(
        recipe, train=train or create_documents(), **({"folds": 2} | QUICK_SETTINGS | options)
    )


@pytest.fixture
def trained_runs(monkeypatch):
    """The runs that the executor trains."""
    runs = []
    train_run = in_process.train_run
    monkeypatch.setattr(in_process, "train_run", lambda run: runs.append(train_run(run)))
    return runs


@pytest.fixture
def run_command(capsys, monkeypatch):
    monkeypatch.setattr(progress, "TrainingReporter", lambda: nullcontext(RecordingReporter()))

    def run_command(*arguments):
        overrides = [f"--set={key}={value}" for key, value in CONVERGING_SETTINGS.items()]
        app(["cross-validate", "--folds", "3", *overrides, *arguments], standalone_mode=False)
        return capsys.readouterr().out

    return run_command


def test_command_finds_swapped_label(run_command):
    documents = create_documents()
    sentences = documents[4].sentences
    sentences[2] = replace(sentences[2], entities=[Span(0, 1, "LOC"), Span(2, 3, "LOC")])
    write(documents, "train.conll")
    result = json.loads(run_command("--train", "train.conll", "--json", "--html", "report.html"))

    assert (result["gold"], result["correct"]) == (120, 119)
    assert result["interval"][0] <= result["f1"] <= result["interval"][1]
    assert [fold["gold"] for fold in result["folds"]] == [40] * 3
    (error,) = result["suspected_errors"]
    assert [error[key] for key in ("file", "start", "end", "label", "kind")] == [
        "train.conll",
        0,
        1,
        "LOC",
        "wrong label",
    ]
    assert Path("train.conll").read_text().splitlines()[error["line"] - 1].split() == ["Piotr", "B-LOC"]
    page = ParsedPage(Path("report.html").read_text())
    assert f"wrong label, score {error['score']:.2f}, at train.conll:{error['line']}" in page.text


def test_command_prints_missing_entity_of_raw_text(run_command):
    with Path("train.jsonl").open("w") as file:
        for index, document in enumerate(create_documents()):
            text = ""
            entities = []
            for sentence in map(Sentence.with_text, document.sentences):
                entities += [list(span.shift(len(text))[:3]) for span in sentence.get_output_spans()]
                text += f"{sentence.text} "
            print(json.dumps({"text": text, "entities": entities[: -1 if index == 6 else None]}), file=file)
    output = run_command("--train", "train.jsonl")
    assert "train.jsonl:7: missing entity: LOC 'Ombria'" in output
    assert "Cross-validated F1: 99.58, from" in output


def test_offsets_count_characters_of_the_record():
    records = [
        {"text": f"It was {1900 + index}. Then Anna left in {index}.", "entities": [[18, 22, "PER"]] * (index != 9)}
        for index in range(40)
    ]
    settings = CONVERGING_SETTINGS | {"batch_size": 2, "epochs": 2}
    error = cross_validate(train=records, **settings).suspected_errors[0]
    assert (error.line, error.start, error.end, error.text) == (9, 18, 22, "Anna")


@pytest.mark.parametrize("train_on_dev", [False, True])
def test_no_run_sees_its_test_data(trained_runs, train_on_dev):
    documents = create_documents()
    result = cross_validate(train=documents + documents[:3], folds=3, train_on_dev=train_on_dev)
    sentences = get_sentences(documents)
    unseen_years = []
    for run in trained_runs:
        is_trained_on = np.isin(hash_sentences(sentences), run.spec.metadata.train_sentence_hashes)
        years = [sentence.tokens[4] for sentence, is_seen in zip(sentences, is_trained_on) if not is_seen]
        unseen_years.append([year for year in years if year not in run.spec.encoded.dev.words])
    assert sorted(year for years in unseen_years for year in years) == [sentence.tokens[4] for sentence in sentences]
    repeated_years = {sentence.tokens[4] for sentence in sentences[:15]}
    test_counts = [len(years) + len(repeated_years.intersection(years)) for years in unseen_years]
    assert test_counts == [fold.test_sentence_count for fold in result.folds]


def test_label_in_no_group_is_not_suspected():
    result = cross_validate(groups=[["PER"]], **CONVERGING_SETTINGS)
    assert result.labels["LOC"].recall == 0
    assert all(error.label == "PER" for error in result.suspected_errors)


def test_entity_nested_too_deeply_is_not_suspected():
    documents = create_documents()
    documents[0].sentences[0].entities[1:] = [Span(2, 5, "LOC"), Span(4, 5, "LOC")]
    documents[1].sentences[0].entities.append(Span(4, 5, "LOC"))
    result = cross_validate(train=documents, groups=[["PER", "LOC"]], **CONVERGING_SETTINGS)
    assert [error.text for error in result.suspected_errors if error.kind == "spurious entity"] == ["1905"]


def test_fold_without_training_entities():
    documents = [remove_entities(document, Tokenizer()) for document in create_documents()]
    documents[0].sentences[0].entities.append(Span(0, 1, "PER"))
    assert cross_validate(train=documents).gold == 1


def test_folds_are_child_runs():
    result = cross_validate()
    store = MlflowStore()
    parent = store.client.get_run(result.run_id)
    children = {run.info.run_id: run for run in store.find_runs({PARENT_TAG: result.run_id})}
    assert (parent.info.status, parent.data.metrics["cv_f1"]) == ("FINISHED", result.f1)
    assert [artifact.path for artifact in store.client.list_artifacts(result.run_id)] == ["cross-validation.html"]
    for fold in result.folds:
        child = children.pop(*fold.run_ids)
        assert (child.info.run_name, child.data.metrics["fold_f1"]) == (f"fold {fold.number}: LOC+PER", fold.scores.f1)
    assert not children


def test_interrupted_call_resumes(trained_runs, monkeypatch):
    train_run = in_process.train_run

    def train_only_first_run(run):
        if trained_runs:
            raise KeyboardInterrupt
        train_run(run)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(in_process, "train_run", train_only_first_run)
        cross_validate()
    resumed = cross_validate()
    assert [run.name for run in trained_runs] == ["fold 1: LOC+PER", "fold 2: LOC+PER"]
    assert len(MlflowStore().find_runs({"mlflow.runName": "cross-validation"})) == 1
    assert resumed.aligned_sentences == cross_validate().aligned_sentences


def test_learning_curve_ends_at_the_result():
    result = cross_validate(learning_curve=True, html="report.html")
    assert [point.train_sentence_count for point in result.learning_curve] == [3, 7, 14, 27]
    assert result.learning_curve[-1].f1 == result.f1
    assert Path("report.html").read_text().count("<circle") == 4


@pytest.mark.integration
@pytest.mark.parametrize("recipe", [None, "shared", "layered", "second-order", "search"])
def test_nested_corpus_with_a_label_in_one_document(recipe):
    documents = [*load_sample_documents("train")[:6], Document([Sentence(["May"], [Span(0, 1, "DATE")])])]
    result = cross_validate(recipe, documents)
    assert result.gold == sum(len(sentence.entities) for sentence in get_sentences(documents))
    assert result.labels["DATE"].correct == 0
    assert "DATE (1)" in result.advice[0]


def test_corpus_is_embedded_once():
    reporter = RecordingReporter()
    cross_validate(language_model=FLAIR_FILES, reporter=reporter)
    assert len([message for message in reporter.messages if message.startswith("Embedding")]) == 1
    assert any(message.startswith("Embedding 360 tokens") for message in reporter.messages)


def test_fold_reads_its_own_embedding_rows():
    documents = create_documents(3)
    sentences, _ = flatten_documents(documents)
    np.arange(90, dtype=np.float16).tofile("rows")
    embed = SharedEmbeddings(documents, lambda embedder, corpus: MappedArray(Path("rows"), "float16", (90, 1)))
    rows = pickle.loads(pickle.dumps(embed(None, IndexedCorpus.from_sentences([sentences[7], sentences[2]]))))
    assert rows[np.arange(12)].ravel().tolist() == [*range(42, 48), *range(12, 18)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recipe": "distilled"}, "would leak"),
        ({"recipe": "conll"}, "lists its own corpora"),
        ({"folds": 1}, "from 2 to 20"),
        ({"folds": "5"}, "from 2 to 20"),
        ({"train": [Document([Sentence(["nothing"])])]}, "no entities"),
        ({"train": create_documents(1), "folds": 6}, "at least 6 distinct sentences"),
        ({"train": "train.conll", "html": "train.conll"}, "would overwrite"),
    ],
)
def test_invalid_request_is_rejected(options, message):
    write(create_documents(1), "train.conll")
    with pytest.raises(NerdistError, match=message):
        cross_validate(**options)
