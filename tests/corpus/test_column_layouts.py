"""Column files with headers, CSV, HIPE, WebAnno TSV, other tag notations, and the options that override detection."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nerdist.corpus import Span, get_sentences, read, summarize_warnings
from nerdist.corpus.schemes import TAG_SCHEMES, create_tag, decode_tags, encode_spans, unstack_tags
from nerdist.errors import NerdistError

TOKENS = ["Zora", "Vell", "left", "for", "old", "Ombria"]
ENTITIES = [Span(0, 2, "PER"), Span(5, 6, "LOC")]
HIPE_HEADER = "TOKEN NE-COARSE-LIT NE-COARSE-METO NE-FINE-LIT NE-NESTED MISC"
WEBANNO_ENTITY_LAYER = "de.tudarmstadt.ukp.dkpro.core.api.ner.type.NamedEntity|identifier|value"
WEBANNO_POS_LAYER = "de.tudarmstadt.ukp.dkpro.core.api.lexmorph.type.pos.POS|PosValue"


@pytest.fixture
def read_text(create_file):
    """Returns a function that writes a file and returns its sentences."""
    return lambda content, name="data.tsv", **options: get_sentences(read(create_file(content, name), **options))


def format_tags(tags, template="{token}\t{tag}"):
    rows = enumerate(zip(TOKENS, tags.split(" ")), 1)
    return "".join(template.format(index=index, token=token, tag=tag) + "\n" for index, (token, tag) in rows)


def format_tsv(*lines):
    return "".join((line if line.startswith("#") else line.replace(" ", "\t")) + "\n" for line in lines)


def format_webanno(layers, *lines):
    return format_tsv("#FORMAT=WebAnno TSV 3.3", *(f"#T_SP={layer}" for layer in layers), "", "", "#Text=…", *lines)


def get_tokens(sentences):
    return [sentence.tokens for sentence in sentences]


def get_entities(sentences):
    return [(sentence.locate_span(span)[2], span.label) for sentence in sentences for span in sentence.entities]


@pytest.mark.parametrize("template", ["{token}\t{tag}", "{tag} {token}", "{index} {token} NN {tag}"])
@pytest.mark.parametrize(
    "tags",
    [
        "B-PER I-PER 0 0 0 B-LOC",
        "B-PER I-PER O 0 o B-LOC",
        "B-PER I-PER OUT OUT OUT B-LOC",
        "B_PER I_PER O O O B_LOC",
        "b-PER i\u2013PER O O O B-LOC",
        "PER-B PER-I O O O LOC-B",
        "PER_B PER_I - - - LOC_S",
    ],
)
def test_tag_notation_is_converted(read_text, tags, template):
    [sentence] = read_text(format_tags(tags, template))
    assert (sentence.tokens, sentence.entities) == (TOKENS, ENTITIES)
    assert any("read as the outside" in text or "read as B-PER" in text for text in summarize_warnings([sentence]))


def test_rare_tags_are_found_beside_alias(read_text):
    assert get_entities(read_text("a OUT\n" * 50 + "b B-X\n")) == [("b", "X")]


@pytest.mark.parametrize("template", ["{token} {tag}", "{tag} {token}"])
def test_outside_tag_option(read_text, template):
    [sentence] = read_text(format_tags("PER PER left left left left", template), outside_tag="left")
    assert (sentence.tokens, sentence.entities) == (TOKENS, ENTITIES[:1])


def test_bare_labels_need_outside_tag(read_text):
    with pytest.raises(NerdistError, match=r"'OTHER'.*--outside-tag"):
        read_text(format_tags("PER PER OTHER OTHER OTHER LOC"))


@pytest.mark.parametrize("labelled", [True, False])
def test_token_column_option(read_text, labelled):
    sentences = read_text("be was O\nzora Zora B-PER\n", "data.txt", token_column=2, labelled=labelled)
    assert get_tokens(sentences) == [["was", "Zora"]]


@pytest.mark.parametrize("number", [0, 3])
def test_token_column_is_validated(read_text, number):
    with pytest.raises(NerdistError, match="--token-column must be from 1 to 2"):
        read_text("a O\n", token_column=number)


def test_inferred_columns_are_reported(read_text):
    [warning] = summarize_warnings(read_text("B-X a\nO b\n"))
    assert "--token-column 2 --tag-columns 1" in warning


def test_given_columns_are_not_reported(read_text):
    assert summarize_warnings(read_text("B-X a\nO b\n", token_column=2, tag_columns=[1])) == []


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize(
    ("template", "column_number"),
    [
        ("\tNN{index}\t{tag}", 1),
        ("\tsubst\t{tag}", 1),
        ("{index}\t\t{token}\tNNP\t{tag}", 2),
        ("{index}\t \tN{token}\t{tag}", 2),
        ("{tag}\t\tN{token}", 2),
        (" {token} {tag}", 1),
    ],
)
def test_empty_column_before_token_is_rejected(read_text, template, column_number, labelled):
    content = format_tags("B-PER I-PER O O O B-LOC", template)
    with pytest.raises(NerdistError, match=f":1: column {column_number} is empty in every row"):
        read_text(content if "\t" in content else content.upper(), "data.conll", labelled=labelled)


@pytest.mark.parametrize("header", ["", "word,pos,tag\n"])
def test_empty_csv_token_column_is_rejected(read_text, header):
    with pytest.raises(NerdistError, match="column 1 is empty in every row"):
        read_text(header + ",NNP,B-PER\n,VBD,O\n,IN,O\n,NN,O\n", "data.csv")


def test_indented_tokens_are_read(read_text):
    assert get_tokens(read_text(format_tags("B-PER I-PER O O O B-LOC", "  {token} {tag}"))) == [TOKENS]


def test_malformed_tag_is_counted(read_text):
    sentences = read_text("a B-X\nb O\n\nc B-X\nd B-\ne B-Y\n")
    assert get_entities(sentences) == [("a", "X"), ("c", "X"), ("e", "Y")]
    [warning] = summarize_warnings(sentences)
    assert "left out: 1" in warning
    assert "data.tsv:5: 'B-' in column 2" in warning


def test_blank_token_before_features(read_text):
    sentences = read_text("1\ta\tB-X\tx\n2\t\tO\ty\n3\tb\tO\tz\n")
    assert get_tokens(sentences) == [["a", "b"]]
    assert summarize_warnings(sentences)[0].endswith("data.tsv:2.")


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ("B-A I-A|B-B L-A|L-B", [(0, 3, "A"), (1, 3, "B")]),
        ("B-A B-B|I-A I-A", [(0, 3, "A"), (1, 2, "B")]),
        ("B-A I-A|B-B I-B", [(0, 2, "A"), (1, 3, "B")]),
        ("B-A|O I-A|B-A O|I-A", [(0, 2, "A"), (1, 3, "A")]),
        ("B-A+B-A I-A O", [(0, 2, "A"), (0, 1, "A")]),
    ],
)
def test_stacked_tags(read_text, tags, expected):
    [sentence] = read_text(format_tags(tags))
    assert [span[:3] for span in sentence.entities] == expected


@given(st.dictionaries(st.sampled_from("ABCD"), st.tuples(st.integers(0, 4), st.integers(1, 4)), min_size=1), st.data())
def test_stack_order_is_irrelevant(ranges, data):
    spans = [Span(start, start + length, label) for label, (start, length) in ranges.items()]
    stacks = []
    for names in zip(*(encode_spans([span], 8, TAG_SCHEMES["iob2"]) for span in spans)):
        tags = [create_tag(name[0], name[2:]) for name in names if name != "O"]
        stacks.append(data.draw(st.permutations(tags)))
    assert {span for layer in unstack_tags(stacks) for span in decode_tags(layer)} == set(spans)


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("data.csv", 'Sentence #,Word,Tag\nSentence: 1,Zora,B-PER\n,",",O\n,#,O\nSentence: 2,NA,O\n'),
        ("data.csv", "Sentence #;Word;Tag\r\nSentence: 1;Zora;B-PER\r\n;,;O\r\n;#;O\r\nSentence: 2;NA;O\r\n;;\r\n"),
        ("data.csv", 'Sentence: 1,Zora,B-PER\n,",",O\n,#,O\nSentence: 2,NA,O\n'),
        ("data.csv", ',sentence_id,lemma,words,labels\n0,0,z,Zora,B-PER\n1,0,c,",",O\n2,0,h,#,O\n3,1,n,NA,O\n'),
        ("data.csv", 'text,label\nZora,B-PER\n",",O\n#,O\n,\nNA,O\n'),
        ("data.csv", 'word,tag\nZora,B-PER\n",",O\n"\n",O\n#,O\nword,tag\nNA,O\n'),
        ("data.tsv", "Sentence #\tWord\tTag\nSentence: 1\tZora\tB-PER\n\t,\tO\n\t#\tO\nSentence: 2\tNA\tO\n"),
        ("data.csv", 'sep=,\nA title\n\nsent,word,tag\n1,Zora,B-PER\n1,",",O\n1,#,O\n2,NA,O\n'),
        ("data.tsv", "word\ttag\tsentence\nZora\tB-PER\tb\n,\t\tb\n#\t\tb\nNA\t\ta\n"),
    ],
)
def test_token_rows(read_text, name, content, labelled):
    sentences = read_text(content, name, labelled=labelled)
    assert get_tokens(sentences) == [["Zora", ",", "#"], ["NA"]]
    assert get_entities(sentences) == ([("Zora", "PER")] if labelled else [])


def test_unknown_header_is_rejected(read_text):
    with pytest.raises(NerdistError, match=r":1: 'Etikett' .*is a header"):
        read_text("Wort\tEtikett\n" + format_tags("B-PER I-PER O O O B-LOC"))


def test_document_column(create_file):
    documents = read(create_file("doc_id,sent,token,ner\na,1,x,O\na,2,y,B-X\nb,2,z,O\n", "data.csv"))
    assert [get_tokens(document.sentences) for document in documents] == [[["x"], ["y"]], [["z"]]]


@pytest.mark.parametrize(
    ("row", "message"), [('",O\nc,B-X\n",O', "a quote opens here"), (",,O", "expected 2 columns, found 3.*quotes")]
)
def test_csv_error_names_line(read_text, row, message):
    with pytest.raises(NerdistError, match=f"data.csv:3: {message}"):
        read_text(f"word,tag\na,B-X\n{row}\nb,O\n", "data.csv")


@pytest.mark.parametrize(("name", "delimiter"), [("data.csv", ","), ("data.tsv", "\t")])
def test_labelled_text_column(read_text, name, delimiter):
    entities = '"[{""start"": 3, ""end"": 9, ""label"": ""LOC""}]"'
    sentences = read_text(f"Body{delimiter}entities\nIn Ombria{delimiter}{entities}\n", name, text_column="Body")
    assert get_entities(sentences) == [("Ombria", "LOC")]


@pytest.fixture
def hipe_file(create_file):
    content = format_tsv(
        HIPE_HEADER,
        "# hipe2022:document_id = a",
        "Dr B-pers O B-pers.ind O NoSpaceAfter",
        ". I-pers O I-pers.ind O EndOfSentence",
        "Ombria I-pers B-org I-pers.ind B-loc.adm EndOfLine|EndOfSentence",
        "# O O O O _",
        "",
        "# hipe2022:document_id = b",
        "Rain O O O O _",
    )
    return create_file(content, "data.tsv")


@pytest.mark.parametrize("labelled", [True, False])
def test_hipe_boundaries(hipe_file, labelled):
    documents = read(hipe_file, labelled=labelled)
    assert [get_tokens(document.sentences) for document in documents] == [[["Dr", ".", "Ombria"], ["#"]], [["Rain"]]]


@pytest.mark.parametrize(("tag_columns", "labels"), [(None, ["pers", "loc"]), ([4, 5], ["pers.ind", "loc.adm"])])
def test_hipe_columns(hipe_file, tag_columns, labels):
    assert [label for _, label in get_entities(get_sentences(read(hipe_file, tag_columns=tag_columns)))] == labels


def test_masked_hipe_is_rejected(read_text):
    with pytest.raises(NerdistError, match="is masked"):
        read_text(format_tsv(HIPE_HEADER, "Rain _ _ _ _ _", "fell _ _ _ _ _"))


@pytest.mark.parametrize(
    ("layers", "lines", "expected"),
    [
        (
            [WEBANNO_POS_LAYER, WEBANNO_ENTITY_LAYER],
            ["1-1 0-1 a NN Q1 X", "1-2 2-3 b NN * X"],
            [("a", "X"), ("b", "X")],
        ),
        (["custom.Name|value"], [r"1-1 0-3 a\_b X\_\|Y[1]|Z[2]"], [("a_b", "X_|Y"), ("a_b", "Z")]),
        (["custom.City|", "custom.Team|"], ["1-1 0-1 a * *[1]", "1-2 2-3 b _ *[1]"], [("a b", "Team"), ("a", "City")]),
        (["custom.Name|value"], ["1-1 0-1 a X[1]", "", "#Text=b", "2-1 2-3 b X[1]"], [("a b", "X")]),
        (["custom.Name|value"], ["1-1 5-10 😀abc _", "1-1.1 7-9 ab X"], [("ab", "X")]),
        ([], ["1-1 0-1 a"], []),
    ],
    ids=["entity_layer", "escapes", "no_features", "across_sentences", "subtoken", "no_layers"],
)
def test_webanno_entities(read_text, layers, lines, expected):
    assert get_entities(read_text(format_webanno(layers, *lines))) == expected


def test_webanno_span_without_label_is_counted(read_text):
    sentences = read_text(format_webanno(["custom.Name|value"], "1-1 0-1 a X", "1-2 2-3 b *[1]", "1-3 4-5 c *[1]"))
    [warning] = summarize_warnings(sentences)
    assert "left out: 1" in warning
    assert "data.tsv:7" in warning


def test_webanno_ambiguous_layers_need_option(read_text):
    content = format_webanno(["custom.Name|kind", "custom.Mood|polarity"], "1-1 0-1 a X good")
    with pytest.raises(NerdistError, match=r"--tag-columns.*Name kind in column 4, Mood polarity in column 5"):
        read_text(content)
    assert get_entities(read_text(content, tag_columns=[4])) == [("a", "X")]
    assert get_tokens(read_text(content, labelled=False)) == [["a"]]


@pytest.mark.parametrize("row", ["1-1 0-1 a X", "1-1 0-1 a X ", "1-1 0-1 X _", "1-1 0-3 a b X _"])
def test_webanno_row_must_fit_header(read_text, row):
    content = format_webanno(["custom.Name|value"], "#T_RL=custom.Link|BT_custom.Name", row)
    with pytest.raises(NerdistError, match=r"data.tsv:7: expected the 5 tab-separated columns"):
        read_text(content)


@pytest.mark.parametrize(("layers", "row"), [(["custom.Name|value"], "1-1 0-1 a _ "), ([], "1-1 0-1 a _ ")])
def test_webanno_trailing_cells_are_ignored(read_text, layers, row):
    assert get_tokens(read_text(format_webanno(layers, row))) == [["a"]]


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize(
    "content",
    [
        'word\ttag\nZora\tB-PER\n""""\tO\n"5""x"\tO\n',
        '"word"\t"tag"\t"sent"\n"Zora"\t"B-PER"\t1\n""""\t"O"\t1\n"5""x"\t"O"\t1\n',
        '"Zora"\t"B-PER"\n"\\""\t"O"\n""\t"O"\n"5\\"x"\t"O"\n',
    ],
    ids=["where_needed", "all_strings", "backslash"],
)
def test_quoted_tsv_is_unquoted(read_text, content, labelled):
    sentences = read_text(content, labelled=labelled)
    assert get_tokens(sentences) == [["Zora", '"', '5"x']]
    assert get_entities(sentences) == ([("Zora", "PER")] if labelled else [])


@pytest.mark.parametrize(("header", "tokens"), [("word tag", ['"', '""', '"a"']), ("word tag", ['"a"']), ("", ['""'])])
def test_literal_quotes_are_kept(read_text, header, tokens):
    assert get_tokens(read_text(format_tsv(header, *(f"{token} O" for token in tokens)))) == [tokens]
