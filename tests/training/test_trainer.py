"""The training loop, with a tagger as its learner."""

import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from nerdist.config import load_settings
from nerdist.corpus import Sentence, Span
from nerdist.model import IndexedCorpus, NestedModel
from nerdist.model.evaluation import score_model
from nerdist.model.features.vocabulary import UNKNOWN_ROW
from nerdist.nesting import Group, LabelLevel
from nerdist.scoring import compute_scores
from nerdist.training import Checkpoint, DivergenceError, TrainingData, create_trainer, get_best_epoch, train_tagger
from tests.support import TINY_SETTINGS, create_random_vectors, create_tiny_spec, load_sample_sentences

NEW_SENTENCE = Sentence(["Żółć", "Żółć"], [Span(0, 2, "PER")])


def run_trainer(spec):
    trainer = create_trainer(spec)
    trainer.fit()
    return trainer


@pytest.fixture(scope="module", params=["default", "aligned", "shared"])
def finished_trainer(request):
    return run_trainer(create_tiny_spec(request.param, size=1000, epochs=4, lr_decay=0.5))


def test_lr_decays_each_epoch(finished_trainer):
    expected = [0.02 / (1 + 0.5 * epoch_index) for epoch_index in range(4)]
    assert [epoch.lr for epoch in finished_trainer.history] == pytest.approx(expected)


def test_best_weights_reproduce_best_f1(finished_trainer):
    spec = finished_trainer.learner.spec
    model = NestedModel([spec.create_tagger(finished_trainer.best_weights)])
    dev_f1 = compute_scores(spec.dev_gold, model.predict_spans(load_sample_sentences("dev")[:60])).f1
    assert dev_f1 == get_best_epoch(finished_trainer.history).dev_f1
    assert dev_f1 > 0.6


def test_worse_epoch_is_not_kept():
    trainer = create_trainer(create_tiny_spec(size=500, epochs=3, average=0))
    trainer.run_epoch()
    trainer.run_epoch()
    expected = trainer.best_weights
    dict(trainer.learner.step.network.named_parameters())["emit.bias"].data[0] += 30
    assert trainer.run_epoch().selection_score < get_best_epoch(trainer.history).selection_score
    assert trainer.fit() is expected


def test_max_minutes_interrupts_epoch():
    history = run_trainer(create_tiny_spec(max_minutes=1e-9, epochs=50)).history
    assert [(epoch.number, epoch.steps) for epoch in history] == [(1, 1)]


def test_dev_loss_selects_without_dev_entities():
    dev = [sentence for sentence in load_sample_sentences("dev") if not sentence.entities]
    history = run_trainer(create_tiny_spec(dev=dev, epochs=3)).history
    assert {epoch.dev_f1 for epoch in history} == {None}
    assert get_best_epoch(history).dev_loss == min(epoch.dev_loss for epoch in history)


@pytest.mark.parametrize(("recipe", "lr"), [("default", 1000), ("aligned", 1000), ("aligned", 1e38)])
def test_divergence_error_names_remedy(recipe, lr):
    with pytest.raises(DivergenceError, match=r"LOC\+PER diverged in epoch 1.*Lower the learning rate"):
        train_tagger(create_tiny_spec(recipe, lr=lr))


@pytest.mark.parametrize("recipe", ["default", "aligned"])
def test_resumed_run_matches_uninterrupted_run(recipe):
    spec = create_tiny_spec(recipe, epochs=3)
    uninterrupted = create_trainer(spec)
    uninterrupted.run_epoch()
    resumed = create_trainer(spec, resume=Checkpoint.from_bytes(uninterrupted.create_checkpoint().to_bytes()))
    torch.testing.assert_close(resumed.fit(), uninterrupted.fit(), atol=0, rtol=0)
    assert [epoch.loss for epoch in resumed.history] == [epoch.loss for epoch in uninterrupted.history]


def test_unknown_word_row_is_trained():
    spec = create_tiny_spec("aligned", epochs=1)
    trainer = create_trainer(spec)
    initial_row = trainer.learner.step.network.word_table[UNKNOWN_ROW].clone()
    tagger = spec.create_tagger(trainer.fit())
    assert not torch.equal(tagger.weights["word_table"][UNKNOWN_ROW], initial_row)


@pytest.mark.parametrize("recipe", ["default", "aligned"])
def test_unseen_word_uses_pretrained_vector(recipe):
    words = [f"w{index:03}" for index in range(400)]
    vectors = create_random_vectors(words)
    sentences = []
    for word, vector in zip(words, vectors.blocks[0].table):
        entities = [Span(1, 2, "X")] if vector[0] > 0 else []
        sentences.append(Sentence(["see", word], entities))
    settings = load_settings(recipe, TINY_SETTINGS | {"epochs": 8, "batch_size": 8})
    data = TrainingData(sentences[:300], sentences[300:330])
    tagger = train_tagger(data.create_spec(settings, (Group((LabelLevel("X"),)),), vectors))
    assert score_model(NestedModel([replace(tagger, vectors=vectors)]), sentences[330:]).f1 > 0.8


@pytest.fixture(scope="module")
def initial_tagger():
    return train_tagger(create_tiny_spec(size=400))


@pytest.fixture(scope="module")
def warm_started_tagger(initial_tagger):
    """`initial_tagger` after one epoch on `NEW_SENTENCE`, with a learning rate too low to change it."""
    settings = load_settings(None, TINY_SETTINGS | {"lr": 1e-9, "epochs": 1})
    data = TrainingData([NEW_SENTENCE], [NEW_SENTENCE])
    return train_tagger(data.create_spec(settings, initial_tagger.groups, None, initial_tagger))


def test_warm_start_adds_new_words(initial_tagger, warm_started_tagger):
    assert warm_started_tagger.vocabulary.words == [*initial_tagger.vocabulary.words, "żółć"]


def test_warm_start_records_both_corpora(warm_started_tagger):
    assert warm_started_tagger.metadata.was_trained_on(load_sample_sentences("train")[:400])
    assert warm_started_tagger.metadata.was_trained_on([NEW_SENTENCE])


def test_warm_start_loads_initial_weights(initial_tagger, warm_started_tagger):
    corpus = IndexedCorpus.from_sentences(load_sample_sentences("test"))
    (expected,) = initial_tagger.predict(corpus)
    (actual,) = warm_started_tagger.predict(corpus)
    assert compute_scores(expected, actual).f1 > 0.99


def test_over_256_tags_are_learned():
    labels = [f"L{index}" for index in range(70)]
    sentences = [Sentence([f"w{chr(0x4E00 + index)}"], [Span(0, 1, label)]) for index, label in enumerate(labels)] * 3
    group = Group(tuple(map(LabelLevel, labels)))
    settings = load_settings(None, TINY_SETTINGS | {"epochs": 20})
    trainer = run_trainer(TrainingData(sentences, sentences).create_spec(settings, (group,), None))
    assert get_best_epoch(trainer.history).dev_f1 > 0.9


@pytest.mark.integration
def test_training_imports_no_job_dependencies():
    script = "import sys, nerdist.training; print({'ray', 'mlflow', 'spacy', 'typer', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
