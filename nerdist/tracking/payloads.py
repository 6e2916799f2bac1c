"""Parses the body of a scoring request.

MLflow's own parsers build NumPy arrays, which token lists of different lengths cannot form, and read CSV fields such as
`123` and `null` as a number and a missing value.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd
from mlflow import MlflowException
from mlflow.protos.databricks_pb2 import INVALID_PARAMETER_VALUE

from nerdist.errors import NerdistError
from nerdist.model.inputs import check_min_score

_DATA_KEYS = ("inputs", "instances", "dataframe_records", "dataframe_split")


class InvalidRequestError(MlflowException, NerdistError):
    """An error that MLflow's scoring server returns with status 400."""

    def __init__(self, message: str) -> None:
        super().__init__(message, error_code=INVALID_PARAMETER_VALUE)

    def serialize_as_json(self) -> str:
        """Serializes the original message. The server prefixes `self.message` with all of the request's data."""
        return json.dumps({"error_code": self.error_code, "message": str(self)})


@contextmanager
def translate_request_errors() -> Iterator[None]:
    """Translates input errors to InvalidRequestError. The server hides the message of any other exception type."""
    try:
        yield
    except NerdistError as error:
        raise InvalidRequestError(str(error)) from None


@translate_request_errors()
def parse_json_payload(body: str | bytes) -> tuple[Any, dict[str, float]]:
    """Returns the items and the parameters of a JSON request. `NestedModel.predict` validates the items."""
    try:
        payload = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise NerdistError(f"The request body is not valid JSON: {error}") from None
    data_keys = [key for key in _DATA_KEYS if key in payload] if isinstance(payload, dict) else []
    if len(data_keys) != 1:
        raise NerdistError(
            f"The request body must be a JSON object with exactly one of the keys {', '.join(_DATA_KEYS)}, "
            'such as {"inputs": ["Ombria grew."]}.'
        )
    if "min_score" in payload:
        raise NerdistError('min_score belongs inside "params", as in "params": {"min_score": 0.5}.')
    items = payload[data_keys[0]]
    if data_keys == ["dataframe_split"]:
        items = _parse_split_table(items)
    return items, _parse_params(payload.get("params"))


@translate_request_errors()
def parse_csv_payload(file: Any) -> list[dict[str, str]]:
    """Returns a record for each row after the header, given a path or a text stream. Every field is a string."""
    try:
        # Given a header, pandas would use the surplus fields of a longer row as the index.
        table = pd.read_csv(file, header=None, dtype=str, na_filter=False, skip_blank_lines=False)
    except (pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        raise NerdistError(f"The request body is not valid CSV: {str(error).strip()}") from None
    column_names, *rows = table.to_numpy().tolist()
    return _create_records(column_names, rows)


def _parse_split_table(table: Any) -> list[dict[str, Any]]:
    if not (isinstance(table, dict) and all(isinstance(table.get(key), list) for key in ("columns", "data"))):
        raise NerdistError(
            'dataframe_split needs the lists "columns" and "data", as in {"columns": ["text"], "data": [["Ombria"]]}.'
        )
    return _create_records(table["columns"], table["data"])


def _create_records(column_names: list[Any], rows: list[Any]) -> list[dict[str, Any]]:
    keys = list(map(str, column_names))
    if max(keys.count("tokens"), keys.count("text")) != 1:
        raise NerdistError(f"A table needs one column named tokens or text. Its columns are {keys!r:.200}.")
    for index, row in enumerate(rows):
        if not isinstance(row, list) or len(row) != len(keys):
            raise NerdistError(f"Row {index} must be a list with one value for each of {keys!r:.200}: {row!r:.60}")
    return [dict(zip(keys, row)) for row in rows]


def _parse_params(params: Any) -> dict[str, float]:
    if params is None:
        return {}
    if not isinstance(params, dict) or params.keys() - {"min_score"}:
        raise NerdistError(f'"params" must be an object whose only key is min_score, not {params!r:.60}.')
    min_score = params.get("min_score", 0)
    check_min_score(min_score)
    return {"min_score": float(min_score)}
