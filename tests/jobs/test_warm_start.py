"""`train --from`, and the labels that the new data lacks."""

from dataclasses import replace
from itertools import pairwise

import pytest

import nerdist
from nerdist.config import Recipe
from nerdist.corpus import Document, Sentence, Span, get_sentences
from nerdist.jobs.planning.plan import build_plan
from nerdist.jobs.planning.request import Request
from nerdist.jobs.reporting import Reporter
from nerdist.model import NestedModel, Tagger, load_model, save_model
from nerdist.model.evaluation import score_model
from nerdist.model.tagger.composite import CompositeTagger
from nerdist.training import train_tagger
from tests.jobs.in_process import RecordingReporter, remove_labels, select_without_label, without_ray  # noqa: F401
from tests.support import create_tiny_specs, get_tiny_model, load_sample_sentences

TRAIN = load_sample_sentences("train")
DEV = load_sample_sentences("dev")
TEST = load_sample_sentences("test")
pytestmark = pytest.mark.usefixtures("without_ray")


def write_corpus(path, sentences):
    nerdist.write([Document([sentence]) for sentence in sentences], path)
    return path


def create_plan(model, train, dev, directory, **overrides):
    save_model(model, directory / "initial")
    request = Request(
        recipe=Recipe(),
        overrides={"device": "cpu"} | overrides,
        train=write_corpus(directory / "train.jsonl", train),
        dev=write_corpus(directory / "dev.jsonl", dev),
        output=directory / "new",
        name="new",
        from_model=directory / "initial",
    )
    return build_plan(request, "train", Reporter())


def retrain(plan):
    """Returns the model that the plan trains."""
    taggers = dict(plan.warm_start.taggers)
    for groups in plan.trained_parts:
        spec = plan.data.create_spec(plan.resolver.get_settings(groups), groups, None, taggers[groups])
        taggers[groups] = train_tagger(spec)
    return NestedModel([plan.retention.apply_delegates(part) for part in taggers.values()])


def get_f1(model, label):
    return score_model(model, TEST).labels[label].f1


@pytest.mark.integration
def test_unannotated_label_survives_and_is_promoted(tmp_path):
    save_model(get_tiny_model(), tmp_path / "initial")
    nerdist.merge("initial", output="news")
    train = write_corpus("train.jsonl", remove_labels(TRAIN, "LOC", "ORG"))
    dev = write_corpus("dev.jsonl", remove_labels(DEV, "LOC", "ORG"))
    reporter = RecordingReporter()
    result = nerdist.train(from_model="initial", train=train, dev=dev, output="news", epochs=2, reporter=reporter)

    model = nerdist.load("models:/news@champion")
    assert result.promoted
    assert "(PER only)" in result.promotion
    assert get_f1(model, "LOC") > get_f1(get_tiny_model(), "LOC") - 0.02 > 0.8
    assert {type(part) for part in model.parts} == {Tagger}  # pseudo-labels cost nothing at prediction time
    assert any("added as pseudo-labels" in message for message in reporter.messages)
    assert result.groups[0].best_epoch.dev_f1 > 0.9 and result.dev.f1 > 0.9  # neither counts LOC as an error


@pytest.mark.integration
@pytest.mark.parametrize("recipe", [None, "shared", "layered"])
def test_label_without_mentions_survives(tmp_path, recipe):
    initial_model = get_tiny_model(recipe)
    train = select_without_label(TRAIN[600:900], "LOC")
    dev = select_without_label(DEV, "LOC")
    model = retrain(create_plan(initial_model, train, dev, tmp_path))
    save_model(model, tmp_path / "new")
    assert get_f1(load_model(tmp_path / "new"), "LOC") > get_f1(initial_model, "LOC") - 0.03 > 0.6


@pytest.fixture(scope="module")
def composite_model(tmp_path_factory):
    """A flat model whose network was taught that every location is a person."""
    initial_model = NestedModel(get_tiny_model().parts[:1])
    flat = remove_labels(TRAIN[600:900], "ORG")
    train = []
    for sentence in flat:
        train.append(replace(sentence, entities=[span._replace(label="PER") for span in sentence.entities]))
    model = retrain(create_plan(initial_model, train, train[:20], tmp_path_factory.mktemp("composite")))
    assert get_f1(NestedModel([replace(model.parts[0], delegates=())]), "LOC") < 0.1
    return model


def test_delegate_predicts_its_label_unchanged(composite_model):
    def select_locations(model):
        return [[span for span in spans if span.label == "LOC"] for spans in model.predict_spans(TEST)]

    assert select_locations(composite_model) == select_locations(NestedModel(get_tiny_model().parts[:1]))


def test_delegate_output_does_not_overlap(composite_model):
    assert all(
        left.end <= right.start for spans in composite_model.predict_spans(TEST) for left, right in pairwise(spans)
    )


def test_delegate_survives_second_retraining(composite_model, tmp_path):
    people = remove_labels(select_without_label(TRAIN[900:1200], "LOC"), "ORG")
    model = retrain(create_plan(composite_model, people, people[:20], tmp_path))
    assert len(model.parts[0].delegates) == 1
    assert get_f1(model, "LOC") == get_f1(composite_model, "LOC")


def test_annotated_label_drops_delegate(composite_model, tmp_path):
    flat = remove_labels(TRAIN[900:1400], "ORG")
    model = retrain(create_plan(composite_model, flat, flat[:20], tmp_path))
    assert not isinstance(model.parts[0], CompositeTagger)
    assert get_f1(model, "LOC") > 0.8


def test_gold_overrides_pseudo_labels(tmp_path):
    sentence = next(s for s in TEST if [span.label for span in s.entities] == ["LOC"])
    relabelled = Sentence(sentence.tokens, [Span(*sentence.entities[0][:2], "PER")])
    plan = create_plan(get_tiny_model(), [relabelled, Sentence(sentence.tokens)], DEV, tmp_path)
    assert [sentence.entities for sentence in plan.data.train] == [relabelled.entities, sentence.entities]


def test_annotated_dev_gets_no_pseudo_labels(tmp_path):
    plan = create_plan(get_tiny_model(), remove_labels(TRAIN[600:700], "LOC"), DEV, tmp_path)
    assert [sentence.entities for sentence in get_sentences(plan.selection_dev)] == [
        sentence.entities for sentence in DEV
    ]


def test_override_depends_on_model_settings(tmp_path):
    specs = create_tiny_specs(sentence_characters=True, groups=[["PER", "LOC"]], epochs=1, size=20)
    save_model(NestedModel([train_tagger(spec) for spec in specs]), tmp_path / "initial")
    train = write_corpus("train.jsonl", remove_labels(TRAIN[20:50], "ORG"))
    nerdist.train(from_model="initial", train=train, output="new", lm_loss=0.5)
    assert nerdist.load("new").parts[0].metadata.settings["lm_loss"] == 0.5


def test_override_depends_on_configuration(tmp_path):
    write_corpus("train.jsonl", remove_labels(TRAIN[:30], "ORG"))
    (tmp_path / "all.yaml").write_text("configurations: {one: {train: train.jsonl, sentence_characters: true}}")
    nerdist.train("all.yaml", output="all", lm_loss=0.5, epochs=1, word_hidden=8)
    assert nerdist.load("all/one").parts[0].metadata.settings["lm_loss"] == 0.5


@pytest.mark.integration
def test_driver_obeys_cpu_device(tmp_path, monkeypatch):
    save_model(get_tiny_model(), tmp_path / "initial")
    nerdist.merge("initial", output="news")
    devices = []
    predict = Tagger.predict

    def record_device(tagger, *arguments):
        devices.append(tagger.device)
        return predict(tagger, *arguments)

    monkeypatch.setattr(Tagger, "predict", record_device)
    train = write_corpus("train.jsonl", remove_labels(TRAIN[600:700], "LOC", "ORG"))
    dev = write_corpus("dev.jsonl", DEV)
    result = nerdist.train(from_model="initial", train=train, dev=dev, test=dev, output="news", epochs=1, device="cpu")
    assert "version 1" in result.promotion
    assert set(devices) == {"cpu"}


def test_invalid_input_precedes_pseudo_labelling(tmp_path, monkeypatch):
    """Pseudo-labelling connects to the cluster, and nerdist refuses this address before any connection."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RAY_ADDRESS", "ray://127.0.0.1")
    train = remove_labels(load_sample_sentences("train")[:50], "LOC")
    with pytest.raises(nerdist.NerdistError, match="there is no group 'ABSENT'"):
        create_plan(get_tiny_model(), train, train, tmp_path, per_group={"ABSENT": {"lr": 0.1}})
    with pytest.raises(nerdist.NerdistError, match="RAY_ADDRESS must be"):
        create_plan(get_tiny_model(), train, train, tmp_path)
