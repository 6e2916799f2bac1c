"""Generated samples of the layouts that corpora and annotation tools use. Each is read correctly or rejected."""

import json
from pathlib import Path

import pytest

from nerdist.corpus import get_sentences, read, segment_documents
from nerdist.errors import NerdistError

SAMPLE_DIRECTORY = Path(__file__).parent / "samples"
EXPECTED = json.loads((SAMPLE_DIRECTORY / "expected.json").read_text())
# The samples that are rejected, and the cause that the error must name. All others must give their expected result.
ERROR_PATTERNS = {
    "cesu.conll": ":2: this is not utf-8 text",
    "docbin_missing.spacy": ":1: every doc has tokens whose entity annotation is missing",
    "inline.txt": ":1: this looks like text with inline entity markup",
    "inline.xml": ":2: this looks like text with inline XML markup",
    "label-with-space.conll": ":5: expected 4 columns, found 5.*labels contain spaces",
    "outside-other.txt": "'OTHER'.*--outside-tag",
    "tokens-and-text.jsonl": ":1: tokens 0 to 5 are .*, not 'Tarvo'.*These offsets count characters",
}


def assert_expected_result(name, documents):
    sentences = get_sentences(segment_documents(documents))
    entities = []
    for sentence in sentences:
        entities += [[sentence.locate_span(span)[2], span.label] for span in sentence.entities]
    assert entities == EXPECTED[name]["entities"]
    if "sentences" in EXPECTED[name]:
        assert len(sentences) == EXPECTED[name]["sentences"]


def test_every_sample_has_expected_result():
    assert {path.name for path in SAMPLE_DIRECTORY.glob("[!.]*")} == {*EXPECTED, "expected.json"}


@pytest.mark.parametrize("name", sorted(EXPECTED.keys() - ERROR_PATTERNS.keys()))
def test_sample_gives_expected_result(name):
    assert_expected_result(name, read(SAMPLE_DIRECTORY / name))


@pytest.mark.parametrize("name", ERROR_PATTERNS)
def test_sample_error_names_cause(name):
    with pytest.raises(NerdistError, match=ERROR_PATTERNS[name]):
        read(SAMPLE_DIRECTORY / name)


@pytest.mark.parametrize(
    ("name", "tag_column"), [("misc-name.conllu", 10), ("multiword.conllu", 3), ("tag-first.bio", 1)]
)
def test_explicit_tag_column(name, tag_column):
    assert_expected_result(name, read(SAMPLE_DIRECTORY / name, tag_columns=[tag_column]))


@pytest.mark.parametrize("name", ["misc-name.conllu", "outside-other.txt", "tag-first.bio", "webanno.tsv"])
def test_no_tag_column_gives_wrong_result(name):
    for tag_column in range(1, 11):
        try:
            documents = read(SAMPLE_DIRECTORY / name, tag_columns=[tag_column])
        except NerdistError:
            continue
        assert_expected_result(name, documents)
