"""Replacing the numbers of a Hugging Face ClassLabel by its names, which are in the Arrow schema's metadata."""

import json
from collections.abc import Mapping
from typing import Any

from nerdist.corpus.formats.hugging_face import TAG_KEYS

_ANNOTATION_KEYS = (*TAG_KEYS, "entities", "spans")


def get_annotation_features(metadata: Mapping[bytes, bytes]) -> dict[str, Any]:
    """Returns the descriptions of the columns that may hold tags or entities, if `metadata` has any."""
    try:
        features = json.loads(metadata[b"huggingface"])["info"]["features"]
        return {key: features[key] for key in _ANNOTATION_KEYS if key in features}
    except KeyError, TypeError, ValueError, RecursionError:
        return {}  # the record reader then rejects numbered tags


def decode_class_labels(value: Any, feature: Any) -> Any:
    """Returns `value` with names for the numbers of each ClassLabel in its description, `feature`."""
    match value, feature:
        case int(), {"names": list(names)} if 0 <= value < len(names):
            return names[value]
        case list(), {"feature": {"names": list(names)}} | [{"names": list(names)}]:  # the fast path for tags
            return [names[item] if type(item) is int and 0 <= item < len(names) else item for item in value]
        case list(), {"feature": item_feature} | [item_feature]:
            return [decode_class_labels(item, item_feature) for item in value]
        case dict(), dict():
            return value | {key: decode_class_labels(value[key], feature[key]) for key in feature if key in value}
    return value
