"""Tag schemes: decoding a sequence of tags into spans, and encoding spans as tags."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nerdist.corpus.documents import Span

OUTSIDE_TAG = "O"


class Tag(NamedTuple):
    """The parsed tag of a token inside an entity."""

    label: str
    is_start: bool = False
    is_end: bool = False


class TagScheme(NamedTuple):
    """The tag prefixes of a scheme. A token between an entity's first and last always has the prefix I."""

    single_prefix: str
    first_prefix: str
    last_prefix: str
    adjacent_prefix: str | None = None  # of the first token of an entity that directly follows one of the same label


TAG_SCHEMES = {
    "iob2": TagScheme("B", "B", "I"),
    "iob1": TagScheme("I", "I", "I", adjacent_prefix="B"),
    "bioes": TagScheme("S", "B", "E"),
    "bilou": TagScheme("U", "B", "L"),
    "io": TagScheme("I", "I", "I"),
}

TAG_PREFIXES = frozenset("BIMESLU")
_PREFIXED_TAG_PATTERN = re.compile(r"[BIMESLU]-(?!\s)[^\t\n\r\0]+(?<!\s)")
_STACKED_TAG_PATTERN = re.compile(r"[|,;+ ]([BIMESLU]-|O$)")
_STACK_SEPARATOR_PATTERN = re.compile(r"[|,;+ ](?=[BIMESLU]-|O(?:$|[|,;+ ]))")
_MAX_STACK_DEPTH = 64


def is_prefixed_tag(value: str) -> bool:
    """Returns whether `value` is exactly one well-formed tag, such as B-PER."""
    return _PREFIXED_TAG_PATTERN.fullmatch(value) is not None and _STACKED_TAG_PATTERN.search(value, 2) is None


def split_tag_stack(value: str) -> list[str]:
    """Returns the tags in a value such as I-ORG|B-LOC. Any other value is its only tag."""
    names = _STACK_SEPARATOR_PATTERN.split(value)
    is_stack = all(name == OUTSIDE_TAG or is_prefixed_tag(name) for name in names)
    return names if is_stack and len(names) <= _MAX_STACK_DEPTH else [value]


def unstack_tags(stacks: Sequence[Sequence[Tag | None]]) -> list[list[Tag | None]]:
    """Distributes each token's tags over layers, so that each entity stays in one layer when its position shifts."""
    layers: list[list[Tag | None]] = [[None] * len(stacks) for _ in range(max(map(len, stacks)))]
    open_layers: dict[int, tuple[int, str]] = {}  # the stack position and label of each layer's unfinished entity
    for row, stack in enumerate(stacks):
        tags = [(position, tag) for position, tag in enumerate(stack) if tag is not None]
        next_open_layers = {}
        # A tag that continues an entity takes its layer first, so that no other tag occupies it.
        open_labels = {label for _, label in open_layers.values()}
        for position, tag in sorted(tags, key=lambda pair: pair[1].is_start or pair[1].label not in open_labels):
            free_indices = [index for index, layer in enumerate(layers) if layer[row] is None]
            same_label_indices = [index for index in free_indices if open_layers.get(index, (0, ""))[1] == tag.label]
            same_position_indices = [index for index in same_label_indices if open_layers[index][0] == position]
            same_label_indices.sort(key=open_layers.__getitem__)
            index = (same_position_indices or same_label_indices or free_indices)[0]
            layers[index][row] = tag
            if not tag.is_end:
                next_open_layers[index] = (position, tag.label)
        open_layers = next_open_layers
    return layers


def create_tag(prefix: str, label: str) -> Tag:
    return Tag(label, is_start=prefix in "BSU", is_end=prefix in "ELSU")


def decode_tags(tags: Iterable[Tag | None], score: float | None = None) -> list[Span]:
    """Returns the spans of a tag sequence in any scheme, each with `score`. None is the outside tag.

    As in conlleval, a tag that cannot continue an entity starts one.
    """
    spans: list[Span] = []
    start = 0
    previous_tag = None
    for index, tag in enumerate([*tags, None]):
        if previous_tag is None:
            start = index
        elif tag is None or tag.is_start or previous_tag.is_end or tag.label != previous_tag.label:
            spans.append(Span(start, index, previous_tag.label, score))
            start = index
        previous_tag = tag
    return spans


def encode_spans(spans: Iterable[Span], token_count: int, scheme: TagScheme) -> list[str]:
    """Returns the tag of each token. `spans` must not overlap, and must be sorted if `scheme` marks adjacency."""
    tags = [OUTSIDE_TAG] * token_count
    previous_end_and_label = None
    for start, end, label, _ in spans:
        if end - start == 1:
            prefixes = [scheme.single_prefix]
        else:
            inside_prefixes = "I" * (end - start - 2)
            prefixes = [scheme.first_prefix, *inside_prefixes, scheme.last_prefix]
        if scheme.adjacent_prefix and previous_end_and_label == (start, label):
            prefixes[0] = scheme.adjacent_prefix
        tags[start:end] = [f"{prefix}-{label}" for prefix in prefixes]
        previous_end_and_label = (end, label)
    return tags


class BioCodec:
    """Converts between spans and integer IOB2 tags. `outside_id` is O, followed by B and I of each label in turn."""

    def __init__(self, labels: Iterable[str], *, outside_id: int = 0) -> None:
        self._ids_by_name = {OUTSIDE_TAG: outside_id}
        self._tags_by_id: dict[int, Tag | None] = {outside_id: None}
        for label in labels:
            for prefix in "BI":
                tag_id = outside_id + len(self._tags_by_id)
                self._ids_by_name[f"{prefix}-{label}"] = tag_id
                self._tags_by_id[tag_id] = create_tag(prefix, label)

    def encode_spans(self, spans: Sequence[Span], token_count: int) -> list[int]:
        """Returns the tag id of each token. `spans` must not overlap."""
        tag_names = encode_spans(spans, token_count, TAG_SCHEMES["iob2"])
        return [self._ids_by_name[name] for name in tag_names]

    def decode_ids(self, tag_ids: Iterable[int], score: float | None = None) -> list[Span]:
        """Returns the spans of one sentence, each with `score`. An unknown id counts as O."""
        return decode_tags(map(self._tags_by_id.get, tag_ids), score)
