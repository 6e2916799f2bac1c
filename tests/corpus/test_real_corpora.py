"""The readers on public corpora in NERDIST_CORPORA."""

import pytest

from nerdist.corpus import get_sentences, read, summarize_warnings

pytestmark = pytest.mark.integration

# The sentence, token and entity counts of each corpus.
EXPECTED_COUNTS = {
    "conll2003/eng.train": (14041, 203621, 23499),
    "conll2003/eng.testa": (3250, 51362, 5942),
    "conll2003/eng.testb": (3453, 46435, 5648),
    "conll2002/esp.train": (8323, 264715, 18798),
    "conll2002/esp.testa": (1915, 52923, 4352),
    "conll2002/esp.testb": (1517, 51533, 3559),
    "conll2002/ned.train": (15806, 202644, 13344),
    "conll2002/ned.testa": (2895, 37687, 2616),
    "conll2002/ned.testb": (5195, 68875, 3941),
    "conll2000/train.txt": (8936, 211727, 106978),
    "conll2000/test.txt": (2012, 47377, 23852),
    "nkjp/train.jsonl": (79598, 1129809, 80930),
    "nkjp/dev.jsonl": (3030, 40610, 2421),
    "nkjp/test.jsonl": (3000, 44831, 3480),
    "genia/train.jsonl": (14836, 449267, 46460),
    "genia/dev.jsonl": (1855, 54432, 5007),
    "genia/test.jsonl": (1855, 57022, 5596),
    "germeval2014/germ.train.iob2": (24000, 452853, 31545),
    "germeval2014/germ.dev.iob2": (2200, 41653, 2886),
    "germeval2014/germ.test.iob2": (5100, 96499, 6693),
    "germeval2014/NER-de-dev.tsv": (2200, 41653, 2886),
    "litbank/tsv": (8562, 210532, 13912),
    "wnut17/wnut17train.conll": (3394, 62730, 1975),
    "wnut17/emerging.dev.conll": (1009, 15733, 836),
    "wnut17/emerging.test.annotated": (1287, 23394, 1079),
}


@pytest.mark.parametrize("name", EXPECTED_COUNTS)
def test_corpus_counts(corpora_directory, name):
    sentences = get_sentences(read(corpora_directory / name))
    token_count = sum(len(sentence.tokens) for sentence in sentences)
    entity_count = sum(len(sentence.entities) for sentence in sentences)
    assert (len(sentences), token_count, entity_count) == EXPECTED_COUNTS[name]


@pytest.mark.parametrize(
    ("name", "count"), [("conll2003/eng.testa", 216), ("conll2003/eng.testb", 231), ("conll2002/ned.testa", 74)]
)
def test_document_count(corpora_directory, name, count):
    assert len(read(corpora_directory / name)) == count


def test_latin1_edition_matches_utf8(corpora_directory):
    actual = read(corpora_directory / "conll2002/latin1/esp.testb", encoding="latin-1")
    assert actual == read(corpora_directory / "conll2002/esp.testb")


def test_germeval_editions_match(corpora_directory):
    # They differ in soft hyphens within a few tokens, so only each sentence's first token is compared.
    actual = get_sentences(read(corpora_directory / "germeval2014/NER-de-dev.tsv"))
    expected = get_sentences(read(corpora_directory / "germeval2014/germ.dev.iob2"))
    assert [sentence.entities for sentence in actual] == [sentence.entities for sentence in expected]
    assert [sentence.tokens[0] for sentence in actual] == [sentence.tokens[0] for sentence in expected]


@pytest.fixture(scope="module")
def tei_documents(corpora_directory):
    return read(corpora_directory / "nkjp/tei")


def get_content(document):
    return [
        (sentence.tokens, sentence.entities, sentence.extra.get("no_space_before")) for sentence in document.sentences
    ]


def test_tei_matches_jsonl(corpora_directory, tei_documents):
    expected_by_id = {document.id: document for document in read(corpora_directory / "nkjp/dev.jsonl")}
    assert len(tei_documents) == 20
    for document in tei_documents:
        assert get_content(document) == get_content(expected_by_id[document.id])


def test_tei_warns_of_discontinuous_entities(tei_documents):
    assert "left out: 2," in summarize_warnings(get_sentences(tei_documents))[0]


def test_litbank_brat_counts(corpora_directory):
    passages = get_sentences(read(corpora_directory / "litbank/brat", language="en"))
    assert len(passages) == 100
    assert sum(len(passage.entities) for passage in passages) == 13912
