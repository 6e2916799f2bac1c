"""The column writer, round trips of generated documents, and `convert`."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nerdist.corpus import Document, Sentence, Span, compute_fingerprint, convert, read, write
from nerdist.corpus.documents import sort_unique_spans
from nerdist.errors import NerdistError

AMBIGUOUS_TOKENS = [
    "#",
    "#a",
    "# newdoc",
    "# a = b",
    "1",
    "2",
    "O",
    "B-PER",
    "a b",
    "=",
    '{"a":1}',
    "word",
    "tag",
    "\xa0",
    "a,O",
]
TOKEN_STRATEGY = st.sampled_from(AMBIGUOUS_TOKENS) | st.text(
    st.characters(codec="utf-8", exclude_characters="\t\n\r\0 \ufeff"), min_size=1
)
LABEL_STRATEGY = st.sampled_from(["PER", "NP", "VP", "O", "art-work", "B-X", "job title"])


@st.composite
def draw_sentence(draw):
    tokens = draw(st.lists(TOKEN_STRATEGY, min_size=1, max_size=5))
    range_strategy = st.lists(st.integers(0, len(tokens)), min_size=2, max_size=2, unique=True).map(sorted)
    entities = draw(st.lists(st.tuples(range_strategy, LABEL_STRATEGY), max_size=4))
    return Sentence(tokens, sort_unique_spans(Span(start, end, label) for (start, end), label in entities))


def get_content(document):
    return [(sentence.tokens, sentence.entities) for sentence in document.sentences]


@pytest.mark.parametrize("target", ["iob2", "iob1", "bioes", "bilou", "io", "jsonl"])
@given(groups=st.lists(st.lists(draw_sentence(), min_size=1, max_size=2), min_size=1, max_size=3))
def test_generated_documents_round_trip(tmp_path, target, groups):
    documents = [Document(group, str(number) if len(group) > 1 else None) for number, group in enumerate(groups)]
    path = tmp_path / f"out.{target}"
    try:
        write(documents, path, scheme="iob2" if target == "jsonl" else target)
    except NerdistError as error:
        assert target == "io"
        assert "adjacent" in str(error)
        return
    actual = read(path)
    assert list(map(get_content, actual)) == list(map(get_content, documents))
    assert compute_fingerprint(actual) == compute_fingerprint(documents)


@pytest.mark.parametrize(
    ("scheme", "outer", "inner"),
    [
        ("iob2", "B-A I-A I-A B-A", "O B-B O O"),
        ("iob1", "I-A I-A I-A B-A", "O I-B O O"),
        ("bioes", "B-A I-A E-A S-A", "O S-B O O"),
        ("bilou", "B-A I-A L-A U-A", "O U-B O O"),
    ],
)
def test_outer_layer_is_written_first(tmp_path, scheme, outer, inner):
    sentence = Sentence(list("abcd"), [Span(1, 2, "B"), Span(0, 3, "A"), Span(3, 4, "A")])
    write([Document([sentence])], tmp_path / "out", scheme=scheme)
    rows = [line.split("\t") for line in (tmp_path / "out").read_text().strip().split("\n")]
    assert [" ".join(column) for column in zip(*rows)] == ["a b c d", outer, inner]


@pytest.mark.parametrize(
    "sentence",
    [
        *(Sentence([token]) for token in ["a\tb", "a\nb", " a", "", "-DOCSTART-"]),
        Sentence([]),
        Sentence(["a"], [Span(0, 1, "A\tB")]),
        Sentence(["a", "b"], [Span(0, 1, "A"), Span(1, 2, "A")]),
    ],
)
def test_unwritable_sentence_is_rejected(tmp_path, sentence):
    with pytest.raises(NerdistError, match="cannot hold"):
        write([Document([sentence])], tmp_path / "out", scheme="io")
    assert not list(tmp_path.iterdir())


def test_convert_changes_scheme(create_file, tmp_path):
    convert(create_file("a I-X\n"), tmp_path / "out.conll", scheme="bioes")
    assert (tmp_path / "out.conll").read_text() == "a\tS-X\n\n"


def test_convert_does_not_overwrite_input(create_file):
    path = create_file("a I-X\n")
    with pytest.raises(NerdistError, match="overwrite"):
        convert(path, path)


def test_unknown_scheme_is_rejected(create_file, tmp_path):
    with pytest.raises(NerdistError, match="Unknown tag scheme"):
        convert(create_file("a I-X\n"), tmp_path / "other", scheme="xyz")


def test_unwritable_path_is_reported(create_file):
    regular_file = create_file("", "out.conll")
    with pytest.raises(NerdistError, match="Cannot write"):
        convert(create_file("a I-X\n"), regular_file / "child")


def test_fingerprint_covers_tokens_and_entities():
    variants = [Sentence(["a", "b"]), Sentence(["a b"]), *(Sentence(["a", "b"], [Span(0, 1, label)]) for label in "XY")]
    assert len({compute_fingerprint([Document([sentence])]) for sentence in variants}) == len(variants)
