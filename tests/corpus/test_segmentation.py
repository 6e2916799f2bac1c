from itertools import pairwise

import pytest

from nerdist.corpus import Tokenizer, find_sentence_starts

TOKENIZER = Tokenizer()
TERMINATED_SENTENCES = [
    ["Zora left.", "Did she?", "Yes!"],
    ['She said "Leave."', '"Now," he said.'],
    ["J. R. Vell left, e.g. by sea."],
    ["The line that stands here is long enough to be wrapped at New\nOmbria, and the Bank of\nOmbria."],
]


def split_text(text, abbreviations=()):
    passage = TOKENIZER(text)
    starts = [passage.offsets[index][0] for index in find_sentence_starts(passage, abbreviations)]
    return [text[start:end].strip() for start, end in pairwise([*starts, len(text)])]


@pytest.mark.parametrize("separator", [" ", "\n"])
@pytest.mark.parametrize("expected", TERMINATED_SENTENCES)
def test_terminator_ends_sentence(expected, separator):
    assert split_text(separator.join(expected)) == expected


def test_short_line_ends_sentence():
    assert split_text("Ombria Today\nZora Vell\nShe left") == ["Ombria Today", "Zora Vell", "She left"]


def test_abbreviation_does_not_end_sentence():
    assert split_text("See ul. Nowa. It is new.", {"mr", "ul"}) == ["See ul. Nowa.", "It is new."]


def test_blank_line_ends_sentence():
    assert split_text("one and\r\n\r\ntwo") == ["one and", "two"]


def test_sentence_length_is_limited():
    assert len(split_text("word " * 2500)) == 3


def test_long_unspaced_text():
    assert split_text("他曾任副经理。" * 200) == ["他曾任副经理。"] * 200


def test_closing_quote_ends_unspaced_sentence():
    assert split_text("他说“走。”她走了。") == ["他说“走。”", "她走了。"]
