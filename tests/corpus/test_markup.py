"""Raw text with HTML, Markdown, wiki markup and citation marks."""

import time
from itertools import pairwise

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from nerdist.corpus import Document, Sentence, Span, Tokenizer, TokenizerRules, get_sentences, read, write
from nerdist.corpus.chunking import parse_chunk
from nerdist.corpus.markup import find_markup
from nerdist.corpus.segmentation import split_sentences

TOKENIZER = Tokenizer()
FRAGMENTS = ["<b>", "</b>", "<p>", "[", "]", "(/a)", "[1]", "&amp;", "&nbsp;", "&#0;", "*", "_", " ", "\n", "Ab", "."]
TEXTS = st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join)


@pytest.mark.parametrize(
    "template",
    [
        "[{}](http://example.org/a_(b))",
        '[{}](/a "A title")',
        "![{}](a.png)",
        "[![{}](a.png)](/a)",
        "[**{}**](#a)",
        "**[{}](https://example.org/a_b_c)**",
        "<b>{}</b>",
        "<B>{}</B>",
        '<a href="http://example.org/?a=1&amp;b=2" class=x>{}</a>',
        "<a\nhref=a>{}</a>",
        """<a title="a > b" href='/'>{}</a>""",
        '<input disabled type="text">{}',
        "<td nowrap width=5>{}</td>",
        "{}](http://example.org)",
        "<city>{}</city>",
        "<br/>{}<!-- a <b>note</b> -->",
        "<script>if (a < b) run()</script>{}",
        "{}[1]",
        "{}[1][2, 3]",
        "{}<sup>[citation needed]</sup>",
        "{}[^note]",
        "**{}**",
        "_{}_",
        "`{}`",
        "'''{}'''",
        "[[{}]]",
        "[[Capital|{}]]",
        "[url=http://example.org]{}[/url]",
        "&nbsp;{}&#160;",
    ],
)
def test_markup_is_not_a_token(template):
    text = f"In {template.format('New Ombria')}, it rained."
    passage = TOKENIZER(text)
    assert passage.tokens == ["In", "New", "Ombria", ",", "it", "rained", "."]
    start = text.index("New Ombria")
    assert passage.locate_span(Span(1, 3, "LOC")) == (start, start + 10, "New Ombria")


@pytest.mark.parametrize(
    "text",
    [
        "calix[4]arene, benzo[a]pyrene and [3H]thymidine raise [Ca2+](i) [1]",
        "if a<b and c>d, then 2*3*4 < 5 * 6",
        "<Ombria> and <New Ombria> at <info@example.org>",
        "snake_case_name, R&D; and ``quoted'' ~5 to ~6",
        "p<0.05 and x>3, or <50",
        "for T<Tc B=0 holds in Ombria, and for T>Tc",
        "if a<b then x='1' and c>d",
        "@_zora_ and @user_name_ say ^_^ yes -_-",
        "__init__.py at https://example.org/_a_/b",
        "имя_файла_тест, θ*λ*π",
    ],
)
def test_similar_text_is_not_markup(text):
    assert find_markup(text) == []


def test_references_are_decoded():
    text = "&quot;Caf&eacute; T&amp;V&quot; &bogus;"
    passage = TOKENIZER(text)
    assert passage.tokens[:4] == ['"', "Café", "T&V", '"']
    assert passage.locate_span(Span(1, 3, "ORG"))[2] == "Caf&eacute; T&amp;V"


def test_corpus_tokens_stay_whole():
    rules = TokenizerRules.from_sentences([Sentence(["x[1]", "&amp;", "<s>"])] * 2)
    assert Tokenizer("xx", rules)("(x[1]) &amp; y[1]").tokens == ["(", "x[1]", ")", "&amp;", "y"]


def test_batch_records_omit_markup():
    documents, _ = parse_chunk([("data.jsonl", 1, {"text": "<b>Ombria</b>[1]"})], TOKENIZER)
    assert [sentence.offsets for sentence in get_sentences(documents)] == [[(3, 9)]]


@pytest.mark.parametrize(
    "text", ["<li>Ombria</li><li>Velmouth</li>", "Ombria<br>Velmouth", "Ombria.[12] Velmouth", "Ombria.[1]Velmouth"]
)
def test_sentences_end_at_markup(text):
    assert [sentence.tokens[0] for sentence in split_sentences(TOKENIZER(text))] == ["Ombria", "Velmouth"]


@given(TEXTS)
def test_offsets_are_ordered(text):
    passage = TOKENIZER(text)
    assert all(token.strip() for token in passage.tokens)
    assert all(left[0] < left[1] <= right[0] for left, right in pairwise(passage.offsets))


@example("a <b> c", 1, 5)
@given(TEXTS, st.integers(0, 30), st.integers(1, 20))
def test_gold_entity_keeps_its_text(text, start, length):
    entity_text = text[start : start + length]
    if entity_text.strip():
        passage = TOKENIZER(text, [Span(start, start + len(entity_text), "X")])
        assert [passage.locate_span(span)[2] for span in passage.entities] == [entity_text.strip()]


@pytest.mark.parametrize(("start", "end", "count"), [(0, 4, 1), (5, 18, 1), (5, 14, 1), (8, 14, 0), (0, 1, 0)])
@pytest.mark.parametrize("format_name", ["jsonl", "brat"])
def test_entity_edge_in_markup_is_counted(tmp_path, format_name, start, end, count):
    passage = TOKENIZER("a[1] <b>Ombria</b>", [Span(start, end, "X")])
    write([Document([passage])], tmp_path / "corpus", format=format_name)
    [sentence] = get_sentences(read(tmp_path / "corpus"))
    assert len(sentence.warnings) == count


@pytest.mark.parametrize("name", ["out.jsonl", "out.spacy"])
def test_output_keeps_entity(tmp_path, name):
    passage = TOKENIZER("<b>In</b> <i>Ombria</i>[1]", [Span(13, 19, "LOC")])
    write([Document([passage])], tmp_path / name)
    [sentence] = get_sentences(read(tmp_path / name))
    assert [sentence.locate_span(span)[2] for span in sentence.entities] == ["Ombria"]


@pytest.mark.parametrize(
    "unit",
    [
        "<a ",
        "<a b=",
        "<!--",
        "<script>",
        "[",
        "[a]",
        "[[a|",
        "[a](/",
        "[a](/(",
        '[a](/ "',
        "*",
        " *a",
        "&a",
        "a[1,",
        "](/",
        '<a b="',
        "<a b='c\"",
    ],
)
def test_scan_time_is_linear(unit):
    start_time = time.process_time()
    find_markup(unit * 30_000)
    assert time.process_time() - start_time < 2
