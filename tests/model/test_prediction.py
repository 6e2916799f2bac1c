"""Prediction with a nested model: its results, and what must not affect them."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise
from unicodedata import normalize

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from nerdist.corpus import read
from nerdist.errors import NerdistError
from nerdist.kernels import Kernels
from nerdist.model import NestedModel
from nerdist.model.devices import describe_model_device
from nerdist.model.evaluation import score_model
from nerdist.model.features import indexed_corpus
from nerdist.model.features.vocabulary import Vocabulary
from nerdist.model.tagger import part as tagger_part
from nerdist.model.tagger import predictor, word_cache
from tests.support import get_tiny_model, load_sample_sentences, with_settings

TOKENS = [sentence.tokens for sentence in load_sample_sentences("test")]


def create_uncached_model(**changes):
    """Returns the tiny model with new parts, whose word caches are empty."""
    return NestedModel([replace(part, **changes) for part in get_tiny_model().parts])


def get_entities(predictions):
    return [entity for prediction in predictions for entity in prediction.entities]


def assert_same_predictions(actual, expected, tolerance=1e-3):
    for actual_prediction, expected_prediction in zip(actual, expected, strict=True):
        actual_spans = [entity[:3] for entity in actual_prediction.entities]
        assert actual_spans == [entity[:3] for entity in expected_prediction.entities]
    expected_scores = [entity.score for entity in get_entities(expected)]
    assert [entity.score for entity in get_entities(actual)] == pytest.approx(expected_scores, abs=tolerance)


@pytest.fixture(params=[None, "shared"], ids=["default", "shared"])
def model(request):
    return get_tiny_model(request.param) if request.param else get_tiny_model()


def test_parts_and_groups():
    assert len(get_tiny_model().parts) == len(get_tiny_model().groups) == 3


def test_shared_recipe_has_one_part():
    assert len(get_tiny_model("shared").parts) == 1
    assert len(get_tiny_model("shared").groups) == 3


def test_generalizes_to_test_split(model):
    assert score_model(model, load_sample_sentences("test")).f1 > 0.85


def test_finds_same_label_nesting(model):
    pairs = [pair for prediction in model.predict(TOKENS) for pair in pairwise(prediction.entities)]
    assert any(outer.label == inner.label and outer.end >= inner.end for outer, inner in pairs)


def test_entities_have_text_and_score(model):
    for prediction in model.predict(TOKENS):
        for entity in prediction.entities:
            assert entity.text == " ".join(prediction.tokens[entity.start : entity.end])
            assert 0.4 <= entity.score <= 1


@settings(max_examples=10)
@given(st.lists(st.sampled_from([*TOKENS, [], [""], ["\ud800", "🙂"]]), min_size=1, max_size=12))
def test_batch_does_not_affect_spans(batch):
    expected = [create_uncached_model().predict([tokens])[0] for tokens in batch]
    assert_same_predictions(get_tiny_model().predict(batch), expected)


@pytest.mark.parametrize(("word_count", "token_count"), [(12, 1000), (100, 1000), (100, 40)])
def test_small_cache_and_batches(monkeypatch, word_count, token_count):
    sentences = TOKENS[:60]
    assert len({token for tokens in sentences for token in tokens}) > word_count
    expected = get_tiny_model().predict(sentences)
    monkeypatch.setattr(word_cache, "CHUNK_WORD_COUNT", word_count)
    monkeypatch.setattr(indexed_corpus, "CHUNK_WORD_COUNT", word_count)
    monkeypatch.setattr(tagger_part, "CHUNK_TOKEN_COUNT", token_count)
    monkeypatch.setattr(predictor, "_CPU_BATCH_TOKEN_COUNT", 7)
    model = create_uncached_model()
    assert_same_predictions(model.predict(sentences), expected)
    assert 0 < len(model.parts[0].predictor.word_cache) <= max(word_count, *map(len, sentences))


def test_reference_kernels_give_same_spans():
    expected = create_uncached_model(kernels=Kernels()).predict(TOKENS[:30])
    assert_same_predictions(get_tiny_model().predict(TOKENS[:30]), expected, tolerance=1e-2)


@pytest.mark.parametrize("model_count", [1, 4])
def test_threads_can_share_parts(model_count):
    parts = create_uncached_model().parts
    models = [NestedModel(parts) for _ in range(model_count)]

    def predict_sentence(index):
        (prediction,) = models[index % model_count].predict([TOKENS[index]])
        return prediction

    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(predict_sentence, range(40)))
    assert_same_predictions(actual, get_tiny_model().predict(TOKENS[:40]))


def test_parts_share_word_lookup(monkeypatch):
    model = create_uncached_model()
    look_up_words = Vocabulary.look_up_words
    calls = []

    def record_call(*arguments):
        calls.append(arguments)
        return look_up_words(*arguments)

    monkeypatch.setattr(Vocabulary, "look_up_words", record_call)
    model.predict(TOKENS)
    assert len(calls) == 1 < len(model.parts)


def test_thread_count_is_preserved():
    expected = torch.get_num_threads()
    create_uncached_model().predict(TOKENS * 5)
    assert torch.get_num_threads() == expected
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(torch.get_num_threads).result() == expected


def test_rng_state_is_preserved():
    model = create_uncached_model()
    expected = torch.get_rng_state()
    model.predict(TOKENS[:1])
    assert torch.equal(torch.get_rng_state(), expected)


def test_huge_sentence_and_token():
    long_sentence = [token for tokens in TOKENS for token in tokens] * 5
    assert len(long_sentence) > 10_000
    predictions = get_tiny_model().predict([TOKENS[0], long_sentence, ["x" * 300_000, *TOKENS[1]], TOKENS[2]])
    assert len(predictions[1].entities) > 1000
    assert_same_predictions([predictions[0], predictions[3]], get_tiny_model().predict([TOKENS[0], TOKENS[2]]))


def test_strings_get_character_offsets():
    text = "  " + "  ".join(max(TOKENS, key=len))
    entities = get_tiny_model().predict([text, ""])[0].entities
    assert entities
    assert all(entity.text == text[entity.start : entity.end] for entity in entities)


def test_raw_text_is_tagged_by_sentence():
    sentences = ["😀e\u0301", *(" ".join(tokens) for tokens in TOKENS[:30])]
    text = "\n\n".join(sentences)
    model = NestedModel([with_settings(part, votes=0) for part in get_tiny_model().parts])
    text_prediction, *sentence_predictions = model.predict([text, *sentences])
    expected = [entity[2:] for entity in get_entities(sentence_predictions)]
    assert [entity[2:] for entity in text_prediction.entities] == expected
    assert all(entity.text == text[entity.start : entity.end] for entity in text_prediction.entities)


def test_combining_accents_match_precomposed():
    texts = [" ".join(tokens).replace("e", "é").replace(" .", "é.") for tokens in TOKENS[:50]]

    def predict_in_form(form):
        predictions = get_tiny_model().predict([normalize(form, text) for text in texts])
        return [(normalize("NFC", entity.text), entity.score) for entity in get_entities(predictions)]

    assert predict_in_form("NFC") == predict_in_form("NFD") != []


def test_min_score_removes_lower_scores():
    entities = get_entities(get_tiny_model().predict(TOKENS))
    # Halfway between two scores, as a threshold computes them by another route, with other rounding.
    scores = sorted(entity.score for entity in entities)
    median_score = sum(scores[len(scores) // 2 :][:2]) / 2
    actual = get_entities(get_tiny_model().predict(TOKENS, min_score=median_score))
    expected = [entity for entity in entities if entity.score >= median_score]
    assert actual == [entity._replace(score=pytest.approx(entity.score, abs=1e-5)) for entity in expected] != entities


def test_scoring_retokenizes_raw_text(tmp_path):
    model = get_tiny_model()
    sentence = next(
        sentence
        for sentence in load_sample_sentences("test")
        if score_model(model, [sentence]).f1 == 1 and sentence.entities[0].start
    )
    span = sentence.entities[0]
    text = " ".join(sentence.tokens)
    start = len(" ".join(sentence.tokens[: span.start]))
    _, _, entity_text = sentence.locate_span(span)
    # Without the space before the entity, only the gold offsets separate it from the previous token.
    record = {
        "text": text[:start] + text[start + 1 :],
        "entities": [{"start": start, "end": start + len(entity_text), "label": span.label}],
    }
    (tmp_path / "corpus.jsonl").write_text(json.dumps(record))
    (document,) = read(tmp_path / "corpus.jsonl")
    assert document.sentences[0].tokens == sentence.tokens
    assert score_model(model, document.sentences).correct == 0


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ("a string", "Put a single string in a list"),
        ([["a"], ["b", 1]], "Item 1"),
        ([None], "Item 0"),
        ([["a"] * 100_001], "limit"),
    ],
)
def test_invalid_input(items, message):
    with pytest.raises(NerdistError, match=message):
        get_tiny_model().predict(items)


def test_parts_with_common_label():
    first, second, _ = get_tiny_model().parts
    with pytest.raises(NerdistError, match="both tag"):
        NestedModel([first, second, first])


def test_parts_with_different_languages():
    first, second, _ = get_tiny_model().parts
    with pytest.raises(NerdistError, match="languages are xx and pl"):
        NestedModel([first, with_settings(second, language="pl")])


def test_document_in_batch_adds_no_votes():
    sentences = [tokens * 2 for tokens in TOKENS[:30]]
    *actual, _ = get_tiny_model().predict([*sentences, "One ended.\n\nTwo began."])
    assert_same_predictions(actual, get_tiny_model().predict(sentences))


def test_with_device_predicts_on_cpu():
    model = get_tiny_model().with_device("cpu")
    assert describe_model_device(model) == "CPU"
    assert {part.device for part in model.parts} == {"cpu"}
    assert_same_predictions(model.predict(TOKENS[:5]), get_tiny_model().predict(TOKENS[:5]))


def test_marginals_are_unmerged(model):
    sentences = load_sample_sentences("test")[:50]
    marginals = model.predict_marginals(sentences, 0.01)
    merged = model.predict_spans(sentences, 0.01)
    assert [model.merger.resolve_conflicts([spans]) for spans in marginals] == merged
    assert sum(map(len, marginals)) > sum(map(len, merged))
    assert min(span.score for spans in marginals for span in spans) >= 0.01


def test_marginals_of_raw_text_count_passage_tokens():
    model = get_tiny_model()
    sentence = model.tokenizer("Anna Nowak visited Ombria.")
    passage = model.tokenizer(f"{sentence.text} {sentence.text}")
    spans, passage_spans = model.predict_marginals([sentence, passage], 0.3)
    expected = [span.shift(offset)[:3] for offset in (0, len(sentence.tokens)) for span in spans]
    assert spans
    assert [span[:3] for span in passage_spans] == expected
