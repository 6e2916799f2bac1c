import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nerdist.corpus import Document, Sentence, Span, Tokenizer, TokenizerRules, segment_documents, summarize_warnings

JOINING_CORPUS = ["Mr. O'Vell 's half-brother paid 2.5 ."] * 20
SPLITTING_CORPUS = ["Mr . Vell paid half - price , 2 . 5 , in ul . Stara near PRL-u ."] * 2 + ["a - b 2 . 5 ."] * 40
CHARACTER_CORPUS = ["他 于 2 0 0 8 年 任 I B M 副 经 理 。"] * 2
MIXED_CORPUS = ["他 于 2008 年 任 IBM 副 经 理 。"] * 2
WORD_CORPUS = ["他 于 2008 年 任 IBM 副经理 。"] * 2 + ["云雾 公司"]
TEXTS = st.text(
    st.sampled_from("aB1 .-'\n\t\r!\"s\u0301😀\u200d\xa0\u2028。İ北京_") | st.characters(codec="utf-8"), max_size=40
)


def learn_rules(lines):
    return TokenizerRules.from_sentences([Sentence(line.split()) for line in lines])


DEFAULT_TOKENIZER = Tokenizer()
TOKENIZERS = [
    DEFAULT_TOKENIZER,
    Tokenizer("en", learn_rules(JOINING_CORPUS)),
    Tokenizer("pl", learn_rules(SPLITTING_CORPUS)),
    Tokenizer("zh"),
    Tokenizer("xx", learn_rules(["北 京 a 1"])),
    Tokenizer("xx", learn_rules(["北京 北京"])),
]


@pytest.mark.parametrize(
    ("corpus", "expected"),
    [
        (JOINING_CORPUS, "Mr. O'Vell 's half-sister paid 1.5 in ul . Nowa , PRL-u too ."),
        (SPLITTING_CORPUS, "Mr . O'Vell 's half - sister paid 1 . 5 in ul . Nowa , PRL-u too ."),
    ],
)
def test_tokens_follow_corpus(corpus, expected):
    tokenizer = Tokenizer("xx", learn_rules(corpus))
    assert tokenizer("Mr. O'Vell's half-sister paid 1.5 in ul. Nowa, PRL-u too.").tokens == expected.split()


@pytest.mark.parametrize("corpus", [JOINING_CORPUS, SPLITTING_CORPUS])
def test_rules_round_trip(corpus):
    rules = learn_rules(corpus)
    assert TokenizerRules.from_dict(rules.to_dict()) == rules


def test_rules_learn_abbreviations():
    assert learn_rules(SPLITTING_CORPUS).abbreviations == {"mr", "ul"}


def test_rules_omit_singleton_words():
    rules = learn_rules([*SPLITTING_CORPUS, *WORD_CORPUS, "Ask Zorava . She left half-priced Inc."])
    serialized = str(rules.to_dict()).lower()
    assert "副经理" in serialized
    for word in ("zorava", "priced", "inc", "云雾"):
        assert word not in serialized


@given(TEXTS, st.sampled_from(TOKENIZERS))
def test_tokens_cover_text(text, tokenizer):
    passage = tokenizer(text)
    assert all(passage.tokens)
    assert "".join(passage.tokens) == "".join(text.split())
    assert [text[start:end] for start, end in passage.offsets] == passage.tokens


@given(TEXTS, st.lists(st.tuples(st.integers(0, 40), st.integers(1, 20))))
def test_entities_keep_their_text(text, ranges):
    spans = set()
    for start, length in ranges:
        end = min(start + length, len(text))
        if text[start:end].strip():
            spans.add(Span(start, end, "X"))
    passage = DEFAULT_TOKENIZER(text, sorted(spans))
    [document] = segment_documents([Document([passage])])
    assert [token for sentence in document.sentences for token in sentence.tokens] == passage.tokens
    entity_texts = {sentence.locate_span(span)[2] for sentence in document.sentences for span in sentence.entities}
    assert entity_texts == {text[span.start : span.end].strip() for span in spans}


def test_misaligned_entity_warns():
    passage = DEFAULT_TOKENIZER("The Ombrian coast", [Span(4, 10, "X"), Span(4, 17, "Y")])
    assert len(passage.warnings) == 1
    assert "inside a token" in summarize_warnings([passage])[0]


@pytest.mark.parametrize(
    ("corpus", "language", "text", "expected"),
    [
        (CHARACTER_CORPUS, "xx", "她于1999年任 AT&T经理。", "她 于 1 9 9 9 年 任 A T & T 经 理 。"),
        (CHARACTER_CORPUS, "xx", "IBM 1999", "I B M 1 9 9 9"),
        (CHARACTER_CORPUS, "zh", "她任IBM经理", "她 任 I B M 经 理"),
        (MIXED_CORPUS, "xx", "她于1999年任IBM经理。", "她 于 1999 年 任 IBM 经 理 。"),
        (["서 울 에 간 다"], "xx", "부산에 간다", "부 산 에 간 다"),
        (WORD_CORPUS, "xx", "她于1999年任云雾副经理。", "她 于 1999 年 任 云 雾 副经理 。"),
        (WORD_CORPUS, "xx", "她 任 青石 副经理 。", "她 任 青石 副经理 。"),
        ([], "xx", "我在北京 你呢", "我 在 北 京 你 呢"),
        ([], "xx", "東京か\u3099すき", "東 京 か\u3099 す き"),
        ([], "xx", "ไทย", "ไ ท ย"),
        (JOINING_CORPUS, "en", "Mr. Li paid 2.5 in 北京.", "Mr. Li paid 2.5 in 北 京 ."),
    ],
)
def test_unspaced_text_follows_corpus(corpus, language, text, expected):
    stored = json.loads(json.dumps(learn_rules(corpus).to_dict()))
    assert Tokenizer(language, TokenizerRules.from_dict(stored))(text).tokens == expected.split()


def test_legacy_rules_keep_spaced_words():
    tokenizer = Tokenizer("xx", TokenizerRules.from_dict({}))
    assert tokenizer("云雾 公司 副经理").tokens == ["云雾", "公司", "副经理"]
    assert tokenizer("云雾公司").tokens == list("云雾公司")
