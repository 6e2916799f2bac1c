from collections import defaultdict
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nerdist import evaluate, write
from nerdist.cli.data import inspect
from nerdist.corpus import Document, Sentence, Span, Tokenizer
from nerdist.report.pages import render_evaluation_page, render_predictions_page
from nerdist.report.span_layout import build_segments

MARKUP = "<script>{{7*7}}</script>"
MARKUP_LABEL = '"><img/src=x>'
TOKENS = [MARKUP, "of", "Ombria"]
GOLD = [Document([Sentence(TOKENS, [Span(0, 3, MARKUP_LABEL), Span(2, 3, "LOC")])], MARKUP)]
PREDICTED = [Document([Sentence(TOKENS, [Span(0, 1, MARKUP_LABEL, 0.5), Span(2, 3, "PER", 0.9)])], MARKUP)]


class ParsedPage(HTMLParser):
    """The content of a page. Parsing fails on any element or attribute that could load or run something."""

    def __init__(self, chunks):
        super().__init__()
        self.text = ""
        self.sentences = []
        self.underlined_texts = defaultdict(str)  # by the tooltip of the bar
        self._last_tag = None
        self._segment_text = ""
        self.feed("".join(chunks))

    def handle_starttag(self, tag, attribute_pairs):
        attributes = dict(attribute_pairs)
        assert tag not in ("script", "img", "link", "a")
        assert attributes.keys().isdisjoint({"src", "href"})
        self._last_tag = (tag, attributes.get("class"))
        if self._last_tag == ("div", "text"):
            self.sentences.append("")
        elif tag == "i" and "title" in attributes:
            self.underlined_texts[attributes["title"]] += self._segment_text

    def handle_endtag(self, tag):
        self._last_tag = None

    def handle_data(self, text):
        self.text += text
        if self._last_tag == ("span", None):
            self._segment_text = text
            self.sentences[-1] += text


@pytest.fixture
def evaluation_page():
    return ParsedPage(render_evaluation_page(evaluate(GOLD, PREDICTED), MARKUP))


@pytest.fixture
def corpus_page(tmp_path):
    paths = [str(tmp_path / "train.jsonl"), str(tmp_path / "dev.jsonl")]
    for path in paths:
        write(GOLD, path)
    inspect(paths, html=str(tmp_path / "page.html"))
    return ParsedPage((tmp_path / "page.html").read_text())


def test_evaluation_escapes_markup(evaluation_page):
    assert MARKUP in evaluation_page.text
    assert MARKUP_LABEL in evaluation_page.text


def test_evaluation_shows_error_kinds(evaluation_page):
    assert "wrong boundary" in evaluation_page.text
    assert "wrong label" in evaluation_page.text


def test_evaluation_marks_errors_in_sentences(evaluation_page):
    assert evaluation_page.sentences == [f"{MARKUP} of Ombria"] * 2
    assert "PER ✗" in evaluation_page.text


def test_sentences_can_be_omitted():
    page = ParsedPage(render_evaluation_page(evaluate(GOLD, PREDICTED), "dev", with_sentences=False))
    assert "Ombria" not in page.text


def test_confusion_of_many_labels_lists_only_non_zero_cells():
    labels = [f"{MARKUP_LABEL}{index}" for index in range(100)]
    gold = [Document([Sentence(["a"], [Span(0, 1, labels[index % 10])])]) for index in range(100)]
    predicted = [Document([Sentence(["a"], [Span(0, 1, label)])]) for label in labels]
    html = "".join(render_evaluation_page(evaluate(gold, predicted), "dev"))
    assert 'class="vertical"' not in html
    assert html.count('class="shaded"') == 100
    assert f"{labels[99]} 1" in ParsedPage(html).text


def test_predictions_show_escaped_id_and_text():
    page = ParsedPage(render_predictions_page(PREDICTED, "new"))
    assert page.sentences == [f"{MARKUP} of Ombria"]
    assert page.text.count(MARKUP) == 2


def test_predictions_underline_entities_with_scores():
    page = ParsedPage(render_predictions_page(PREDICTED, "new"))
    assert page.underlined_texts == {f"{MARKUP_LABEL} 0.50": MARKUP, "PER 0.90": "Ombria"}
    assert page.text.count(MARKUP_LABEL) == 1
    assert page.text.count("PER") == 1
    assert "✗" not in page.text


def test_predictions_show_nested_raw_text():
    spans = [Span(0, 4, "PER", 0.7), Span(15, 29, "ORG", 0.8), Span(23, 29, "LOC", 0.6)]
    passage = Tokenizer()("Zora left. The Bank of Ombria grew.", spans)
    page = ParsedPage(render_predictions_page([Document([passage])], "new"))
    assert page.sentences == ["Zora left. ", "The Bank of Ombria grew."]
    assert page.underlined_texts == {"PER 0.70": "Zora", "ORG 0.80": "Bank of Ombria", "LOC 0.60": "Ombria"}


def test_corpus_page_shows_leaks(corpus_page):
    assert "1 sentences with entities in" in corpus_page.text
    assert f"{MARKUP} of Ombria" in corpus_page.text


def test_corpus_page_shows_coverage(corpus_page):
    assert "100.00%" in corpus_page.text


@given(st.sets(st.tuples(st.integers(0, 9), st.integers(1, 5))))
def test_bars_cover_exactly_their_entities(ranges):
    text = "ab cd efg h ijk"
    spans = [Span(start, start + length, "X") for start, length in ranges]
    segments = build_segments(text, spans)
    assert "".join(segment.text for segment in segments) == text
    underlined_texts = defaultdict(str)
    for segment in segments:
        for bar in filter(None, segment.bars):
            underlined_texts[bar.span] += segment.text
    assert underlined_texts == {span: text[span.start : span.end] for span in spans}
