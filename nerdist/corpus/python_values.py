"""Duck typing for the containers that users pass: pandas, Arrow, NumPy and Hugging Face are never imported."""

import math
from collections.abc import Iterable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from typing import Any

from nerdist.errors import NerdistError

_MISSING_VALUE_TYPE_NAMES = ("NAType", "NaTType")  # of pandas.NA and pandas.NaT


def get_column_names(value: Any) -> list[Any] | None:
    """Returns None unless `value` is a mapping, an Arrow table, a Hugging Face dataset or a data frame."""
    if isinstance(value, Mapping):
        return list(value)
    for attribute in ("column_names", "columns"):
        if hasattr(type(value), attribute):
            names = getattr(value, attribute)
            return list(names) if isinstance(names, Iterable) else None
    return None


def get_columns(table: Any, names: Sequence[Any]) -> dict[Any, list[Any]]:
    """Returns the values of each of the columns `names`. Raises unless all have one value for each row."""
    columns = {}
    for name in names:
        column = table[name]
        if not is_sequence(column):
            raise NerdistError(f"'{name}' must be one column with a value for each row, not {column!r:.60}.")
        columns[name] = to_list(column)
        row_count = len(columns[names[0]])
        if len(columns[name]) != row_count:
            raise NerdistError(
                f"The {names[0]} column has {row_count} rows, but the {name} column has {len(columns[name])}."
            )
    return columns


def check_is_single_split(value: Any, name: str) -> None:
    """Raises if `value`, the argument `name`, is a dict of tables, such as a Hugging Face DatasetDict."""
    if not (isinstance(value, Mapping) and value):
        return
    if all(not isinstance(split, Mapping) and get_column_names(split) is not None for split in value.values()):
        split_names = list(value)
        raise NerdistError(
            f"`{name}` is a {type(value).__name__} of the splits {split_names!r:.200}. Pass one of them, such as "
            f"dataset[{split_names[0]!r}]."
        )


def is_sequence(value: Any) -> bool:
    """Whether iterating over `value` yields its elements in order, not its keys, characters or bytes."""
    if not isinstance(value, Iterable) or isinstance(value, str | bytes | AbstractSet):
        return False
    return getattr(value, "ndim", 1) > 0 and get_column_names(value) is None


def is_single_record(value: Any, text_key: str = "text") -> bool:
    """Whether `value` is a dict with one text or one token list, as opposed to a dict of columns."""
    if not isinstance(value, Mapping):
        return False
    tokens = value.get("tokens")
    is_reiterable = hasattr(tokens, "__len__") and is_sequence(tokens)
    has_token_list = is_reiterable and any(isinstance(token, str) for token in tokens)  # type: ignore[union-attr]
    return has_token_list or isinstance(value.get(text_key), str)


def is_missing(value: Any) -> bool:
    """Whether `value` marks an empty cell: None, NaN, pandas.NA or pandas.NaT."""
    if isinstance(value, float):
        return math.isnan(value)
    return value is None or type(value).__name__ in _MISSING_VALUE_TYPE_NAMES


def to_list(values: Any) -> list[Any]:
    return values.to_pylist() if hasattr(type(values), "to_pylist") else list(values)
