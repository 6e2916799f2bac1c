"""Every built-in recipe learns, resumes, and gives the same spans in a new process."""

import json
import os
import subprocess
import sys
from functools import cache
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import pytest
import torch

from nerdist.config import load_settings
from nerdist.config.recipes import BUILTIN_RECIPES
from nerdist.corpus import get_sentences, write
from nerdist.jobs.planning.pretrained_resources import PretrainedResourceLoader
from nerdist.model import IndexedCorpus, NestedModel, save_model
from nerdist.model.embeddings.char_lm.embedder import CharLmEmbedder
from nerdist.model.embeddings.transformer.embedder import read_transformer
from nerdist.model.evaluation import score_model
from nerdist.nesting import plan_groups
from nerdist.nesting.dependencies import find_inner_groups, sort_into_stages
from nerdist.training import Checkpoint, TrainingData, create_trainer
from tests.support import FLAIR_FILES, TINY_SETTINGS, get_tiny_transformer, load_sample_documents

RECIPE_OVERRIDES = {
    "default": {},
    "shared": {},
    "aligned": {"lr": 0.1, "batch_size": 10},
    "poleval": {"groups": "auto", "language_model": FLAIR_FILES, "char_hidden": 0},
    "lm-lstm-crf": {},
    "layered": {"epochs": 4},
    "second-order": {},
    "search": {"lr": 0.5, "epochs": 1},
    "transformer": {
        "word_width": 0,
        "char_hidden": 0,
        "word_hidden": 0,
        "transformer_lr": 0.003,
        "epochs": 6,
        "window": 64,
    },
    "frozen": {},
}
TRANSFORMER_RECIPES = ("transformer", "frozen")
SLOW_RECIPES = ("aligned", "lm-lstm-crf", "layered", "second-order", "search", *TRANSFORMER_RECIPES)
RECIPES = [
    pytest.param(recipe, marks=[pytest.mark.integration] if recipe in SLOW_RECIPES else [])
    for recipe in RECIPE_OVERRIDES
]
PREDICTION_SCRIPT = """
import json, sys, nerdist
documents = nerdist.read("test.jsonl")
print(json.dumps([nerdist.load(name).predict_spans(documents) for name in sys.argv[1:]]))
"""


def load_dev_documents():
    return load_sample_documents("dev")[:6]


class RecipePlan:
    """A recipe's parts on the sample corpus, in dependency order."""

    def __init__(self, recipe, document_count=60, **overrides):
        overrides = TINY_SETTINGS | {"batch_size": 16} | RECIPE_OVERRIDES[recipe] | overrides
        if recipe in TRANSFORMER_RECIPES:
            overrides["transformer"] = get_tiny_transformer()
        self.settings = load_settings(recipe, overrides)
        self.data = TrainingData(load_sample_documents("train")[:document_count], load_dev_documents())
        self.resources = PretrainedResourceLoader()(self.settings)
        groups = plan_groups(self.data.train, self.settings)
        inner_groups = find_inner_groups(groups, self.data.train) if self.settings.reads else dict.fromkeys(groups, ())
        parts = [tuple(groups)] if self.settings.shared else [(group,) for group in groups]
        self.input_groups = {part: inner_groups[part[0]] for part in parts}
        self.parts = list(chain.from_iterable(sort_into_stages(self.input_groups)))

    def create_spec(self, part, input_predictions=None):
        if self.settings.learner == "search":
            return self.data.create_vowpal_wabbit_spec(self.settings, part, self.resources)
        return self.data.create_spec(
            self.settings, part, None, embedders=self.resources.embedders, input_predictions=input_predictions
        )


class TrainedRecipe(NamedTuple):
    model: NestedModel
    dev_f1_scores: list[float]  # the best that training reported for each part


@cache
def train_recipe(recipe):
    plan = RecipePlan(recipe)
    taggers = []
    dev_f1_scores = []
    predictions = {}
    for part in plan.parts:
        input_predictions = {group: predictions[group] for group in plan.input_groups[part]}
        spec = plan.create_spec(part, input_predictions)
        trainer = create_trainer(spec)
        tagger = spec.create_tagger(trainer.fit(), plan.resources)
        taggers.append(tagger)
        dev_f1_scores.append(max(epoch.dev_f1 or 0 for epoch in trainer.history))
        if plan.settings.reads:
            predictions |= plan.data.predict_groups(tagger, input_predictions)
    return TrainedRecipe(NestedModel(taggers), dev_f1_scores)


def test_every_builtin_recipe_is_tested():
    """`conll` is `aligned` on four corpora, and `distilled` is tested as a job."""
    assert BUILTIN_RECIPES.keys() - RECIPE_OVERRIDES.keys() == {"conll", "distilled"}


@pytest.mark.parametrize("recipe", RECIPES)
def test_recipe_learns_nested_entities(recipe):
    model, dev_f1_scores = train_recipe(recipe)
    dev_f1 = score_model(model, load_dev_documents()).f1
    assert dev_f1 > 0.6
    if len(model.parts) == 1:
        assert dev_f1 == dev_f1_scores[0]
    adjacent_spans = chain.from_iterable(map(pairwise, model.predict_spans(load_dev_documents())))
    assert any(first.end > second.start for first, second in adjacent_spans)


@pytest.mark.parametrize("recipe", RECIPES)
def test_recipe_tags_empty_and_long_inputs(recipe):
    results = train_recipe(recipe).model.predict([[], [""], "", ["a"] * 1500])
    assert [len(result.tokens) for result in results] == [0, 1, 0, 1500]


@pytest.fixture(scope="module")
def models_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    for recipe in RECIPE_OVERRIDES:
        save_model(train_recipe(recipe).model, directory / recipe)
    return directory


@pytest.mark.integration
def test_offline_process_gives_same_spans(models_directory, tmp_path):
    documents = load_sample_documents("test")[:5]
    write(documents, tmp_path / "test.jsonl")
    model_paths = [models_directory / recipe for recipe in RECIPE_OVERRIDES]
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty-cache")}
    command = [sys.executable, "-c", PREDICTION_SCRIPT, *model_paths]
    output = subprocess.check_output(command, cwd=tmp_path, env=environment)
    expected = [train_recipe(recipe).model.predict_spans(documents) for recipe in RECIPE_OVERRIDES]
    assert json.loads(output) == json.loads(json.dumps(expected))


@pytest.mark.integration
def test_stored_models_are_portable(models_directory):
    paths = list(models_directory.glob("*/**/*.*"))
    assert {path.suffix for path in paths} == {".json", ".safetensors"}
    for path in paths:
        assert get_tiny_transformer().encode() not in path.read_bytes()


@pytest.mark.parametrize(
    "recipe",
    ["poleval", "lm-lstm-crf", "layered", "search", pytest.param("transformer", marks=pytest.mark.integration)],
)
def test_resumed_run_gives_same_weights(recipe):
    plan = RecipePlan(recipe, document_count=6, epochs=2)
    spec = plan.create_spec(plan.parts[0])
    uninterrupted = create_trainer(spec)
    uninterrupted.run_epoch()
    resumed = create_trainer(spec, resume=Checkpoint.from_bytes(uninterrupted.create_checkpoint().to_bytes()))
    assert resumed.run_epoch().loss == uninterrupted.run_epoch().loss
    assert resumed.history[-1].steps == uninterrupted.history[-1].steps
    expected = uninterrupted.learner.get_inference_weights()
    torch.testing.assert_close(resumed.learner.get_inference_weights(), expected, atol=0, rtol=0)


def test_parts_share_one_embedding_pass(monkeypatch):
    model = train_recipe("poleval").model
    embedded_corpora = []
    original_embed = CharLmEmbedder.embed

    def record_embed(embedder, corpus, kernels):
        embedded_corpora.append(corpus)
        return original_embed(embedder, corpus, kernels)

    monkeypatch.setattr(CharLmEmbedder, "embed", record_embed)
    model.predict_spans(load_sample_documents("test"))
    assert len(model.parts) > 1
    assert len(embedded_corpora) == 1


@pytest.fixture(scope="module")
def pretrained_weights():
    return read_transformer(load_settings("frozen", {"transformer": get_tiny_transformer()})).weights


def get_transformer_weights(recipe):
    return train_recipe(recipe).model.parts[0].embedders[0].weights


@pytest.mark.integration
def test_fine_tuning_skips_only_subword_table(pretrained_weights):
    tuned_weights = get_transformer_weights("transformer")
    unchanged_names = {name for name, weight in pretrained_weights.items() if torch.equal(weight, tuned_weights[name])}
    assert "embeddings.word_embeddings.weight" in unchanged_names
    assert not any(name.endswith("dense.weight") for name in unchanged_names)


@pytest.mark.integration
def test_frozen_transformer_is_unchanged(pretrained_weights):
    torch.testing.assert_close(get_transformer_weights("frozen"), pretrained_weights, atol=0, rtol=0)


@pytest.mark.integration
def test_second_order_tagger_uses_input_tags():
    tagger = next(part for part in train_recipe("second-order").model.parts if part.input_groups)
    sentences = get_sentences(load_sample_documents("dev"))
    corpus = IndexedCorpus.from_sentences(sentences)
    gold_inputs = {}
    empty_inputs = {}
    for group in tagger.input_groups:
        gold_inputs[group] = [group.select_spans(sentence.entities) for sentence in sentences]
        empty_inputs[group] = [[] for _ in sentences]
    assert tagger.predict(corpus, gold_inputs) != tagger.predict(corpus, empty_inputs)


def test_language_model_head_cannot_see_target():
    plan = RecipePlan("lm-lstm-crf", document_count=1, dropout=0, batch_size=1)
    learner = create_trainer(plan.create_spec(plan.parts[0])).learner
    step = learner.step
    batch = next(learner.batch_loader.iter_shuffled(np.random.default_rng(0)))
    word_rows = step.network.word_table[batch.words.rows]
    head_inputs = []
    step._language_model_head.register_forward_pre_hook(lambda _, args: head_inputs.append(torch.stack(args[0])))
    step.compute_loss(batch, word_rows)

    tokens = learner.spec.encoded.train.tokens
    third_token_index = batch.token_indices[2]
    tokens[third_token_index] = (tokens[third_token_index] + 1) % len(learner.spec.encoded.word_features.rows)
    step.compute_loss(batch, word_rows)

    is_unchanged = (head_inputs[0] == head_inputs[1]).all(2)  # [directions, tokens]
    assert is_unchanged[:, 1:4].tolist() == [[True, True, False], [False, True, True]]
