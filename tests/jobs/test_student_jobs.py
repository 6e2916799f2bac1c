"""Students together with `--from`, `reads`, `tune` and configurations, on real MLflow and without Ray."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pytest

import nerdist
from nerdist.corpus import Document, Sentence, Span
from nerdist.errors import NerdistError
from nerdist.jobs.distillation import student_job
from nerdist.jobs.distillation.labelling import average_marginals
from nerdist.jobs.distillation.selection import select_unlabelled
from nerdist.jobs.distributed import cluster
from nerdist.model import NestedModel
from nerdist.nesting import LabelLevel
from nerdist.tracking.store import MlflowStore
from nerdist.training import train_tagger
from tests.jobs.in_process import reporter, without_ray  # noqa: F401
from tests.support import TINY_SETTINGS, create_tiny_specs, load_sample_sentences

SEPARATE_GROUPS = [["LOC"], ["ORG"], ["PER"]]


@pytest.fixture
def corpora(without_ray):  # noqa: F811
    sentences = load_sample_sentences("train")
    nerdist.write([Document([sentence]) for sentence in sentences[:20]], "train.jsonl")
    nerdist.write([Document([sentence]) for sentence in load_sample_sentences("dev")[:10]], "dev.jsonl")
    nerdist.write([Document([replace(sentence, entities=[])]) for sentence in sentences[20:50]], "text.jsonl")


@pytest.fixture(scope="module")
def teacher():
    """It has LOC and PER, and no ORG."""
    (spec,) = create_tiny_specs(groups=[["LOC", "PER"]], size=20, epochs=1)
    return NestedModel([train_tagger(spec)])


def run_command(recipe=None, command=nerdist.train, **options):
    defaults = {"train": "train.jsonl", "dev": "dev.jsonl", "unlabelled": "text.jsonl", "output": "model", "epochs": 1}
    return command(recipe, **TINY_SETTINGS | defaults | options)


def download_best_recipe(result):
    return MlflowStore().client.download_artifacts(result.run_id, "best.yaml", ".")


@pytest.mark.integration
def test_student_reads_chain_of_kept_parts(corpora, teacher):
    per_group = {"PER": {"reads": ["ORG"]}, "ORG": {"reads": ["LOC"]}}
    run_command(unlabelled=None, output="initial", groups=SEPARATE_GROUPS, per_group=per_group)
    result = run_command(from_model="initial", group="PER", teacher=teacher)
    assert [[epoch.is_distillation for epoch in group.history] for group in result.groups] == [[], [], [True]]


@pytest.mark.integration
def test_interrupted_timing_registers_one_version(corpora, teacher, reporter, monkeypatch):  # noqa: F811
    def interrupt_timing(*arguments, **options):
        raise KeyboardInterrupt

    options = {"teacher": teacher, "groups": [["LOC", "PER"]], "epochs": 3, "distillation_epochs": 1}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(student_job, "measure_speed", interrupt_timing)
        run_command(reporter=reporter, **options)
    assert run_command(reporter=reporter, **options).version == "1"
    assert reporter.messages.count("LOC+PER: from epoch 2, it trains on the gold data alone.") == 1


@pytest.mark.integration
def test_best_recipe_reuses_teacher(corpora, reporter, monkeypatch):  # noqa: F811
    monkeypatch.setattr(cluster, "connect_to_ray", lambda log, use_gpu: nullcontext())
    teacher_settings = TINY_SETTINGS | {"epochs": 1, "shared": True}
    result = run_command(None, nerdist.tune, trials=1, shared=True, set={"teacher": teacher_settings})
    run_command(download_best_recipe(result), reporter=reporter)
    assert any(message.startswith("Reusing the teacher") for message in reporter.messages)


@pytest.mark.integration
def test_best_recipe_keeps_gold_only_part(corpora, teacher):
    tuned = run_command(None, nerdist.tune, trials=1, shared=True, teacher=teacher)
    trained = run_command(download_best_recipe(tuned), teacher=teacher)
    assert len(tuned.groups) == 2
    assert [group.name for group in trained.groups] == [group.name for group in tuned.groups]


def test_configuration_rejects_second_unlabelled_text(corpora, teacher):
    Path("recipe.yaml").write_text("configurations: {news: {train: train.jsonl, unlabelled: other.txt}}")
    with pytest.raises(NerdistError, match="'news' has its own unlabelled text"):
        run_command("recipe.yaml", train=None, dev=None, teacher=teacher)


@pytest.mark.parametrize(
    ("name", "content", "setting"),
    [("text.txt", "Zoë left".encode("latin-1"), "unlabelled_encoding"), ("text.csv", b"a,b\n", "unlabelled_format")],
)
def test_read_error_names_unlabelled_setting(corpora, teacher, name, content, setting):
    Path(name).write_bytes(content)
    with pytest.raises(NerdistError, match=f"--set {setting}="):
        run_command(teacher=teacher, unlabelled=name)


def test_flat_teacher_does_not_dilute_inner_spans():
    flat = ({"ORG"}, [[Span(0, 3, "ORG", 0.75)]])
    nested = ({"ORG"}, [[Span(0, 3, "ORG", 1), Span(1, 2, "ORG", 0.75)]])
    members_by_teacher = [{LabelLevel("ORG")}, {LabelLevel("ORG"), LabelLevel("ORG", 2)}]
    (document,) = average_marginals([Document([Sentence(list("abc"))])], [flat, nested], members_by_teacher)
    assert document.sentences[0].entities == [Span(0, 3, "ORG", 0.875), Span(1, 2, "ORG", 0.75)]


def test_short_sentences_are_counted_apart():
    held_out = [Document([Sentence(["(", "Reuters", ")"])])]
    records = [{"text": "Anna left early. (Reuters)"}, {"text": "(Reuters)"}]
    selection = select_unlabelled(records, [Document([Sentence(["Piotr", "stayed"])])], held_out)
    assert selection.describe() == [
        "4 unlabelled tokens, from 1 documents.",
        "Left out of the unlabelled text: 2 short sentences that also occur in the labelled data.",
    ]
