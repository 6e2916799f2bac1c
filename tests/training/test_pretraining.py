"""Training a character language model."""

import numpy as np
import pytest
import torch

from nerdist.config import load_pretraining_config
from nerdist.corpus import Sentence
from nerdist.corpus.ngrams import CharNgramModel
from nerdist.kernels import Kernels
from nerdist.model import IndexedCorpus
from nerdist.model.embeddings.char_lm.embedder import CharLmEmbedder
from nerdist.training import CharLmSpec, Checkpoint, create_trainer
from nerdist.training.learners.char_lm import PretrainingCorpus
from tests.support import load_sample_sentences

SMALL_SETTINGS = {
    "hidden": 64,
    "char_width": 16,
    "sequence": 60,
    "batch_size": 16,
    "epoch_steps": 100,
    "lr": 0.02,
    "epochs": 2,
    "device": "cpu",
}


def load_sample_text(split):
    return "".join(" ".join(sentence.tokens) + "\n" for sentence in load_sample_sentences(split))


def create_spec(*, forward=True, train_text=None, **overrides):
    train_text = train_text or load_sample_text("train")
    corpus = PretrainingCorpus(
        train=np.frombuffer(train_text.encode(), np.uint8),
        train_character_count=len(train_text),
        dev=load_sample_text("dev")[:5000],
        alphabet="".join(sorted(set(train_text))),
    )
    return CharLmSpec(settings=load_pretraining_config(SMALL_SETTINGS | overrides), forward=forward, encoded=corpus)


def compute_final_state(learner, text):
    network = learner.network
    char_ids = torch.from_numpy(learner.vocabulary.get_char_ids(text))[None]
    states = Kernels().unidirectional_lstm(network.table, network.bias, network.recurrent, char_ids, network.entry)
    return states[0, -1]


@pytest.mark.parametrize("forward", [True, False])
def test_model_beats_trigram_baseline(forward):
    spec = create_spec(forward=forward)
    trainer = create_trainer(spec)
    trainer.fit()
    trigram_loss = CharNgramModel(load_sample_text("train"), 3).compute_losses(spec.encoded.dev).mean()
    assert trainer.history[-1].dev_loss < trigram_loss


@pytest.mark.parametrize("forward", [True, False])
def test_resumed_run_gives_same_weights(forward):
    spec = create_spec(forward=forward, epoch_steps=10)
    uninterrupted = create_trainer(spec)
    uninterrupted.run_epoch()
    resumed = create_trainer(spec, resume=Checkpoint.from_bytes(uninterrupted.create_checkpoint().to_bytes()))
    torch.testing.assert_close(resumed.fit(), uninterrupted.fit(), atol=0, rtol=0)
    assert resumed.history[1].dev_loss < resumed.history[0].dev_loss  # so the compared weights are from epoch 2


def test_embeddings_match_training_states():
    forward = create_trainer(create_spec(forward=True), kernels=Kernels()).learner
    backward = create_trainer(create_spec(forward=False), kernels=Kernels()).learner
    embedder = CharLmEmbedder.from_directions(
        forward.spec.create_weights(forward.get_inference_weights()),
        backward.spec.create_weights(backward.get_inference_weights()),
    )
    embeddings = embedder.embed(IndexedCorpus.from_sentences([Sentence(["Bank", "of"])]), Kernels())
    expected = torch.cat([compute_final_state(forward, "\nBank "), compute_final_state(backward, "\nfo knaB ")])
    torch.testing.assert_close(embeddings[0], expected)


def test_pass_reads_every_sequence_once():
    train_text = "".join(chr(0x100 + offset) for offset in range(120))
    learner = create_trainer(create_spec(train_text=train_text, sequence=10, batch_size=3, epoch_steps=2)).learner
    batches = []
    for epoch_number in (1, 2):
        _, epoch_batches = learner.create_batches(epoch_number, np.random.default_rng(0))
        batches += epoch_batches
    targets = torch.cat(batches)[:, 1:]
    assert sorted(targets.flatten().tolist()) == list(range(1, 121))
