"""Records in the style of Hugging Face's datasets: `tokens`, and a tag for each under a key such as `ner_tags`."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from nerdist.corpus.formats.column_types import TagsByValue, is_tag_like, parse_tags
from nerdist.corpus.formats.entities import MalformedEntity
from nerdist.corpus.formats.tag_notation import normalize_tags
from nerdist.corpus.messages import InvalidRecordError, quote_value
from nerdist.corpus.schemes import decode_tags

TAG_KEYS = ("ner_tags", "ner", "tags", "labels")  # in order of precedence


def has_tags(value: Any) -> bool:
    """Whether `value` is a list of tag numbers, or holds a tag such as O or B-PER, as parts of speech do not."""
    if not isinstance(value, list):
        return False
    return set(map(type, value)) == {int} or any(isinstance(item, str) and is_tag_like(item) for item in value)


def create_tag_converter(tag_lists: Iterable[Any]) -> Callable[[Any, dict[str, Any]], list[Any]]:
    """Returns a function from a record's tags to its entities. All of a file's `tag_lists` determine the scheme."""
    names: set[str] = set()
    for values in tag_lists:
        if isinstance(values, list):
            names.update(value for value in values if isinstance(value, str))
    standard_names = {name: name for name in names} | normalize_tags(names)
    standard_tags = parse_tags([Counter(standard_names.values())])
    tags = {name: standard_tags[standard] for name, standard in standard_names.items() if standard in standard_tags}
    return lambda values, record: _convert_tags(values, record["tokens"], tags)


def _convert_tags(values: Any, tokens: list[Any], tags: TagsByValue) -> list[Any]:
    """Returns the entities of a record's tags, with token offsets. A malformed tag counts as outside."""
    if not isinstance(values, list) or len(values) != len(tokens):
        raise InvalidRecordError(f'expected a tag for each of the {len(tokens)} "tokens", not {quote_value(values)}.')
    if not set(map(type, values)) <= {str}:
        raise InvalidRecordError(
            f"tags must be names such as B-PER, not {quote_value(values)}. Pass the Hugging Face dataset itself, or "
            "save it with to_parquet: both keep the names of numbered tags."
        )
    entities: list[Any] = [span._asdict() for span in decode_tags(map(tags.get, values))]
    for value in values:
        if value not in tags:
            entities.append(MalformedEntity(f"{quote_value(value)} is not a tag such as O, B-PER or I-PER."))
    return entities
