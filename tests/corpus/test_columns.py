"""The reader of column files."""

import pytest

from nerdist.corpus import Span, get_sentences, read, summarize_warnings
from nerdist.errors import NerdistError

TOKENS = ["Zora", "Vell", "left", "Ombria"]
ENTITIES = [Span(0, 2, "PER"), Span(3, 4, "LOC")]
WORDS = " ".join(TOKENS)
POS = "NNP NNP VBD NNP"
CHUNKS = "B-NP I-NP B-VP B-NP"
TAGS = "B-PER I-PER O B-LOC"


def format_rows(*columns, separator=" "):
    """Returns the text of a column file. Each column is a string of space-separated values."""
    cells = [column.split() for column in columns]
    return "".join(separator.join(row) + "\n" for row in zip(*cells))


def get_tokens(sentences):
    return [sentence.tokens for sentence in sentences]


@pytest.mark.parametrize(
    "content",
    [
        format_rows(WORDS, TAGS),
        format_rows(WORDS, "I-PER I-PER O I-LOC"),
        format_rows(WORDS, "B-PER E-PER O S-LOC"),
        format_rows(WORDS, "B-PER L-PER O U-LOC"),
        format_rows(WORDS, "PER PER O LOC"),
        format_rows(WORDS, POS, "PER PER O LOC"),
        format_rows(WORDS, POS, CHUNKS, TAGS),
        format_rows(WORDS, POS, CHUNKS, "PER PER O LOC"),
        format_rows(WORDS, POS, "I-NP I-NP O I-NP", TAGS),
        format_rows(WORDS, CHUNKS, TAGS),
        format_rows(WORDS, TAGS, POS),
        format_rows(WORDS, TAGS, TAGS),
        format_rows("1 2 3 4", WORDS, TAGS, "_ _ _ _"),
        format_rows(WORDS, TAGS, separator="\t").replace("\n", "\t\r\n"),
        format_rows(WORDS, TAGS, separator="   ").replace("\n", "\r"),
        format_rows(WORDS, TAGS, separator=" \t\t"),
        "\ufeff" + format_rows(WORDS, TAGS).rstrip(),
        format_rows(TAGS, WORDS),
        format_rows(TAGS, WORDS, POS, separator="\t"),
        format_rows("1 2 3 4", TAGS, WORDS),
        format_rows("0 5 10 15", "4 9 14 21", WORDS, TAGS),
        format_rows("1-1 1-2 1-3 1-4", "0-4 5-9 10-14 15-21", WORDS, TAGS),
        format_rows("0:4 5:9 10:14 15:21", WORDS, TAGS),
        format_rows("s1_w1 s1_w2 s1_w3 s1_w4", WORDS, TAGS),
        format_rows("news/a news/a news/a news/a", "0 0 0 0", "0 1 2 3", WORDS, POS, TAGS),
        format_rows("1 2 2.1 3-4 3 4", "Zora Vell left left'Ombria left Ombria", "B-PER I-PER _ _ O B-LOC"),
        format_rows("1 2 3 4", WORDS, "NE=B-PER NE=I-PER _ NE=B-LOC|SpaceAfter=No"),
        "Zora B-PER\n  I-PER\nVell I-PER\nleft O\nOmbria B-LOC\n",
        "1\tZora\tB-PER\n2\tVell\tI-PER\n3\t\tO\n4\tleft\tO\n5\tOmbria\tB-LOC\n",
        "word tag\n" + format_rows(WORDS, TAGS),
        "\nword tag\n" + format_rows(WORDS, TAGS),
        format_rows(WORDS, TAGS, "0.9 0.8 1 1", "x y z w"),
        "Zora B-PER\nVell I-PER\nleft O\nOmbria O B-LOC\n",
        "Zora NNP B-PER O\nVell NNP I-PER O\nleft VBD O\nOmbria NNP O O B-LOC\n",
        "# id = 1\n# note\n#\n#begin document one\n" + format_rows(WORDS, POS, CHUNKS, TAGS),
        "# note\n" + format_rows(WORDS, TAGS),
        "#\tsource\tdate\n" + format_rows("1 2 3 4", WORDS, TAGS, separator="\t"),
    ],
)
def test_layout_is_detected(create_file, content):
    [sentence] = get_sentences(read(create_file(content)))
    assert (sentence.tokens, sentence.entities) == (TOKENS, ENTITIES)


@pytest.mark.parametrize(
    ("columns", "options", "expected"),
    [
        ([POS, CHUNKS], {}, [(0, 2, "NP"), (2, 3, "VP"), (3, 4, "NP")]),
        ([POS, CHUNKS, "O O O O"], {}, []),
        ([POS, CHUNKS, TAGS], {"tag_columns": [3]}, [(0, 2, "NP"), (2, 3, "VP"), (3, 4, "NP")]),
        (["O B-LOC O O", "B-ORG I-ORG O O"], {}, [(0, 2, "ORG"), (1, 2, "LOC")]),
        (["I-PER B-PER I-LOC E-LOC"], {}, [(0, 1, "PER"), (1, 2, "PER"), (2, 4, "LOC")]),
        (["B I O B"], {}, [(0, 2, "ENTITY"), (3, 4, "ENTITY")]),
        (["O O O B-art-work"], {}, [(3, 4, "art-work")]),
    ],
)
def test_entity_column_selection(create_file, columns, options, expected):
    [sentence] = get_sentences(read(create_file(format_rows(WORDS, *columns)), **options))
    assert [span[:3] for span in sentence.entities] == expected


@pytest.mark.parametrize(
    "token", ["#", "#fun", "# 1", "a\xa0b", "\xa0", "a\u2028b", "a\x85b", "1", "{", "x" * 300_000], ids=len
)
def test_unusual_token_is_preserved(create_file, token):
    [sentence] = get_sentences(read(create_file(f"{token}\tB-X\nand\tO\n{token}\tO\n")))
    assert (sentence.tokens, sentence.entities) == ([token, "and", token], [Span(0, 1, "X")])


@pytest.mark.parametrize(
    "marker",
    ["-DOCSTART- -X- O O\n\n", "-DOCSTART-\n", "-docstart- O\n", "DOCSTART\n", "-DOCSTART O\n", "# newdoc id = next\n"],
)
def test_markers_separate_documents(create_file, marker):
    documents = read(create_file(f"{marker}a O\n\nb O\n\n{marker}c O\n"))
    assert [get_tokens(document.sentences) for document in documents] == [[["a"], ["b"]], [["c"]]]
    assert documents[0].id != documents[1].id


@pytest.fixture
def invalid_start_sentences(create_file):
    return get_sentences(read(create_file("a B-X\n\nb O\nc I-X\nd I-Y\n")))


def test_invalid_start_tag_opens_entity(invalid_start_sentences):
    assert invalid_start_sentences[1].entities == [Span(1, 2, "X"), Span(2, 3, "Y")]


def test_invalid_start_tag_is_reported(invalid_start_sentences):
    [warning] = summarize_warnings(invalid_start_sentences)
    assert "stray" in warning
    assert ": 2, first at" in warning
    assert warning.endswith("data.txt:3.")


def test_io_scheme_has_no_warning(create_file):
    assert summarize_warnings(get_sentences(read(create_file("a I-X\nb O\nc I-X\n")))) == []


@pytest.mark.parametrize("indices", ["7 7 7 8 8", "s1 s1 s1 s2 s2", "1 2 3 1 2", "0 1 2 0 1"])
def test_leading_column_separates_sentences(create_file, indices):
    sentences = get_sentences(read(create_file(format_rows(indices, "a b c d e", "O O I-X I-X O"))))
    assert get_tokens(sentences) == [["a", "b", "c"], ["d", "e"]]
    assert [sentence.entities for sentence in sentences] == [[Span(2, 3, "X")], [Span(0, 1, "X")]]


@pytest.mark.parametrize(
    "columns",
    [
        ("s1 s1 s1 s2 s2 s2 s3 s3 s3", "a b c d e f g h i"),
        ("1 2 3 1 2 3 1 2 3", "a b c d e f g h i"),
        ("a b c d e f g h i", "7 7 7 8 8 8 9 9 9"),
    ],
    ids=["sentence_id", "token_index", "trailing_number"],
)
@pytest.mark.parametrize(("blank_line_index", "expected"), [(3, ["abc", "def", "ghi"]), (4, ["abc", "d", "ef", "ghi"])])
def test_stray_blank_line_keeps_id_splitting(create_file, columns, blank_line_index, expected):
    lines = format_rows(*columns, "B-X O O " * 3).splitlines()
    lines.insert(blank_line_index, "")
    sentences = get_sentences(read(create_file("\n".join(lines))))
    assert ["".join(sentence.tokens) for sentence in sentences] == expected


def test_blank_lines_outweigh_rare_id_changes(create_file):
    content = "anna a O\nanna b O\n\nanna c O\nanna d O\n\nanna e O\nbob f B-X\n"
    assert get_tokens(get_sentences(read(create_file(content)))) == [["a", "b"], ["c", "d"], ["e", "f"]]


@pytest.mark.parametrize(("numbers", "lengths"), [("9 9 9 10 10", [3, 2]), ("1 1 1 0 0", [5])])
def test_trailing_sentence_number(create_file, numbers, lengths):
    sentences = get_sentences(read(create_file(format_rows("a b c d e", numbers, "O O O B-X O"))))
    assert [len(sentence.tokens) for sentence in sentences] == lengths


@pytest.mark.parametrize("tokens", ["1 2 3 4", "p1 p2 p3 p4", "ha ha ha ha"])
@pytest.mark.parametrize("leading_columns", [[], ["1 2 3 4"]])
def test_tokens_may_resemble_ids(create_file, tokens, leading_columns):
    [sentence] = get_sentences(read(create_file(format_rows(*leading_columns, tokens, TAGS))))
    assert (sentence.tokens, sentence.entities) == (tokens.split(), ENTITIES)


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize(
    ("template", "column_number"),
    [
        ("{index}\t\t{tag}", 2),
        ("{index}\t \t{tag}", 2),
        ("\t0.{index}\t{tag}", 1),
        ("7\t{index}\t\t{tag}", 3),
        ("s1\t{index}\t\t{tag}", 3),
    ],
)
def test_empty_token_column_is_rejected(create_file, template, column_number, labelled):
    lines = [template.format(index=index, tag=tag) for index, tag in enumerate(TAGS.split(), 1)]
    with pytest.raises(NerdistError, match=f"data.conll:1: column {column_number} is empty in every row"):
        read(create_file("\n".join(lines), "data.conll"), labelled=labelled)


@pytest.mark.parametrize("content", ["1\tB-X\t\n2\tO\t\n", "1\t\tB-X\n2\tO\n"])
def test_numeric_tokens_allow_extra_tabs(create_file, content):
    assert get_tokens(get_sentences(read(create_file(content)))) == [["1", "2"]]


def test_blank_token_keeps_entity_boundary(create_file):
    path = create_file("a\tB-X\n \tB-X\nb\tI-X\n\tB-Y\n")
    [sentence] = get_sentences(read(path))
    assert (sentence.tokens, sentence.entities) == (["a", "b"], [Span(0, 1, "X"), Span(1, 2, "X")])
    assert summarize_warnings([sentence]) == [f"Rows with a blank token, which are left out: 2, first at {path}:2."]


def test_unmarked_file_in_directory_is_document(create_file, tmp_path):
    for name, content in {"b.tsv": "c O\n", "a.tsv": "a O\n\nb O\n", ".hidden": b"\xff"}.items():
        create_file(content, name)
    assert [(document.id, len(document.sentences)) for document in read(tmp_path)] == [("a.tsv", 2), ("b.tsv", 1)]
    assert [document.id for document in read(tmp_path / "a.tsv")] == [None, None]


@pytest.mark.parametrize(
    "content",
    [
        format_rows(WORDS),
        "# a comment\n" + format_rows(WORDS),
        format_rows(WORDS, POS),
        "# id = 1\n" + format_rows(WORDS, POS, POS, POS),
        format_rows("1 2 3 4", WORDS),
        format_rows(TAGS, WORDS),
        format_rows("PER O O O", WORDS, separator="\t"),
        format_rows("1-1 1-2 1-3 1-4", "0-4 5-9 10-14 15-21", WORDS, "PER[1] PER[1] _ LOC", separator="\t"),
        format_rows("1 2 3-4 3 4", "Zora Vell left'Ombria left Ombria", separator="\t"),
        format_rows(WORDS, WORDS.lower(), separator="\t"),
        format_rows(WORDS, "B-PER broken O O"),
    ],
)
def test_unlabelled_input_needs_no_tags(create_file, content):
    [sentence] = get_sentences(read(create_file(content, "data.conll"), labelled=False))
    assert (sentence.tokens, sentence.entities) == (TOKENS, [])


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a O\nNew Ombria B-LOC\nb O\n", {}, ":2: expected 2 columns, found 3.*tabs"),
        ("a O\nb O\nc\n", {}, ":3: expected 2 columns, found 1"),
        ("#fun\na O\nb O\n", {}, ":1: expected 2 columns, found 1"),
        (format_rows(WORDS, POS, CHUNKS, "0 0 0 0"), {}, ":1: found no column"),
        (format_rows(WORDS, "B-PER PER O O"), {}, ":2: 'PER'"),
        (format_rows(WORDS, "B-PER O O B-"), {}, ":4: 'B-'"),
        (format_rows(WORDS, POS), {}, ":1: found no column.*--tag-columns. Column 2 has 'NNP', 'VBD'"),
        (format_rows(WORDS, TAGS, "B-PER I-PER O O"), {}, ":1: two columns.*--tag-columns.*Column 2 has.*Column 3 has"),
        ("a DT B-NP O\nb NN I-NP\nc NN I-NP O\n", {}, ":2: expected 4 columns, found 3"),
        ("a DT O O\nb B-X O\nc NN O O\n", {}, ":2: expected 4 columns, found 3"),
        (format_rows(TAGS, TAGS), {}, ":1: expected a token"),
        (format_rows(WORDS), {}, ":1: found no column"),
        (format_rows(WORDS, "PER PER OTHER LOC"), {"tag_columns": [2]}, ":1: column 2 has neither the outside tag O"),
        (
            format_rows(WORDS, "Entity=(e1 Entity=e1) O O"),
            {"tag_columns": [2]},
            ":1: 'Entity=.e1' in column 2 is not a tag",
        ),
        (
            format_rows("1 2 3 4", WORDS, "ne=B-PER ne=O ne=O SpaceAfter=No"),
            {},
            ":4: 'SpaceAfter=No' in column 3 is not a tag",
        ),
        (
            format_rows("1 2 3 4", WORDS, "a=B-X|b=B-Y a=O|b=O a=O|b=O a=O|b=O"),
            {},
            ":1: several attributes in column 3 hold tags",
        ),
        (format_rows("1-2 1 2", "del de el", "NE=B-ORG _ _"), {}, ":1: the range 1-2 has an entity tag"),
        (format_rows(WORDS, TAGS, separator=","), {"labelled": False}, ":1: separate the columns"),
        (format_rows(WORDS, TAGS), {"tag_columns": [1]}, ":1: column 1 cannot hold tags"),
        (format_rows(WORDS, TAGS), {"tag_columns": [3]}, ":1: column 3 cannot hold tags"),
        ("# only a comment\n", {}, ": holds no sentences"),
        (" \n", {}, ": the file is empty"),
        (b"a O\ncaf\xe9 O\n", {}, ":2: .*--encoding"),
        ("a O\nb O\n".encode("utf-16-le"), {}, ":1: .*--encoding"),
    ],
)
def test_error_names_line(create_file, content, options, message):
    with pytest.raises(NerdistError, match=f"data.txt{message}"):
        read(create_file(content), **options)


@pytest.mark.parametrize(
    "text", ["Zora left Ombria .\n", "Zora left .\nVell came .\n", "Zora left Ombria .\nVell came .\n", "Hi\nSo long\n"]
)
def test_running_text_is_not_columns(create_file, text):
    with pytest.raises(NerdistError, match=r"data.txt:\d: this looks like running text"):
        read(create_file(text))
    [passage] = get_sentences(read(create_file(text), labelled=False))
    assert passage.text == text


def test_empty_directory_is_rejected(tmp_path):
    with pytest.raises(NerdistError, match="holds no files"):
        read(tmp_path)


def test_missing_file_is_rejected(tmp_path):
    with pytest.raises(NerdistError, match=r"Cannot read .*absent"):
        read(tmp_path / "absent")


def test_unknown_encoding_is_rejected(create_file):
    with pytest.raises(NerdistError, match="Unknown encoding"):
        read(create_file("a O\n"), encoding="runes")


def test_unknown_format_is_rejected(create_file):
    with pytest.raises(NerdistError, match="Unknown format"):
        read(create_file("a O\n"), format="xml")
