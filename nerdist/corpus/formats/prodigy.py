"""Prodigy's exports, with a record for each answered task."""

from collections.abc import Mapping
from typing import Any

from nerdist.corpus.messages import ReadWarning


def has_token_objects(record: dict[str, Any]) -> bool:
    """Whether `tokens` describes parts of `text`. The offsets of entities then count characters."""
    tokens = record.get("tokens")
    return isinstance(tokens, list) and bool(tokens) and isinstance(tokens[0], dict) and "text" in record


def find_excluded_records(records: Mapping[int, dict[str, Any]]) -> dict[int, ReadWarning]:
    """Returns the keys of all but the last accepted, complete annotation of each input, with the reason."""
    excluded: dict[int, ReadWarning] = {}
    last_by_input: dict[tuple[str, str], int] = {}
    for index, record in records.items():
        answer = record.get("answer")
        is_binary = record.get("_view_id") == "ner" or record.get("_is_binary") is True
        if answer in ("reject", "ignore") or (answer == "accept" and is_binary):
            excluded[index] = ReadWarning.UNACCEPTED_TASK
        elif answer == "accept" and "_input_hash" in record:
            task_input = (str(record["_input_hash"]), str(record.get("text")))
            if task_input in last_by_input:
                excluded[last_by_input[task_input]] = ReadWarning.SUPERSEDED_ANNOTATION
            last_by_input[task_input] = index
    return excluded
