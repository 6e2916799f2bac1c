"""The types of input that `NestedModel.predict` accepts."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from nerdist.corpus import Document, Sentence, Tokenizer
from nerdist.errors import NerdistError
from nerdist.model.inputs import read_items
from tests.support import get_tiny_model

TEXTS = ["Zora left.", "Ombria"]
TOKENS = [["Zora", "left", "."], ["Ombria"]]


def read_contents(items):
    """Returns the string or the token list of each item."""
    passages = read_items(items, lambda text: Sentence([], text=text))
    return [passage.tokens if passage.text is None else passage.text for passage in passages]


@pytest.mark.parametrize("create_table", [dict, pd.DataFrame, pa.table, pa.record_batch])
@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"id": [1, 2], "text": TEXTS}, TEXTS),
        ({"text": TEXTS, "tokens": TOKENS}, TOKENS),
        ({"text": TEXTS, "tokens": [TOKENS[0], None]}, [TOKENS[0], TEXTS[1]]),
    ],
)
def test_table(create_table, columns, expected):
    assert read_contents(create_table(columns)) == expected


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        ({"text": TEXTS[0], "id": 1}, TEXTS[:1]),
        ({"tokens": TOKENS[0]}, TOKENS[:1]),
        ([{"text": TEXTS[0]}, {"tokens": TOKENS[1]}], [TEXTS[0], TOKENS[1]]),
        (pd.DataFrame([{"text": TEXTS[0]}, {"tokens": TOKENS[1]}]), [TEXTS[0], TOKENS[1]]),
        ({"tokens": np.array(TOKENS[0])}, TOKENS[:1]),
        ([{"tokens": pd.NA, "text": TEXTS[0]}], TEXTS[:1]),
        (pa.table({"tokens": TOKENS}).to_pandas(), TOKENS),
        (pd.Series(TEXTS, index=[7, 3]), TEXTS),
        (pa.chunked_array([TOKENS]), TOKENS),
        (np.array(TEXTS), TEXTS),
        (dict(enumerate(TEXTS)).values(), TEXTS),
        (map(iter, TOKENS), TOKENS),
    ],
)
def test_records_and_columns(items, expected):
    assert read_contents(items) == expected


@pytest.mark.parametrize(
    ("items", "message"),
    [
        (pd.DataFrame({"body": TEXTS}), "column named tokens or text.*'body'"),
        ({"first": TEXTS[0]}, "column named tokens or text"),
        (pd.DataFrame({"tokens": TEXTS}), '"tokens" must be a list of strings'),
        (pd.DataFrame({"text": ["a", None]}), "Item 1 needs"),
        (pd.DataFrame([TEXTS], columns=["text", "text"]), "must be one column"),
        ({"text": {0: TEXTS[0]}}, "must be one column"),
        ({"text": TEXTS, "tokens": TOKENS[:1]}, "1 rows"),
        ([pd.DataFrame({"text": TEXTS})], "Item 0"),
        ([{"body": TEXTS[0]}], "Item 0 needs"),
        ([set(TOKENS[0])], "Item 0"),
        ({"test": pd.DataFrame({"text": TEXTS})}, r"dataset\['test'\]"),
        (set(TEXTS), "not set"),
        (b"Zora", "not bytes"),
        (Path("in.txt"), "not PosixPath"),
        (None, "not NoneType"),
    ],
)
def test_invalid_input(items, message):
    with pytest.raises(NerdistError, match=message):
        read_contents(items)


@pytest.mark.parametrize("text", ["Ombria \ud83d", "<a href='\ud83d'>Ombria</a>", "\ud83d" * 1000])
def test_unpaired_surrogate_in_raw_text(text):
    for items in (["", text], [{"text": ""}, {"text": text}], {"text": ["", text]}):
        with pytest.raises(NerdistError, match=r"Item 1: '\\ud83d' is an unpaired surrogate"):
            read_items(items, Tokenizer())


def test_document_gives_result_per_sentence():
    document = Document([Sentence(tokens) for tokens in TOKENS])
    assert [prediction.tokens for prediction in get_tiny_model().predict([document, ["a"]])] == [*TOKENS, ["a"]]


def test_predict_data_frame():
    assert get_tiny_model().predict(pd.DataFrame({"text": TEXTS})) == get_tiny_model().predict(TEXTS)
