"""Reading Python objects and lists of paths."""

import copy
import io
import json
import subprocess
import sys

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from nerdist.corpus import Document, Sentence, Span, get_sentences, read, resolve_source, summarize_warnings
from nerdist.errors import NerdistError

TOKENS = [["Anna", "left", "New", "York"], ["It", "rained"]]
SPANS = [[Span(0, 1, "PER"), Span(2, 4, "LOC")], []]
ENTITIES = [[{"start": 0, "end": 1, "label": "PER"}, {"start": 2, "end": 4, "label": "LOC"}], []]
COLUMNS = {"tokens": TOKENS, "entities": ENTITIES}
RECORDS = [{"tokens": tokens, "entities": entities} for tokens, entities in zip(TOKENS, ENTITIES)]
TAG_NAMES = ["O", "B-PER", "B-LOC", "I-LOC"]


TOKEN_ROWS = {
    "Sentence #": ["Sentence: 1", None, None, None, "Sentence: 2", None],
    "Word": [*TOKENS[0], *TOKENS[1]],
    "POS": ["NNP", "VBD", "NNP", "NNP", "PRP", "VBD"],
    "Tag": ["B-PER", "O", "B-LOC", "I-LOC", "O", "O"],
}


def read_contents(corpus, **options):
    return [(sentence.tokens, sentence.entities) for sentence in get_sentences(read(corpus, **options))]


def create_dataset():
    tags = datasets.List(datasets.ClassLabel(names=TAG_NAMES))
    features = datasets.Features({"tokens": datasets.List(datasets.Value("string")), "ner_tags": tags})
    return datasets.Dataset.from_dict({"tokens": TOKENS, "ner_tags": [[1, 0, 2, 3], [0, 0]]}, features)


def create_span_dataset():
    offset = datasets.Value("int32")
    entity = {"start": offset, "end": offset, "label": datasets.ClassLabel(names=["LOC", "PER"])}
    features = datasets.Features({"tokens": datasets.List(datasets.Value("string")), "entities": [entity]})
    return datasets.Dataset.from_dict(copy.deepcopy(COLUMNS), features)


CORPUS_FACTORIES = {
    "records": lambda: RECORDS,
    "generator": lambda: (record for record in RECORDS),
    "columns": lambda: COLUMNS,
    "data frame": lambda: pd.DataFrame(COLUMNS, index=[7, 3]),
    "series": lambda: pd.Series(RECORDS),
    "named tuples": lambda: pd.DataFrame(COLUMNS).itertuples(index=False),
    "arrow table": lambda: pa.table(COLUMNS),
    "record batch": lambda: pa.record_batch(COLUMNS),
    "array cells": lambda: pa.table(COLUMNS).to_pandas(),
    "arrow cells": lambda: pa.table(COLUMNS).to_pandas(types_mapper=pd.ArrowDtype),
    "numpy scalars": lambda: {"tokens": TOKENS, "entities": [[(np.int64(0), 1, np.str_("PER")), (2, 4, "LOC")], []]},
    "span cells": lambda: pd.DataFrame({"tokens": list(map(tuple, TOKENS)), "entities": SPANS}),
    "NaN cell": lambda: pd.DataFrame([RECORDS[0], {"tokens": TOKENS[1]}]),
    "NA cell": lambda: pd.DataFrame({"tokens": TOKENS, "entities": [ENTITIES[0], pd.NA]}),
    "token rows": lambda: pd.DataFrame(TOKEN_ROWS),
    "documents": lambda: read(RECORDS),
    "document": lambda: Document(list(map(Sentence, TOKENS, SPANS))),
    "sentences": lambda: map(Sentence, TOKENS, SPANS),
    "dataset": create_dataset,
    "dataset of spans": create_span_dataset,
    "formatted dataset": lambda: create_dataset().with_format("numpy", columns=["ner_tags"]),
    "reordered dataset": lambda: create_dataset().select([1, 0, 1]).select([1, 2]),
    "iterable dataset": lambda: create_dataset().to_iterable_dataset(),
    "table of dataset": lambda: create_dataset().data.table,
}


@pytest.mark.parametrize("kind", CORPUS_FACTORIES)
def test_object(kind):
    source = resolve_source(CORPUS_FACTORIES[kind](), "train")
    assert read_contents(source) == read_contents(source) == list(zip(TOKENS, SPANS))


@pytest.mark.parametrize("create", [create_dataset, create_span_dataset])
def test_class_labels_in_parquet(tmp_path, create):
    create().to_parquet(tmp_path / "train.parquet")
    assert read_contents(tmp_path / "train.parquet") == list(zip(TOKENS, SPANS))


def test_object_equals_file(tmp_path):
    records = [
        {"doc": 1, "text": "Anna left.", "entities": [{"start": 0, "end": 4, "label": "PER"}]},
        {"doc": 1, "text": "It rained.", "entities": []},
        {"doc": 2, "text": "", "entities": []},
    ]
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, records)))
    assert read(pd.DataFrame(records).replace({"text": {"": None}})) == read(tmp_path / "in.jsonl")


@pytest.mark.parametrize("labelled", [True, False])
def test_token_rows_equal_file(tmp_path, labelled):
    table = pd.DataFrame(TOKEN_ROWS | {"doc_id": [*"aaabbb"]})
    table.to_csv(tmp_path / "in.csv", index=False)
    actual, expected = (
        [read_contents(document) for document in read(corpus, labelled=labelled)]
        for corpus in (table, tmp_path / "in.csv")
    )
    assert actual == expected


@pytest.mark.parametrize("options", [{"tag_columns": 2}, {"tag_columns": "2,3"}, {"format": 3}, {"encoding": None}])
def test_option_type_is_validated(options):
    with pytest.raises(NerdistError, match=f"`{next(iter(options))}` must be a"):
        read(RECORDS, **options)


def test_nan_token_is_omitted_and_counted():
    sentences = get_sentences(read([{"tokens": ["It", np.nan, "Rome"], "entities": [(2, 3, "LOC")]}]))
    assert (sentences[0].tokens, sentences[0].entities) == (["It", "Rome"], [Span(1, 2, "LOC")])
    assert "blank token" in summarize_warnings(sentences)[0]


def test_one_record():
    assert read_contents(RECORDS[0]) == [(TOKENS[0], SPANS[0])]


def test_spacy_pairs():
    assert read_contents([("Anna left", {"entities": [(0, 4, "PER")]})]) == [(["Anna", "left"], [Span(0, 1, "PER")])]


@pytest.mark.parametrize(
    "create_column", [pd.Series, np.array, pa.array, lambda texts: create_text_dataset(texts)["text"]]
)
def test_column_of_texts(create_column):
    assert read_contents(create_column(["Anna left", "x.txt"]), labelled=False)[0] == (["Anna", "left"], [])


def create_text_dataset(texts):
    return datasets.Dataset.from_dict({"text": texts})


def test_token_lists():
    assert read_contents(TOKENS, labelled=False) == [(tokens, []) for tokens in TOKENS]


@pytest.mark.parametrize("suffix", [None, ".jsonl", ".parquet"])
def test_text_column(tmp_path, suffix):
    table = pd.DataFrame({"body": ["Anna left"], "entities": [[{"start": 0, "end": 4, "label": "PER"}]]})
    table.to_json(tmp_path / "in.jsonl", orient="records", lines=True)
    table.to_parquet(tmp_path / "in.parquet")
    corpus = tmp_path / f"in{suffix}" if suffix else table
    assert read_contents(corpus, text_column="body") == [(["Anna", "left"], [Span(0, 1, "PER")])]
    with pytest.raises(NerdistError, match="no text column 'Body', only 'body', 'entities'"):
        read(corpus, text_column="Body")


def test_objects_are_not_modified_or_shared():
    records = [record | {"meta": {"tags": ["a"]}} for record in copy.deepcopy(RECORDS)]
    expected = copy.deepcopy(records)
    sentence = read(records)[0].sentences[0]
    sentence.tokens.clear()
    sentence.extra["meta"]["tags"].clear()
    assert records == expected


def test_unlabelled_documents_forget_entity_boundaries():
    documents = read([{"text": "Annas book", "entities": [(0, 4, "PER"), (6, 10, "X")]}])
    assert read_contents(documents, labelled=False) == [(["Annas", "book"], [])]


def test_path_list_equals_glob(tmp_path):
    paths = [tmp_path / "a.conll", tmp_path / "b.conll"]
    for path in paths:
        path.write_text("Anna B-PER\nleft O\n\nIt O\n")
    assert read(paths) == read(map(str, paths)) == read(tmp_path / "*.conll")
    assert read(paths[:1]) == read(paths[0])


def create_cyclic_record():
    record = {"tokens": ["a"]}
    record["self"] = record
    return record


@pytest.mark.parametrize(
    ("corpus", "message"),
    [
        (5, "`train` must be a path, a list of paths, documents, records .* Hugging Face dataset, not int"),
        (None, "not NoneType"),
        (b"train.conll", "not bytes"),
        ({"a.conll"}, "not set"),
        (io.StringIO("Anna B-PER"), "not StringIO"),
        ([], "`train` is empty"),
        (pd.DataFrame(columns=["text"]), "`train` is empty"),
        (iter([]), "only once"),
        ("Anna left. " * 100, "A string is read as a path"),
        (["Anna left.", "It rained."], "pass texts as records"),
        (datasets.DatasetDict(dev=create_dataset()), r"DatasetDict of the splits \['dev'\].*dataset\['dev'\]"),
        ([RECORDS[0], 5], r"<train>, row 1 \(counted from 0\): expected a record"),
        ([RECORDS[0], "a.conll"], "row 1 .*expected a record"),
        ([pd.DataFrame(COLUMNS)], "row 0 .*expected a record"),
        ([Sentence(["a"]), RECORDS[0]], "row 1 .*expected a document"),
        ([Sentence(["a"], [Span(0, 2, "X")])], "row 0 .*not a Span within 1 tokens"),
        ([RECORDS[0], {"tokens": iter(TOKENS[1])}], "row 1 .*Make it a list"),
        ([RECORDS[0], {"tokens": ["\ud83d"]}], "row 1 .*unpaired surrogate"),
        ([("\ud83d", {"entities": []})], "row 0 .*unpaired surrogate"),
        (TOKEN_ROWS | {"Guess": TOKEN_ROWS["Tag"]}, "row 0 .*one column of tags.*'Tag', 'Guess'"),
        ([create_cyclic_record()], "row 0 .*nested too deeply"),
        (pd.DataFrame({"tokens": [TOKENS[0], "It rained"], "entities": ENTITIES}), 'row 1 .*"tokens" must be a list'),
        (pd.DataFrame({"tokens": [TOKENS[0], ["It", 1.5]], "entities": ENTITIES}), "row 1 .*list of strings"),
        (pd.DataFrame({"tokens": [TOKENS[0], None], "entities": ENTITIES}), 'row 1 .*needs "tokens"'),
        (pd.DataFrame({"tokens": TOKENS}), 'no record has "entities"'),
        (create_dataset().to_pandas(), "row 0 .*names"),
        ({"tokens": TOKENS, "entities": ENTITIES[:1]}, "2 rows, but the entities column has 1"),
    ],
)
def test_invalid_corpus(corpus, message):
    with pytest.raises(NerdistError, match=message):
        read(resolve_source(corpus, "train"))


def test_records_import_no_table_library():
    script = "import sys, nerdist; nerdist.read([{'tokens': ['a'], 'entities': []}]); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "nerdist.api" in modules
    assert not {"pandas", "pyarrow", "datasets", "numpy", "torch"}.intersection(modules)
