"""The network against the paper's equations, and the keys and order of its stored weights."""

from dataclasses import replace

import pytest
import torch

from nerdist.config import load_settings
from nerdist.corpus import Sentence
from nerdist.kernels import Kernels
from nerdist.model import IndexedCorpus
from nerdist.model.features.tag_set import TagSet
from nerdist.model.features.vocabulary import FIRST_WORD_ROW, Vocabulary
from nerdist.model.tagger.layers import Dropout
from nerdist.model.tagger.network_builder import build_network
from nerdist.training import train_tagger
from tests.support import TINY_SETTINGS, create_random_vectors, create_tiny_spec


class ReferenceNetwork:
    """Computes a tagger's emissions from its stored weights, one word and one time step at a time."""

    def __init__(self, tagger):
        self.tagger = tagger
        self.weights = tagger.weights

    def compute_emissions(self, tokens):
        states, _, _ = self.run_bilstm("word_lstm", [self.embed_word(token) for token in tokens])
        return torch.stack([self.apply_linear("emit", state) for state in states])

    def embed_word(self, token):
        vocabulary = self.tagger.vocabulary
        characters = [self.weights["char_table"][vocabulary.characters.find(character) + 1] for character in token]
        _, forward_state, backward_state = self.run_bilstm("char_lstm", characters)
        _, (vector_index,), vectors = self.tagger.vectors.look_up([token])
        pretrained = torch.from_numpy(vectors[vector_index])
        learned = self.weights["word_table"][FIRST_WORD_ROW + vocabulary.words.index(token)]
        return self.combine("word_join", pretrained + learned, self.combine("char_join", forward_state, backward_state))

    def apply_linear(self, name, inputs):
        return inputs @ self.weights[f"{name}.weight"] + self.weights.get(f"{name}.bias", 0)

    def apply_highway(self, name, inputs):
        if not self.tagger.config.highways:
            return inputs
        transform, gate_logits = self.apply_linear(f"{name}.linear", inputs).chunk(2)
        gate = gate_logits.sigmoid()
        return gate * transform.relu() + (1 - gate) * inputs

    def combine(self, name, left, right):
        if not self.tagger.config.gates:
            return torch.cat([left, right])
        left_weight, right_weight = self.weights[f"{name}.inner.weight"].split([len(left), len(right)])
        inner = (left @ left_weight + right @ right_weight).tanh()
        gate = (inner @ self.weights[f"{name}.share.weight"]).sigmoid()
        return torch.cat([gate * left, (1 - gate) * right])

    def run_lstm(self, name, layer, direction, inputs):
        recurrent_weight = self.weights[f"{name}.recurrent.{layer}"][direction]
        hidden = torch.zeros(len(recurrent_weight))
        cell = torch.zeros(len(recurrent_weight))
        outputs = []
        for step_input in inputs:
            projected = self.apply_linear(f"{name}.projections.{layer}", step_input).chunk(2)[direction]
            input_gate, forget_gate, output_gate, candidate = (projected + hidden @ recurrent_weight).chunk(4)
            cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
            hidden = output_gate.sigmoid() * cell.tanh()
            outputs.append(self.apply_highway(f"{name}.highways.{2 * layer + direction}", hidden))
        return outputs

    def run_bilstm(self, name, inputs):
        """Returns the last layer's states, and the final state of each direction."""
        for layer in range(self.tagger.config.layers):
            forward_states = self.run_lstm(name, layer, 0, inputs)
            backward_states = self.run_lstm(name, layer, 1, inputs[::-1])[::-1]
            inputs = [torch.cat(pair) for pair in zip(forward_states, backward_states)]
        return inputs, forward_states[-1], backward_states[0]


@pytest.mark.parametrize(
    ("layers", "gates", "highways"), [(1, True, True), (2, True, True), (2, False, False), (1, False, True)]
)
def test_emissions_follow_the_equations(layers, gates, highways):
    tokens = ["the", "of", "in", "the", "."]
    vectors = create_random_vectors(tokens)
    spec = create_tiny_spec(
        "aligned", size=50, epochs=1, vectors=vectors, layers=layers, gates=gates, highways=highways
    )
    tagger = replace(train_tagger(spec), vectors=vectors)
    corpus = IndexedCorpus.from_sentences([Sentence(tokens)])
    (actual,) = tagger.predictor.map_batches(corpus, lambda batch: batch.scores[0])
    torch.testing.assert_close(actual, ReferenceNetwork(tagger).compute_emissions(tokens), atol=2e-3, rtol=0)


def create_network(overrides, **options):
    settings = load_settings(None, TINY_SETTINGS | {"layers": 1, "gates": False, "highways": False} | overrides)
    return build_network(
        config=settings.architecture,
        vocabulary=Vocabulary(["word"], "dorw"),
        vectors=None,
        tag_sets=[TagSet(["PER"])],
        **options,
    )


def get_linear_keys(name):
    return [f"{name}.weight", f"{name}.bias"]


def get_lstm_keys(name, highway_count=0):
    keys = [*get_linear_keys(f"{name}.projections.0"), f"{name}.recurrent.0"]
    for index in range(highway_count):
        keys += get_linear_keys(f"{name}.highways.{index}.linear")
    return keys


@pytest.mark.parametrize(
    ("overrides", "options", "expected"),
    [
        pytest.param(
            {"gates": True, "highways": True},
            {},
            [
                "char_table",
                "transitions",
                *get_lstm_keys("char_lstm", highway_count=2),
                "char_join.inner.weight",
                "char_join.share.weight",
                "word_join.inner.weight",
                "word_join.share.weight",
                *get_lstm_keys("word_lstm", highway_count=2),
                *get_linear_keys("emit"),
            ],
            id="aligned",
        ),
        pytest.param(
            {"sentence_characters": True, "layered": True},
            {"input_tag_sets": [TagSet(["LOC"])]},
            [
                "transitions",
                *get_lstm_keys("word_lstm"),
                *get_linear_keys("emit"),
                "context.char_table",
                "context.space",
                "context.hint_tables.0",
                *get_lstm_keys("context.char_lstm"),
                *get_linear_keys("context.highway.linear"),
                "context.projection.weight",
                *get_linear_keys("fold"),
            ],
            id="layered_with_context",
        ),
        pytest.param(
            {"word_hidden": 0, "char_hidden": 0},
            {"embedding_width": 4},
            ["transitions", *get_linear_keys("word_lstm.entry"), "context.projection.weight"],
            id="linear_encoder",
        ),
    ],
)
def test_parameters_have_checkpoint_order(overrides, options, expected):
    assert [key for key, _ in create_network(overrides, **options).named_parameters()] == expected


def test_state_dict_uses_stored_keys():
    network = create_network({"gates": True}, embedding_width=4)
    buffer_keys = {"word_table", "context.centre", "context.scale"}
    assert set(network.state_dict()) == set(dict(network.named_parameters())) | buffer_keys


def test_state_dict_round_trip():
    source = create_network({"gates": True}, embedding_width=4)
    target = create_network({"gates": True}, embedding_width=4)
    weights = source.state_dict()
    target.load_state_dict(weights)
    torch.testing.assert_close(target.state_dict(), weights, atol=0, rtol=0)


def test_locked_dropout_masks_whole_sentences():
    torch.manual_seed(0)
    dropout = Dropout(rate=0.5, sentence_ids=torch.tensor([0, 0, 1]), sentence_count=2)
    first, second, other_sentence = dropout(torch.ones(3, 64), Kernels())
    assert torch.equal(first, second)
    assert not torch.equal(first, other_sentence)
