"""Converts the argument of `NestedModel.predict` to passages."""

from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any

from nerdist.corpus.documents import Document, Sentence
from nerdist.corpus.python_values import (
    check_is_single_split,
    get_column_names,
    get_columns,
    is_missing,
    is_sequence,
    is_single_record,
    to_list,
)
from nerdist.corpus.tokenization import SurrogateError
from nerdist.errors import NerdistError

_COLUMNS = ("tokens", "text")  # in order of precedence
_EXPECTED_INPUT = (
    "predict takes a list of strings, token lists, records or documents, or a table with a tokens or text column"
)

# Up to 1 / min_score spans can end at each token.
_LOWEST_MIN_SCORE = 0.001


def check_min_score(min_score: Any) -> None:
    """Raises NerdistError unless `min_score` is a supported threshold."""
    is_number = isinstance(min_score, Real)
    if not is_number or not (min_score == 0 or _LOWEST_MIN_SCORE <= min_score <= 1):
        raise NerdistError(
            f"min_score must be from {_LOWEST_MIN_SCORE} to 1, or 0 for the model's own threshold, not {min_score!r}."
        )


def read_items(items: Any, tokenize: Callable[[str], Sentence]) -> list[Document | Sentence]:
    """Returns a passage for each element of a sequence, or for each row of a table."""
    if isinstance(items, str):
        raise NerdistError(f"{_EXPECTED_INPUT}. Put a single string in a list.")
    check_is_single_split(items, "items")
    column_names = get_column_names(items)
    if is_single_record(items) or isinstance(items, Document | Sentence):
        items = [items]
    elif column_names is not None:
        items = _read_rows(items, column_names)
    elif not is_sequence(items):
        raise NerdistError(f"{_EXPECTED_INPUT}, not {type(items).__name__}.")
    return [_read_item(item, index, tokenize) for index, item in enumerate(to_list(items))]


def _read_rows(table: Any, column_names: list[Any]) -> Iterable[dict[str, Any]]:
    names = [name for name in _COLUMNS if name in column_names]
    if not names:
        raise NerdistError(f"A table needs a column named tokens or text. Its columns are {column_names!r:.200}.")
    return (dict(zip(names, row)) for row in zip(*get_columns(table, names).values()))


def _read_item(item: Any, index: int, tokenize: Callable[[str], Sentence]) -> Document | Sentence:
    if isinstance(item, str):
        return _read_text(item, index, tokenize)
    if isinstance(item, (Document, Sentence)):
        return item
    if isinstance(item, Mapping):
        return _read_record(item, index, tokenize)
    tokens = _to_tokens(item)
    if tokens is None:
        raise NerdistError(f"Item {index} is not a string, a list of strings or a record: {item!r:.60}")
    return Sentence(tokens)


def _read_record(record: Mapping[str, Any], index: int, tokenize: Callable[[str], Sentence]) -> Sentence:
    value = record.get("tokens")
    if not is_missing(value):
        tokens = _to_tokens(value)
        if tokens is None:
            raise NerdistError(f'Item {index}: "tokens" must be a list of strings, not {value!r:.60}')
        return Sentence(tokens)
    text = record.get("text")
    if not isinstance(text, str):
        raise NerdistError(f'Item {index} needs "tokens", a list of strings, or "text", a string: {record!r:.60}')
    return _read_text(text, index, tokenize)


def _read_text(text: str, index: int, tokenize: Callable[[str], Sentence]) -> Sentence:
    try:
        return tokenize(text)
    except SurrogateError as error:
        raise NerdistError(f"Item {index}: {error}") from None


def _to_tokens(value: Any) -> list[str] | None:
    """Returns None unless `value` is a sequence of strings."""
    if type(value) is not list and not is_sequence(value):
        return None
    tokens = to_list(value)
    try:
        "".join(tokens)  # the fastest check that all are strings
    except TypeError:
        return None
    return tokens
