"""Splitting the records that hold a whole tokenized document into one record for each sentence."""

from typing import Any

from nerdist.corpus.formats.entities import has_offsets
from nerdist.corpus.formats.entity_shapes import convert_entity
from nerdist.corpus.messages import InvalidRecordError, quote_value


def split_record(record: dict[str, Any], line: int) -> list[dict[str, Any]]:
    """Returns the records of the sentences, or `record` alone. `line` identifies a document without an ID."""
    if "tokens" in record or "entities" in record or ("text" in record and "ner" not in record):
        return [record]
    match record:
        case {"sentences": [list(), *_]}:
            return _split_dygie_document(record, record.get("doc_key", line))
        case {"paragraphs": [{"sentences": list()}, *_]}:
            return _split_spacy_document(record["paragraphs"], record.get("id", line))
    return [record]


def _split_dygie_document(record: dict[str, Any], document_id: Any) -> list[dict[str, Any]]:
    """Converts DyGIE's document, whose offsets count from its start, to GLiNER's records."""
    sentences = record["sentences"]
    if not all(isinstance(tokens, list) for tokens in sentences):
        raise InvalidRecordError(f'"sentences" must hold lists of tokens, not {quote_value(sentences)}.')
    records = [{"doc": document_id, "tokenized_text": tokens} for tokens in sentences]
    entity_lists = record.get("ner")
    if entity_lists is None:
        return records
    has_only_lists = isinstance(entity_lists, list) and all(isinstance(entities, list) for entities in entity_lists)
    if not has_only_lists or len(entity_lists) != len(sentences):
        raise InvalidRecordError(
            f'"ner" needs a list for each of the {len(sentences)} "sentences", but is {quote_value(entity_lists)}.'
        )
    sentence_start = 0
    for sentence_record, tokens, entities in zip(records, sentences, entity_lists):
        sentence_record["ner"] = [_shift_entity(convert_entity(entity), -sentence_start) for entity in entities]
        sentence_start += len(tokens)
    return records


def _shift_entity(entity: Any, shift: int) -> Any:
    return entity | {"start": entity["start"] + shift, "end": entity["end"] + shift} if has_offsets(entity) else entity


def _split_spacy_document(paragraphs: list[Any], document_id: Any) -> list[dict[str, Any]]:
    """Converts a document in the JSON training format of spaCy 2, whose tokens have `orth` and `ner`."""
    records = []
    try:
        for paragraph in paragraphs:
            for sentence in paragraph["sentences"]:
                record = {"doc": document_id, "tokens": [token["orth"] for token in sentence["tokens"]]}
                if any("ner" in token for token in sentence["tokens"]):
                    record["ner_tags"] = [token.get("ner", "-") for token in sentence["tokens"]]
                records.append(record)
    except KeyError, TypeError:
        raise InvalidRecordError(
            f'expected spaCy\'s "paragraphs", whose "sentences" have "tokens" with "orth": {quote_value(paragraphs)}.'
        ) from None
    return records
