import shutil

import numpy as np
import pytest
import spacy
from spacy.tokens import Doc, Span, SpanGroup
from spacy.ty import ListenedToComponent
from spacy.util import filter_spans

from nerdist import NerdistError
from nerdist.model import save_model
from nerdist.spacy_component import Options, _add_ents
from tests.support import get_tiny_model, load_sample_sentences

TOKEN_LISTS = [sentence.tokens for sentence in load_sample_sentences("test")]
TEXT = " ".join(max(TOKEN_LISTS, key=len))


def create_pipeline(model_directory, **config):
    save_model(get_tiny_model(), model_directory)
    pipeline = spacy.blank("en")
    pipeline.add_pipe("nerdist", config={"model": str(model_directory), **config})
    return pipeline


@pytest.fixture(scope="module")
def nlp(tmp_path_factory):
    return create_pipeline(tmp_path_factory.mktemp("component") / "model")


def get_scored_spans(doc):
    group = doc.spans["sc"]
    return [(span.text, span.label_, score) for span, score in zip(group, group.attrs["scores"], strict=True)]


def get_scored_entities(prediction):
    return [(entity.text, entity.label, entity.score) for entity in prediction.entities]


def test_spans_equal_model_predictions(nlp):
    token_lists = TOKEN_LISTS[:20]
    texts = ["", *map(" ".join, token_lists)]
    tokenized_docs = [Doc(nlp.vocab, tokens) for tokens in token_lists]
    actual = [get_scored_spans(doc) for doc in nlp.pipe([*texts, *tokenized_docs])]
    expected = [get_scored_entities(prediction) for prediction in get_tiny_model().predict([*texts, *token_lists])]
    assert actual == expected
    assert any(actual)
    assert len(nlp(texts[1]).spans["sc"]) == len(actual[1])


def test_saved_pipeline_contains_model(nlp, tmp_path):
    create_pipeline(tmp_path / "model").to_disk(tmp_path / "pipeline")
    shutil.rmtree(tmp_path / "model")
    loaded_pipeline = spacy.load(tmp_path / "pipeline")
    assert get_scored_spans(loaded_pipeline(TEXT)) == get_scored_spans(nlp(TEXT)) != []


def test_attribute_probing_loads_no_model():
    """spaCy reads these attributes of a new component, in an order that differs between processes."""
    component = spacy.blank("en").add_pipe("nerdist", config={"model": "absent"})
    assert not any(hasattr(component, name) for name in ListenedToComponent.__annotations__)


@pytest.mark.parametrize(("attrs", "score"), [({}, None), ({"scores": np.array([0.5], np.float32)}, 0.5)])
def test_existing_spans_are_kept(nlp, attrs, score):
    doc = nlp.make_doc(TEXT)
    doc.spans["sc"] = SpanGroup(doc, spans=[Span(doc, 0, 1, "RULE")], attrs=attrs | {"source": "ruler"})
    restored = Doc(nlp.vocab).from_bytes(nlp(doc).to_bytes())
    assert get_scored_spans(restored) == [(doc[0].text, "RULE", score), *get_scored_spans(nlp(TEXT))]
    assert restored.spans["sc"].attrs["source"] == "ruler"


def test_second_run_adds_nothing(nlp):
    assert get_scored_spans(nlp(nlp(TEXT))) == get_scored_spans(nlp(TEXT)) != []


def test_min_score_reaches_the_model(tmp_path):
    pipeline = create_pipeline(tmp_path / "model", min_score=0.01)
    expected = get_tiny_model().predict(TOKEN_LISTS, min_score=0.01)
    assert expected != get_tiny_model().predict(TOKEN_LISTS)
    docs = pipeline.pipe(Doc(pipeline.vocab, words=tokens) for tokens in TOKEN_LISTS)
    for doc, prediction in zip(docs, expected, strict=True):
        assert doc.spans["sc"].attrs["scores"] == [entity.score for entity in prediction.entities]


def get_ent_keys(doc):
    return [(ent.start, ent.end, ent.label_) for ent in doc.ents]


def test_labels_filter_spans_before_ents_are_selected(nlp, tmp_path):
    text = " ".join(map(" ".join, TOKEN_LISTS))
    unfiltered_doc = nlp(text)
    all_spans = unfiltered_doc.spans["sc"]
    expected = [(span.start, span.end, "LOC") for span in all_spans if span.label_ == "LOC"]
    assert any(span.label_ == "LOC" for span in set(all_spans) - set(filter_spans(all_spans)))
    doc = create_pipeline(tmp_path / "model", labels=["LOC"], annotate_ents=True)(text)
    assert get_scored_spans(doc) == [span for span in get_scored_spans(unfiltered_doc) if span[1] == "LOC"]
    assert get_ent_keys(doc) == expected


def test_ents_are_unset_by_default(nlp):
    assert not nlp(TEXT).has_annotation("ENT_IOB")


@pytest.mark.parametrize(
    ("existing", "scores_by_span", "expected"),
    [
        ([], {(0, 3, "ORG"): 0.6, (2, 3, "LOC"): 0.9, (3, 4, "PER"): 0.5}, [(0, 3, "ORG"), (3, 4, "PER")]),
        ([], {(0, 2, "LOC"): 0.6, (0, 2, "ORG"): 0.9, (1, 3, "PER"): 0.7}, [(0, 2, "ORG")]),
        ([(0, 1, "RULE")], {(0, 3, "ORG"): 0.9, (2, 3, "LOC"): 0.6}, [(0, 1, "RULE"), (2, 3, "LOC")]),
    ],
    ids=["longest", "highest_score", "existing"],
)
def test_ent_precedence(nlp, existing, scores_by_span, expected):
    doc = nlp.make_doc("Bank of Ombria Zora")
    doc.ents = [Span(doc, *key) for key in existing]
    _add_ents(doc, [Span(doc, *key) for key in scores_by_span], list(scores_by_span.values()))
    assert get_ent_keys(doc) == expected


def test_unknown_label(tmp_path):
    pipeline = create_pipeline(tmp_path / "model", labels=["LOC", "PERSON"])
    for _ in range(2):
        with pytest.raises(NerdistError, match=r"Unknown label 'PERSON' in labels. The model has: LOC, ORG, PER\."):
            pipeline(TEXT)


@pytest.mark.parametrize("config", [{"labels": []}, {"min_score": 2.0}])
def test_invalid_option_fails_in_add_pipe(config):
    with pytest.raises(NerdistError, match=f"{next(iter(config))} must be"):
        spacy.blank("en").add_pipe("nerdist", config=config)


SAVED_OPTIONS = {"spans_key": "names", "min_score": 0.01, "labels": ["ORG"], "annotate_ents": True}


@pytest.fixture
def pipeline_directory(tmp_path):
    create_pipeline(tmp_path / "model", **SAVED_OPTIONS).to_disk(tmp_path / "pipeline")
    return tmp_path / "pipeline"


def test_options_survive_saving_twice(pipeline_directory):
    pipeline = spacy.blank("en")
    pipeline.add_pipe("nerdist")
    pipeline.from_disk(pipeline_directory).to_disk(pipeline_directory)
    loaded_pipeline = spacy.load(pipeline_directory)
    assert loaded_pipeline.get_pipe("nerdist").options == Options(**SAVED_OPTIONS)
    assert {ent.label_ for ent in loaded_pipeline(TEXT).ents} == {"ORG"}


def test_config_overrides_saved_options(pipeline_directory):
    pipeline = spacy.load(pipeline_directory, config={"components.nerdist.annotate_ents": False})
    assert pipeline.get_pipe("nerdist").options == Options(**SAVED_OPTIONS | {"annotate_ents": False})


def test_pipeline_without_options_file(pipeline_directory):
    (pipeline_directory / "nerdist/component.json").unlink()
    assert spacy.load(pipeline_directory).get_pipe("nerdist").options == Options(**SAVED_OPTIONS)
