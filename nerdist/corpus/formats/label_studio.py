"""Label Studio's exports. JSON has a record for each task, and JSON-MIN, CSV and TSV have one for each annotation."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from nerdist.corpus.documents import Document, Sentence
from nerdist.corpus.formats.entities import has_offsets
from nerdist.corpus.formats.limits import exceeds_json_depth
from nerdist.corpus.messages import InvalidRecordError, LineWarning, ReadWarning, quote_value

_ANNOTATION_KEYS = ("annotations", "completions")  # the second before version 1.0


def get_task_text(record: dict[str, Any]) -> Any:
    """Returns the field `text` of a task's data, or else its only string, or else None."""
    data = get_task_data(record)
    strings = [value for value in data.values() if isinstance(value, str)]
    return data.get("text", strings[0] if len(strings) == 1 else None)


def decode_region_cells(record: dict[str, Any]) -> None:
    """Parses the cells of a CSV or TSV export that hold regions as JSON."""
    for key, value in record.items():
        if key != "text" and isinstance(value, str) and value.startswith("[{") and '"labels"' in value:
            record[key] = _decode_cell(key, value)


def _decode_cell(key: str, cell: str) -> Any:
    with suppress(ValueError):
        if not exceeds_json_depth(cell):
            return json.loads(cell)
    raise InvalidRecordError(f"the cell {quote_value(key)} is not a JSON list of regions: {quote_value(cell)}.")


def select_text_field(records: Sequence[dict[str, Any]]) -> None:
    """Sets each record's `text` to the field that most regions of the file quote, as a project may name it freely."""
    match_counts = Counter[str]()
    for record in records:
        fields = get_task_data(record) or record
        with suppress(InvalidRecordError):  # reported when the record is read
            for entity in filter(has_offsets, pop_entities(dict(record)) or ()):
                match_counts.update(key for key, value in fields.items() if _quotes_field(entity, value))
    key = max(["text", *match_counts], key=match_counts.__getitem__)
    if key != "text":
        for record in records:
            record["text"] = (get_task_data(record) or record).get(key)


def _quotes_field(entity: dict[str, Any], value: Any) -> bool:
    return isinstance(value, str) and value[entity["start"] : entity["end"]] == entity.get("text")


def get_task_data(record: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields of a task. In cloud storage, a record is an annotation that holds its task."""
    task = record.get("task")
    data = task.get("data") if isinstance(task, dict) else record.get("data")
    return data if isinstance(data, dict) else {}


def _get_annotations(record: dict[str, Any]) -> list[Any] | None:
    """Returns None unless the record is a task, or an annotation that holds its task."""
    if not get_task_data(record):
        return None
    if "result" in record:
        return [record]
    return next((record[key] for key in _ANNOTATION_KEYS if isinstance(record.get(key), list)), None)


def count_superseded_annotations(record: dict[str, Any]) -> int:
    """Returns the number of a task's submitted annotations, apart from the one that is read."""
    return max(0, sum(not _is_cancelled(annotation) for annotation in _get_annotations(record) or ()) - 1)


def _is_control(value: Any) -> bool:
    """Whether a JSON-MIN value is the region list of a Labels control, which may have any name."""
    return isinstance(value, list) and any(
        isinstance(item, dict) and "labels" in item and "start" in item for item in value
    )


def find_excluded_records(records: Mapping[int, dict[str, Any]]) -> dict[int, ReadWarning]:
    """Returns the keys of the unannotated tasks and of all but the latest annotation of each task, with the reason."""
    excluded: dict[int, ReadWarning] = {}
    latest_by_task: dict[tuple[str, str], int] = {}
    for index, record in records.items():
        if _is_unannotated(record):
            excluded[index] = ReadWarning.UNANNOTATED_TASK
        elif "id" in record and ("annotation_id" in record or any(map(_is_control, record.values()))):
            task = (str(record["id"]), str(record.get("text")))
            previous = latest_by_task.setdefault(task, index)
            if previous != index:
                older, newer = sorted((previous, index), key=lambda key: _get_timestamp(records[key]))
                excluded[older] = ReadWarning.SUPERSEDED_ANNOTATION
                latest_by_task[task] = newer
    return excluded


def remove_superseded_documents(documents: list[Document]) -> tuple[list[Document], list[LineWarning]]:
    """Keeps one annotation of each task, as cloud storage has a file for each. Returns a warning for each other one."""
    sentences_by_task: defaultdict[tuple[str, str | None], dict[int, Sentence]] = defaultdict(dict)
    for index, document in enumerate(documents):
        for sentence in document.sentences[:1]:
            task = sentence.extra.get("task")
            if isinstance(task, dict) and "id" in task and get_task_data(sentence.extra):
                sentences_by_task[str(task["id"]), sentence.text][index] = sentence
    warnings = {}
    for sentences in sentences_by_task.values():
        priorities = {index: _get_priority(sentence.extra) for index, sentence in sentences.items()}
        for index in sorted(priorities, key=priorities.__getitem__)[:-1]:
            sentence = sentences[index]
            warnings[index] = LineWarning(ReadWarning.SUPERSEDED_ANNOTATION, sentence.line, file=sentence.file)
    return [document for index, document in enumerate(documents) if index not in warnings], list(warnings.values())


def pop_entities(record: dict[str, Any]) -> list[dict[str, Any]] | None:
    """Removes the regions from an annotated record, and returns them as entities."""
    annotations = _get_annotations(record)
    if annotations is not None:
        regions = _select_regions(annotations)
        for key in (*_ANNOTATION_KEYS, "result"):
            record.pop(key, None)
        return _convert_regions(regions)
    keys = [key for key, value in record.items() if _is_control(value)]
    if not keys:
        return None
    regions = []
    for key in keys:
        regions += record.pop(key)
    return _convert_regions(regions)


def _is_unannotated(record: dict[str, Any]) -> bool:
    annotations = _get_annotations(record)
    if annotations is not None:
        return all(map(_is_cancelled, annotations))
    has_no_annotation_id = "annotator" in record and record.get("annotation_id", 0) in (None, "")
    return has_no_annotation_id and not any(map(_is_control, record.values()))


def _is_cancelled(annotation: Any) -> bool:
    return isinstance(annotation, dict) and bool(annotation.get("was_cancelled") or annotation.get("skipped"))


def _get_timestamp(annotation: dict[str, Any]) -> str:
    return str(annotation.get("updated_at") or annotation.get("created_at") or "")


def _get_priority(annotation: dict[str, Any]) -> tuple[bool, str]:
    return bool(annotation.get("ground_truth")), _get_timestamp(annotation)


def _select_regions(annotations: list[Any]) -> list[Any]:
    """Returns the regions of the annotation that is marked as ground truth, or else of the latest submitted one."""
    try:
        submitted = [annotation for annotation in reversed(annotations) if not _is_cancelled(annotation)]
        results = max(submitted, key=_get_priority)["result"] if submitted else []
        return [result["value"] for result in results if "start" in result.get("value", ())]
    except AttributeError, KeyError, TypeError:
        raise InvalidRecordError(f"these are not Label Studio's annotations: {quote_value(annotations)}.") from None


def _convert_regions(regions: list[Any]) -> list[Any]:
    """Returns an entity for each label of each region. An invalid region is passed on, for validation to report."""
    entities = []
    other_regions = []
    for region in regions:
        match region:
            case {"start": start, "end": end, "labels": list(labels)}:
                # Label Studio writes a line break in an entity's text as an escape.
                text = None if "\\n" in str(region.get("text")) else region.get("text")
                entities += [{"start": start, "end": end, "label": label, "text": text} for label in labels]
            case _:
                other_regions.append(region)
    # A per-region control, such as Choices, repeats the offsets of the entity that it describes.
    labelled_ranges = set(map(_get_range_key, entities))
    return entities + [
        region
        for region in other_regions
        if not isinstance(region, dict) or "label" in region or _get_range_key(region) not in labelled_ranges
    ]


def _get_range_key(region: dict[str, Any]) -> str:
    """Returns a region's offsets as a string, as they are not validated yet and may be unhashable."""
    return f"{region.get('start')}:{region.get('end')}"
