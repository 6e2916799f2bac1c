"""A table in memory that has a token in each row, and a column that identifies the sentences."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from nerdist.corpus.formats import column_header, column_types, leading_columns
from nerdist.corpus.formats.records import MalformedRow, Record, Row
from nerdist.corpus.messages import quote_value


def has_token_rows(record: Record) -> bool:
    """Whether a table whose first row is `record` names a token column and a sentence column, as a CSV header does."""
    names = [key.lower() for key in record]
    token_index = column_header.find_column(names, column_header.TOKEN_NAME)
    if token_index is None or "text" in record or "entities" in record:
        return False
    has_sentence_column = column_header.find_column(names, column_header.SENTENCE_NAME) is not None
    return has_sentence_column and isinstance(list(record.values())[token_index], str | None)


def iter_sentence_rows(records: Sequence[Record], *, labelled: bool) -> Iterator[Row]:
    """Yields the index of each sentence's first row, and the sentence's record."""
    keys = list(records[0])
    names = [key.lower() for key in keys]
    columns = [[record.get(key) for record in records] for key in keys]
    cells = [["" if value is None else str(value) for value in column] for column in columns]
    token_index, sentence_index, document_index = (
        column_header.find_column(names, pattern)
        for pattern in (column_header.TOKEN_NAME, column_header.SENTENCE_NAME, column_header.DOCUMENT_NAME)
    )
    assert token_index is not None
    tag_indices = column_types.find_entity_columns(list(map(Counter, cells)), token_column=token_index)
    if labelled and len(tag_indices) != 1:
        tag_keys = [keys[index] for index in tag_indices]
        yield 0, MalformedRow(f"expected one column of tags such as B-PER, but found {quote_value(tag_keys)}.", "")
        return

    starts = {0}
    for index in (sentence_index, document_index):
        if index is not None:
            starts |= leading_columns.find_changed_rows(cells[index])
    # A missing token is left out of labelled input, as in a file. In unlabelled input, every row needs a position.
    tokens: list[Any] = cells[token_index]
    if labelled:
        tokens = [token or None for token in tokens]
    document_id = None
    for start, end in pairwise([*sorted(starts), len(records)]):
        record: Record = {"tokens": tokens[start:end]}
        if document_index is not None:
            document_id = record["doc"] = cells[document_index][start] or document_id
        if labelled:
            record["ner_tags"] = cells[tag_indices[0]][start:end]
        yield start, record
