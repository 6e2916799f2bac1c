"""`--teacher`, `--unlabelled` and the `distilled` recipe, on real MLflow and without Ray."""

import shutil
from contextlib import nullcontext
from functools import cache
from pathlib import Path

import pytest

import nerdist
from nerdist.config import Recipe
from nerdist.corpus import Document, Sentence, Span, get_sentences
from nerdist.errors import NerdistError
from nerdist.jobs.distillation import labelling
from nerdist.jobs.distillation.labelling import average_marginals, predict_marginals
from nerdist.jobs.distillation.student_job import label_text
from nerdist.jobs.distillation.student_plan import plan_student
from nerdist.jobs.distillation.teachers import Teacher, find_gold_only_parts
from nerdist.jobs.distributed import cluster
from nerdist.jobs.planning.request import Request
from nerdist.model import NestedModel, format_part_name, save_model
from nerdist.nesting import Group, LabelLevel
from nerdist.tracking.store import MlflowStore
from nerdist.training import train_tagger
from tests.jobs.in_process import RecordingReporter, remove_labels, reporter, without_ray  # noqa: F401
from tests.support import TINY_SETTINGS, create_tiny_specs, get_tiny_model, get_tiny_transformer, load_sample_sentences

pytestmark = pytest.mark.usefixtures("without_ray")


@pytest.fixture(autouse=True)
def corpora(without_ray):  # noqa: F811
    """Writes a flat corpus of LOC and PER, and raw text. `get_tiny_model` was trained on the first 600 sentences."""
    sentences = remove_labels(load_sample_sentences("train"), "ORG")
    write_sentences(sentences[:20], "train.jsonl")
    write_sentences(remove_labels(load_sample_sentences("dev")[:30], "ORG"), "dev.jsonl")
    Path("text.txt").write_text("".join(" ".join(sentence.tokens) + "\n" for sentence in sentences[20:300]))


def write_sentences(sentences, path):
    nerdist.write([Document([sentence]) for sentence in sentences], path)


@cache
def get_teacher_of(label):
    (spec,) = create_tiny_specs(groups=[[label]], size=100)
    return NestedModel([train_tagger(spec)])


def train_student(recipe=None, command=nerdist.train, **options):
    defaults = {"train": "train.jsonl", "dev": "dev.jsonl", "unlabelled": "text.txt", "output": "model"}
    return command(recipe, **defaults | TINY_SETTINGS | options)


def plan(teachers, reporter=None, from_model=None, **overrides):  # noqa: F811
    request = Request(
        recipe=Recipe(),
        overrides=TINY_SETTINGS | overrides,
        train="train.jsonl",
        dev="dev.jsonl",
        unlabelled="text.txt",
        teachers=teachers,
        from_model=from_model,
        output=Path("model"),
        name="model",
    )
    return plan_student(request, "train", reporter or RecordingReporter())


def get_pseudo_label_names(student, monkeypatch):
    """Returns the labels of the pseudo-labelled text that training receives."""
    labels = set()

    def record_labels(train, dev, embed, pseudo_labelled):
        labels.update(span.label for sentence in get_sentences(pseudo_labelled) for span in sentence.entities)

    monkeypatch.setattr("nerdist.jobs.distillation.student_job.TrainingData", record_labels)
    label_text(student, RecordingReporter())
    return labels


@pytest.mark.integration
def test_student_learns_from_teacher(reporter):  # noqa: F811
    save_model(get_tiny_model(), Path("teacher"))
    baseline = train_student(unlabelled=None, output="baseline", batch_size=4)
    result = train_student(teacher="teacher", test="dev.jsonl", batch_size=4, reporter=reporter)
    assert result.dev.f1 > baseline.dev.f1 + 0.1
    assert nerdist.load("model").labels == ["LOC", "PER"]
    assert "The student has no ORG, so the teachers' predictions of them are ignored." in reporter.messages

    (teacher,) = result.teachers
    run = MlflowStore().client.get_run(result.run_id).data
    assert run.params["teachers"] == "['teacher']"
    assert run.metrics["teacher_dev_f1"] == run.metrics["teacher_test_f1"] == teacher.dev_f1 > 0.3
    assert run.metrics["dev_f1"] == result.student.dev_f1
    assert run.metrics["student_tokens_per_second"] == result.student.tokens_per_second > 0


@pytest.mark.integration
def test_tune_reuses_recipe_teacher(reporter, monkeypatch):  # noqa: F811
    monkeypatch.setattr(cluster, "connect_to_ray", lambda log, use_gpu: nullcontext())
    teacher_settings = TINY_SETTINGS | {"transformer": get_tiny_transformer()}
    options = {"dev": None, "unlabelled_tokens": 500, "set": {"teacher": teacher_settings}}
    first = train_student("distilled", **options)
    (teacher,) = nerdist.load("models:/model-teacher@champion").parts
    (student,) = nerdist.load("models:/model@champion").parts
    assert teacher.embedders[0].metadata["config"]["num_hidden_layers"] == 1
    assert student.vectors and not student.embedders and not student.requirements
    assert teacher.metadata.train_sentence_hashes.tolist() == student.metadata.train_sentence_hashes.tolist()

    second = train_student("distilled", nerdist.tune, trials=2, reporter=reporter, **options)
    assert any(message.startswith("Reusing the teacher in model.teacher") for message in reporter.messages)
    assert "The predictions of model.teacher are cached." in reporter.messages
    assert second.groups[0].trial
    assert second.teachers[0].dev_f1 == first.teachers[0].dev_f1

    train_student("distilled", **options | {"set": {"teacher": teacher_settings | {"epochs": 1}}})
    assert nerdist.load("models:/model-teacher/2").parts[0].metadata.settings["epochs"] == 1


@pytest.mark.integration
def test_warns_of_teacher_trained_on_dev(reporter):  # noqa: F811
    train_student(teacher=get_tiny_model(), dev=None, epochs=1, unlabelled_tokens=100, reporter=reporter)
    (warning,) = reporter.warnings
    assert "dev data is also in the training data of the teacher" in warning


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--unlabelled needs a teacher"),
        ({"teacher": "teacher", "unlabelled": None}, "A teacher needs text"),
        ({"recipe": "distilled", "unlabelled": None}, "A teacher needs text"),
        ({"teacher": "missing"}, "missing is not a nerdist model"),
        ({"teacher": "teacher", "unlabelled": "missing.txt"}, "missing.txt"),
        ({"teacher": "teacher", "unlabelled": "dev.jsonl"}, "no text besides that of train, dev and test"),
        ({"teacher": "teacher", "unlabelled_tokens": 1}, "less than one sentence"),
        ({"teacher": "teacher", "output": "teacher"}, "would overwrite the input teacher"),
        ({"teacher": "teacher", "recipe": "search"}, "cannot learn from a teacher"),
        ({"teacher": "teacher", "groups": [["LOC", "PER"]]}, "which have PER but not LOC"),
    ],
)
def test_invalid_request(options, message):
    save_model(get_teacher_of("PER"), Path("teacher"))
    with pytest.raises(NerdistError, match=message):
        train_student(**options)


@pytest.mark.parametrize("shared", [False, True])
def test_unknown_label_trains_on_gold(reporter, shared):  # noqa: F811
    student = plan([get_teacher_of("PER")], reporter, shared=shared)
    assert list(map(format_part_name, student.gold_plan.parts)) == ["PER", "LOC"]
    assert list(map(format_part_name, label_text(student, reporter).parts)) == ["PER"]
    assert "No teacher has LOC, so only the gold data trains LOC." in reporter.messages


def test_teachers_complement_each_other(monkeypatch):
    student = plan([get_teacher_of("PER"), get_teacher_of("LOC")])
    assert list(map(format_part_name, student.taught_parts)) == ["LOC+PER"]
    assert get_pseudo_label_names(student, monkeypatch) == {"LOC", "PER"}


def test_initial_model_predicts_unknown_labels(monkeypatch):
    (spec,) = create_tiny_specs(groups=[["LOC", "PER"]], size=100)
    student = plan([get_teacher_of("PER")], from_model=NestedModel([train_tagger(spec)]))
    assert student.initial_model_labels == {"LOC"}
    assert get_pseudo_label_names(student, monkeypatch) == {"LOC", "PER"}


def test_gold_only_parts():
    person, location, company, inner_company = (
        (Group((member,)),)
        for member in (LabelLevel("PER"), LabelLevel("LOC"), LabelLevel("ORG"), LabelLevel("ORG", 2))
    )
    input_groups = {person: (), location: (), company: (), inner_company: location}
    known_members = {LabelLevel("PER"), LabelLevel("LOC"), LabelLevel("ORG")}
    assert find_gold_only_parts(list(input_groups), input_groups, known_members) == [location, inner_company]


def test_average_by_label():
    first = (
        {"PER", "LOC"},
        [[Span(0, 1, "PER", 0.5), Span(1, 2, "LOC", 0.75), Span(0, 2, "ORG", 1), Span(2, 3, "PER", 0.03)]],
    )
    second = ({"PER"}, [[Span(0, 1, "PER", 1), Span(0, 2, "PER", 0.25)]])
    (document,) = average_marginals([Document([Sentence(["a", "b", "c"])])], [first, second])
    assert document.sentences[0].entities == [
        Span(0, 2, "PER", 0.125),
        Span(0, 1, "PER", 0.75),
        Span(1, 2, "LOC", 0.75),
    ]


def test_cache_recomputes_only_bad_chunks(reporter, monkeypatch):  # noqa: F811
    monkeypatch.setattr(labelling, "CHUNK_TOKEN_COUNT", 100)
    documents = [Document([Sentence(sentence.tokens)]) for sentence in load_sample_sentences("dev")[:60]]
    teacher = Teacher("teacher", get_teacher_of("PER"))
    expected = predict_marginals(teacher, documents, device="cpu", reporter=reporter)
    assert any(expected)
    paths = list(Path(".nerdist/teachers").glob("*/*"))
    paths[0].unlink()
    paths[1].write_text(paths[1].read_text().replace("[", "[[], ", 1))
    paths[2].write_bytes(b"\xff")
    assert predict_marginals(teacher, documents, device="cpu", reporter=reporter) == expected
    assert f"{len(paths) - 3} of {len(paths)} chunks are cached" in reporter.messages[-1]

    other_teacher = Teacher("other", get_teacher_of("LOC"))
    other_spans = predict_marginals(other_teacher, documents, device="cpu", reporter=reporter)
    assert {span.label for spans in other_spans for span in spans} == {"LOC"}


def test_digest_follows_teacher_and_text(reporter):  # noqa: F811
    def compute_digest(teacher, **overrides):
        return label_text(plan([teacher], **overrides), reporter).digest

    expected = compute_digest(get_teacher_of("PER"))
    shutil.rmtree(".nerdist")
    save_model(get_teacher_of("PER"), Path("teacher"))
    assert compute_digest("teacher") == expected
    assert compute_digest("teacher", unlabelled_tokens=200) != expected
    assert compute_digest(get_teacher_of("LOC")) != expected
