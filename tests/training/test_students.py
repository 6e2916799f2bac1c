"""Training on a teacher's span marginals: the soft targets, their loss, and a student's two stages."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from nerdist.config import load_settings
from nerdist.corpus import Sentence, Span
from nerdist.kernels import Kernels, Ragged
from nerdist.model.features.tag_set import TagSet
from nerdist.nesting import Group, LabelLevel, plan_groups
from nerdist.training import Checkpoint, TrainingData, create_trainer, get_best_epoch
from nerdist.training.cuda_graphs import BatchPadder
from nerdist.training.data.batching import BatchLoader
from nerdist.training.data.pseudo_labels import PATH_COUNT, encode_soft_tags
from nerdist.training.learners.crf_loss import compute_crf_loss
from tests.support import TINY_SETTINGS, load_sample_sentences

GOLD_COUNT = 20
FLAT_GROUP = Group((LabelLevel("A"), LabelLevel("B")))


def create_student_spec(recipe="shared", *, pseudo_labelled_count=300, **overrides):
    """The pseudo-labels are the sample's entities, with a probability of 0.9."""
    sentences = load_sample_sentences("train")
    pseudo_labelled = [
        replace(sentence, entities=[span._replace(score=0.9) for span in sentence.entities])
        for sentence in sentences[GOLD_COUNT : GOLD_COUNT + pseudo_labelled_count]
    ]
    data = TrainingData(sentences[:GOLD_COUNT], load_sample_sentences("dev")[:60], pseudo_labelled=pseudo_labelled)
    student_settings = load_settings(recipe, TINY_SETTINGS | overrides)
    return data.create_spec(student_settings, tuple(plan_groups(data.train, student_settings)), None)


def get_entity_fractions(group, spans, copy_count=1):
    """Returns the fraction of paths on which each of four tokens is in an entity."""
    tags = encode_soft_tags(group, [Sentence(list("wxyz"), spans)] * copy_count)
    return (tags > 0).reshape(copy_count, 4, PATH_COUNT).mean((0, 2)).tolist()


@settings(derandomize=True, max_examples=50)
@given(st.lists(st.tuples(st.integers(0, 5), st.integers(1, 3), st.sampled_from("AB"), st.floats(0.02, 1))))
def test_soft_paths_are_valid(rows):
    spans = [Span(start, start + length, label, score) for start, length, label, score in rows]
    paths = encode_soft_tags(FLAT_GROUP, [Sentence(list("abcdefgh"), spans)])
    bounded_paths = np.pad(paths, ((1, 1), (0, 0)), constant_values=-1)
    assert TagSet("AB").get_allowed_transitions()[bounded_paths[:-1], bounded_paths[1:]].all()


def test_span_frequency_equals_its_probability():
    spans = [Span(0, 2, "A", 0.6), Span(1, 2, "B", 0.2), Span(3, 4, "A", 0.05)]
    assert get_entity_fractions(FLAT_GROUP, spans, 500) == pytest.approx([0.6, 0.8, 0, 0.05], abs=0.01)


@pytest.mark.parametrize(
    ("inner_score", "expected_outer", "expected_inner"),
    [(0.25, [0.75, 1, 0.75, 0], [0, 0, 0, 0]), (0.5, [0.75, 0.75, 0.75, 0], [0, 0.5, 0, 0])],
    ids=["alternative boundary", "nested"],
)
def test_inner_span_is_nested_only_if_both_must_occur(inner_score, expected_outer, expected_inner):
    spans = [Span(0, 3, "A", 0.75), Span(1, 2, "A", inner_score)]
    assert get_entity_fractions(FLAT_GROUP, spans) == expected_outer
    assert get_entity_fractions(Group((LabelLevel("A", 2),)), spans) == expected_inner


@settings(derandomize=True, max_examples=30, deadline=None)
@given(lengths=st.lists(st.integers(0, 4), min_size=1, max_size=3).filter(any), padding=st.integers(0, 2))
def test_soft_loss_is_the_mean_loss_of_its_paths(lengths, padding):
    torch.manual_seed(0)
    token_count = sum(lengths)
    emissions = [torch.randn(token_count + padding, tag_count, requires_grad=True) for tag_count in (3, 5)]
    transitions = [torch.randn(tag_count + 1, tag_count + 1, requires_grad=True) for tag_count in (3, 5)]
    paths = torch.randint(3, (token_count + padding, 2, 4))
    paths[token_count:] = 0
    ragged = Ragged.from_lengths(lengths)

    def compute_loss(tags):
        return compute_crf_loss(emissions, transitions, tags, ragged, Kernels())

    def add_gradients(loss):
        return [loss, *torch.autograd.grad(loss, [*emissions, *transitions])]

    expected = add_gradients(sum(map(compute_loss, paths.unbind(2))) / 4)
    torch.testing.assert_close(add_gradients(compute_loss(paths.flatten(1))), expected)


def test_padding_preserves_soft_targets():
    spec = create_student_spec()
    padder = BatchPadder.from_spec(spec)
    block = next(BatchLoader(spec).iter_blocks(np.random.default_rng(0)))
    expected = next(iter(block)).sentences.tags
    assert torch.equal(padder.unpack(next(padder.pad(block))).sentences.tags[: len(expected)], expected)


@pytest.mark.parametrize(
    ("gold_share", "epoch_number", "expected_counts"), [(0, 1, (1, 1)), (0.25, 2, (5, 1)), (0.25, 3, (1, 0))]
)
def test_epoch_has_its_share_of_gold(gold_share, epoch_number, expected_counts):
    loader = BatchLoader(create_student_spec(gold_share=gold_share, distillation_epochs=2))
    batches = list(loader.iter_shuffled(np.random.default_rng(0), epoch_number))
    counts = np.bincount(np.concatenate([batch.sentence_indices for batch in batches]), minlength=GOLD_COUNT + 300)
    assert counts.tolist() == [expected_counts[0]] * GOLD_COUNT + [expected_counts[1]] * 300
    assert len(batches) == loader.count_batches(epoch_number)


@pytest.mark.parametrize("recipe", ["shared", "layered"])
def test_student_beats_gold_alone(recipe):
    def train(pseudo_labelled_count):
        trainer = create_trainer(create_student_spec(recipe, pseudo_labelled_count=pseudo_labelled_count, epochs=3))
        trainer.fit()
        return get_best_epoch(trainer.history).dev_f1

    assert train(600) > train(0) + 0.2


def test_student_resumes_across_its_stages():
    spec = create_student_spec(distillation_epochs=2, epochs=4, lr_decay=0)
    trainer = create_trainer(spec)
    trainer.run_epoch()
    resumed = create_trainer(spec, resume=Checkpoint.from_bytes(trainer.create_checkpoint().to_bytes()))
    torch.testing.assert_close(resumed.fit(), trainer.fit(), rtol=0, atol=0)
    assert [epoch.is_distillation for epoch in resumed.history] == [True, True, False, False]
    assert [spec.settings.lr / epoch.lr for epoch in resumed.history] == pytest.approx([1, 1, 3, 3])


def test_only_gold_sentences_are_recorded_as_trained_on():
    assert len(create_student_spec().metadata.train_sentence_hashes) <= GOLD_COUNT
