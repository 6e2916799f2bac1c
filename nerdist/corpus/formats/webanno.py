"""The reader of WebAnno TSV 3, which INCEpTION and WebAnno export."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from nerdist.corpus.documents import Document, Sentence, Span
from nerdist.corpus.formats.input_file import InputFile
from nerdist.corpus.messages import LineWarning, ReadWarning, attach_warnings, quote_value
from nerdist.corpus.tokenization import align_entities
from nerdist.errors import NerdistError

FILE_PATTERN = re.compile(r"\s*#FORMAT=WebAnno TSV 3")

_FIRST_FEATURE_INDEX = 3  # after the ID, the offsets and the token
_LAYER_DECLARATION = re.compile(r"^#T_(SP|CH|RL)=(\S+)", re.MULTILINE)
_ROW_START = re.compile(r"\d{1,9}-\d{1,9}(\.\d+)?\t(\d{1,12})-(\d{1,12})\t")
_STACK_ITEM = re.compile(r"(?:\\.|[^\\|])+")
_ANNOTATION = re.compile(r"(.*?)(?:\[(\d+)\])?")
_ESCAPE = re.compile(r"\\([][\\|_;*tnr-])")
_CONTROL_CHARACTERS = {"t": "\t", "n": "\n", "r": "\r"}
_LABEL_FEATURES = ("value", "label", "type", "category")


class _Feature(NamedTuple):
    """The column of a span layer's feature. `name` is empty for a layer without features."""

    column_index: int
    layer: str
    name: str

    @property
    def short_layer_name(self) -> str:
        return self.layer.rpartition(".")[2]


class _Row(NamedTuple):
    """A token, or a part of the previous token. `start` and `end` count UTF-16 code units."""

    line: int
    is_subtoken: bool
    start: int
    end: int
    cells: list[str]


def read_documents(source: InputFile) -> list[Document]:
    features, column_count = _parse_header(source.head)
    blocks = list(_iter_blocks(source, column_count))
    if not blocks:
        raise NerdistError(f"{source.name}: holds no sentences.")
    try:
        selected_features = _select_features(features, blocks, source)
    except NerdistError:
        if source.labelled:
            raise
        selected_features = []

    sentences = [
        _build_sentence(rows, selected_features, source.name) for rows in _join_blocks(blocks, selected_features)
    ]
    if not source.labelled:
        return [Document([replace(sentence, entities=[], warnings=())]) for sentence in sentences]
    if not source.tag_columns and len(features) > len(selected_features) > 0:
        description = f"files whose labels are read from {_describe_features(selected_features)} (see --tag-columns)"
        attach_warnings(sentences, [LineWarning(description, 1)])
    return [Document([sentence]) for sentence in sentences]


def _parse_header(head: str) -> tuple[list[_Feature], int]:
    """Returns the features of the span layers, and the column count, which includes chain and relation layers."""
    features = []
    column_index = _FIRST_FEATURE_INDEX
    for layer_type, declaration in _LAYER_DECLARATION.findall(head):
        layer, _, names = declaration.partition("|")
        for name in names.removesuffix("|").split("|"):
            if layer_type == "SP":
                features.append(_Feature(column_index, layer, name))
            column_index += 1
    return features, column_index


def _iter_blocks(source: InputFile, column_count: int) -> Iterator[list[_Row]]:
    """Yields the rows of each sentence."""
    rows: list[_Row] = []
    for line_number, line in enumerate([*source.text.split("\n"), ""], 1):
        if not line.strip() or line.startswith("#"):
            if rows:
                yield rows
            rows = []
            continue
        match = _ROW_START.match(line)
        cells = line.split("\t")
        # Some versions end each row with a tab, and write a column of placeholders in a file without layers.
        has_extra_cells = any(cell.strip() for cell in cells[column_count:]) and (
            column_count > _FIRST_FEATURE_INDEX or cells[column_count] != "_"
        )
        has_all_cells = len(cells) >= column_count and all(cells[_FIRST_FEATURE_INDEX:column_count])
        if not match or has_extra_cells or not has_all_cells or (match[1] and not rows):
            raise NerdistError(
                f"{source.name}:{line_number}: expected the {column_count} tab-separated columns that the header "
                f"declares, starting with an ID such as 1-1, offsets such as 0-5 and the token, but found "
                f"{quote_value(line)}."
            )
        rows.append(_Row(line_number, bool(match[1]), int(match[2]), int(match[3]), cells))


def _select_features(features: list[_Feature], blocks: Sequence[list[_Row]], source: InputFile) -> list[_Feature]:
    """Returns the features that hold labels: those of --tag-columns, of the named entity layer, or of custom layers."""
    if source.tag_columns:
        selected = [feature for feature in features if feature.column_index + 1 in source.tag_columns]
        if len(selected) == len(set(source.tag_columns)):
            return selected
    else:
        candidates = [feature for feature in features if _may_hold_labels(feature, features)]
        used = [feature for feature in candidates if _is_used(feature, blocks)]
        selected = [feature for feature in used if feature.short_layer_name == "NamedEntity"] or used
        if not features or (candidates and not used):
            return []  # a document without entities
        if len(selected) == 1 or (selected and not any(feature.name for feature in selected)):
            return selected
    raise NerdistError(
        f"{source.name}:1: choose the columns that hold entity labels with --tag-columns. The span layers are "
        f"{_describe_features(features)}."
    )


def _may_hold_labels(feature: _Feature, features: Sequence[_Feature]) -> bool:
    """Excludes built-in layers such as parts of speech, and the features beside one that is named as labels are."""
    if ".dkpro." in feature.layer and feature.short_layer_name != "NamedEntity":
        return False
    layer_names = [other.name.lower() for other in features if other.layer == feature.layer]
    return feature.name.lower() in _LABEL_FEATURES or set(layer_names).isdisjoint(_LABEL_FEATURES)


def _is_used(feature: _Feature, blocks: Sequence[list[_Row]]) -> bool:
    return any(row.cells[feature.column_index] != "_" for rows in blocks for row in rows)


def _describe_features(features: Sequence[_Feature]) -> str:
    names = ((f"{feature.short_layer_name} {feature.name}".strip(), feature.column_index + 1) for feature in features)
    return ", ".join(f"{name} in column {number}" for name, number in names) or "absent"


def _parse_annotations(row: _Row, features: Sequence[_Feature]) -> Iterator[tuple[tuple[int, str], str | None]]:
    """Yields each annotation's key, which all of its rows share, and its label, which is None if it has none."""
    for feature in features:
        cell = row.cells[feature.column_index].strip(" ")
        if cell == "_":
            continue
        for position, item in enumerate(_STACK_ITEM.findall(cell)):
            value, annotation_id = _ANNOTATION.fullmatch(item).groups()  # type: ignore[union-attr]  # always matches
            key = (feature.column_index, annotation_id or f"{row.line}:{position}")
            if value != "*":
                yield key, _unescape(value)
            else:
                yield key, None if feature.name else feature.short_layer_name


def _join_blocks(blocks: Sequence[list[_Row]], features: Sequence[_Feature]) -> list[list[_Row]]:
    """Joins the sentences that an entity spans."""
    joined_blocks: list[list[_Row]] = []
    previous_keys: set[tuple[int, str]] = set()
    for rows in blocks:
        keys = {key for row in rows for key, _ in _parse_annotations(row, features)}
        first_keys = {key for key, _ in _parse_annotations(rows[0], features)}
        if previous_keys.isdisjoint(first_keys):
            joined_blocks.append([])
        joined_blocks[-1] += rows
        previous_keys = keys
    return joined_blocks


def _build_sentence(rows: Sequence[_Row], features: Sequence[_Feature], file: str) -> Sentence:
    """Builds a sentence over its concatenated tokens, which are split where an entity covers only part of one."""
    tokens: list[str] = []
    offsets: list[tuple[int, int]] = []
    lines: list[int] = []
    spans: dict[tuple[int, str], Span] = {}
    warnings: dict[object, LineWarning] = {}
    text_length = 0
    token_row = rows[0]
    for row in rows:
        token = _unescape(row.cells[2]).strip(" ")
        if row.is_subtoken and tokens:
            start = offsets[-1][0] + _count_characters(tokens[-1], row.start - token_row.start)
            end = offsets[-1][0] + _count_characters(tokens[-1], row.end - token_row.start)
        elif not token.strip():
            warnings[row.line] = LineWarning(ReadWarning.BLANK_TOKEN, row.line)
            continue
        else:
            token_row = row
            start = text_length
            end = text_length = start + len(token)
            tokens.append(token)
            offsets.append((start, end))
            lines.append(row.line)
        for key, label in _parse_annotations(row, features):
            if not label or start >= end:
                error = "this span has no label or no characters."
                warnings.setdefault(key, LineWarning(ReadWarning.INVALID_ENTITY, row.line, error))
                continue
            span = spans.get(key, Span(start, end, label))
            spans[key] = Span(min(span.start, start), max(span.end, end), label)
    passage = align_entities("".join(tokens), offsets, list(spans.values()))
    all_warnings = (*passage.warnings, *warnings.values())
    starts = [start for start, _ in offsets]
    token_lines = [lines[bisect_right(starts, start) - 1] for start, _ in passage.offsets or ()]
    return Sentence(
        passage.tokens, passage.entities, file, rows[0].line, warnings=all_warnings, token_lines=token_lines
    )


def _count_characters(token: str, code_unit_count: int) -> int:
    """Returns the number of characters in the first `code_unit_count` UTF-16 code units of `token`."""
    return len(token.encode("utf-16-le")[: 2 * max(code_unit_count, 0)].decode("utf-16-le", "ignore"))


def _unescape(text: str) -> str:
    return _ESCAPE.sub(lambda match: _CONTROL_CHARACTERS.get(match[1], match[1]), text)
