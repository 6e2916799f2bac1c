"""Converting the ways in which other tools write an entity to objects with `start`, `end` and `label`.

A value that cannot be converted is returned as it is, for validation to report.
"""

from typing import Any

from nerdist.corpus.formats.entities import DISCONTINUOUS_ENTITY, has_offsets
from nerdist.corpus.messages import InvalidRecordError, quote_value

_KEYS_BY_ALIAS = {
    "start_offset": "start",
    "end_offset": "end",
    "type": "label",
    "entity_type": "label",
    "entity_group": "label",
}


def has_entities(value: Any) -> bool:
    """Whether `value` is a list with an object that has offsets, or with a list such as [start, end, label]."""
    return isinstance(value, list) and any(map(_has_entity_shape, value))


def has_single_token_range(value: Any) -> bool:
    """Whether `value` is a list with an entity whose end equals its start, which only an inclusive end allows."""
    entities = filter(has_offsets, map(convert_entity, value)) if has_entities(value) else ()
    return any(entity["start"] == entity["end"] for entity in entities)


def _has_entity_shape(item: Any) -> bool:
    if isinstance(item, dict):
        return "start" in item or "start_offset" in item or "index" in item
    return isinstance(item, list | tuple) and len(item) >= 2 and type(item[0]) is int


def convert_entity(entity: Any) -> Any:
    match entity:
        case [start, end, label, *_]:
            return {"start": start, "end": end, "label": label}
        case {"index": list(indices)} if "start" not in entity:
            return _convert_indices(_rename_keys(entity), indices)
        case {"start_offset": _, "label": int(label_id)}:  # old versions of doccano export the label's ID
            return _rename_keys(entity) | {"label": str(label_id)}
        case dict():
            return _rename_keys(entity)
    return entity


def _rename_keys(entity: dict[str, Any]) -> dict[str, Any]:
    renamed = {key: entity[alias] for alias, key in _KEYS_BY_ALIAS.items() if alias in entity}
    return renamed | entity


def _convert_indices(entity: dict[str, Any], indices: list[Any]) -> Any:
    """Converts an entity that lists the index of each of its tokens."""
    if set(map(type, indices)) != {int}:
        return entity
    start = min(indices)
    end = max(indices) + 1
    return entity | {"start": start, "end": end} if end - start == len(set(indices)) else DISCONTINUOUS_ENTITY


def has_mention_index(value: Any) -> bool:
    """Whether `value` is CLUENER's {label: {text: [[start, inclusive end]]}}."""
    return isinstance(value, dict) and any(isinstance(mentions, dict) for mentions in value.values())


def convert_mention_index(mentions_by_label: Any) -> list[dict[str, Any]]:
    entities = []
    try:
        for label, ranges_by_text in mentions_by_label.items():
            for text, ranges in ranges_by_text.items():
                entities += [{"start": start, "end": last + 1, "label": label, "text": text} for start, last in ranges]
    except AttributeError, TypeError, ValueError:
        raise InvalidRecordError(
            f'expected labels like {{"ORG": {{"Bank": [[0, 3]]}}}}, not {quote_value(mentions_by_label)}.'
        ) from None
    return entities
