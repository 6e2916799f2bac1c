"""Parsing of scoring requests. tests/jobs/test_train.py sends each payload shape to a real server."""

import json
import pickle
from io import StringIO

import pandas as pd
import pytest

from nerdist import NerdistError
from nerdist.tracking.payloads import InvalidRequestError, parse_csv_payload, parse_json_payload

TEXTS = ["123", "007", "1e3", "null", "NA", "True", "2024-01-01", "", " ", 'a, "b"\nc']
RECORDS = [{"text": text} for text in TEXTS]


@pytest.mark.parametrize("orient", ["records", "split"])
def test_json_text_is_not_converted(orient):
    body = json.dumps({f"dataframe_{orient}": pd.DataFrame(RECORDS).to_dict(orient)})
    assert parse_json_payload(body) == (RECORDS, {})


@pytest.mark.parametrize("prefix", ["", "\ufeff"])
def test_csv_text_is_not_converted(prefix):
    assert parse_csv_payload(StringIO(prefix + pd.DataFrame(RECORDS).to_csv(index=False))) == RECORDS


def test_blank_csv_line_is_empty_text():
    assert parse_csv_payload(StringIO("text\na\n\nb\n")) == [{"text": "a"}, {"text": ""}, {"text": "b"}]


@pytest.mark.parametrize(
    ("body", "message"),
    [("", "not valid CSV"), ("text\nVell, Ombria\n", "Expected 1 fields in line 2"), ("Ombria\n", "column named")],
)
def test_invalid_csv(body, message):
    with pytest.raises(InvalidRequestError, match=message):
        parse_csv_payload(StringIO(body))


@pytest.mark.parametrize(
    ("payload", "message"),
    [
        (["inputs"], "exactly one of the keys"),
        ({"text": "Ombria"}, "exactly one of the keys"),
        ({"inputs": [], "instances": []}, "exactly one of the keys"),
        ({"dataframe_split": {"data": [["Ombria"]]}}, 'needs the lists "columns" and "data"'),
        ({"dataframe_split": {"columns": ["text", "text"], "data": []}}, "one column named"),
        ({"dataframe_split": {"columns": ["text"], "data": [["a"], ["b", "c"]]}}, "Row 1 must be"),
        ({"dataframe_split": {"columns": ["text"], "data": ["a"]}}, "Row 0 must be"),
        ({"inputs": [], "min_score": 0.5}, 'inside "params"'),
        ({"inputs": [], "params": {"threshold": 0.5}}, "only key is min_score"),
        ({"inputs": [], "params": 0.5}, "only key is min_score"),
        ({"inputs": [], "params": {"min_score": "0.5"}}, "min_score must be from"),
        ({"inputs": [], "params": {"min_score": 10**400}}, "min_score must be from"),
    ],
)
def test_invalid_json_payload(payload, message):
    with pytest.raises(InvalidRequestError, match=message):
        parse_json_payload(json.dumps(payload))


def test_invalid_utf8():
    with pytest.raises(InvalidRequestError, match="not valid JSON"):
        parse_json_payload('{"inputs": ["é"]}'.encode("latin-1"))


def test_error_is_picklable_nerdist_error():
    error = pickle.loads(pickle.dumps(InvalidRequestError("Item 0 is invalid.")))
    assert isinstance(error, NerdistError)
    assert (str(error), error.get_http_status_code()) == ("Item 0 is invalid.", 400)
