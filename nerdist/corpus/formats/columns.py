"""The reader of the column format: one token per line, with one tag column per nesting level."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress, groupby
from pathlib import Path

from nerdist.corpus.documents import Document, Sentence, reindex_spans, sort_unique_spans
from nerdist.corpus.formats import column_selection, conllu, hipe, unsupported, webanno
from nerdist.corpus.formats.input_file import InputFile
from nerdist.corpus.formats.row_parsing import Block
from nerdist.corpus.formats.table import Table, parse_table
from nerdist.corpus.formats.tag_columns import TagLayer, parse_layers
from nerdist.corpus.messages import LineWarning, ReadWarning, attach_warnings, quote_value
from nerdist.corpus.schemes import decode_tags
from nerdist.errors import NerdistError

# The first line of a written file whose entities would be detected as chunks, or whose tokens as tags.
ALL_ENTITIES_HEADER = "# Every column after the token holds entities.\n"


def parse_tag_columns(text: str) -> list[int]:
    """Parses the value of --tag-columns, such as "2,3"."""
    try:
        return [int(number) for number in text.split(",")]
    except ValueError:
        raise NerdistError(f"Tag columns are numbers counted from 1, such as 2 or 2,3, and not '{text}'.") from None


def read_documents(source: InputFile) -> list[Document]:
    text = source.text
    if webanno.FILE_PATTERN.match(source.head):
        return webanno.read_documents(source)
    if not source.labelled:
        return _build_documents(parse_table(text, source), [])
    try:
        return _read_labelled_documents(source)
    except NerdistError:
        unsupported.check_known_layouts(text, source.name)
        raise


def read_conlleval(source: InputFile) -> tuple[list[Document], list[Document]]:
    """Returns the gold and the predicted documents of a file that has a tag column for each."""
    table = parse_table(source.text, source)
    if source.tag_columns:
        column_indices = column_selection.resolve_column_numbers(table, source.tag_columns)
    else:
        column_indices = column_selection.detect_conlleval_columns(table)
    if len(column_indices) != 2:
        raise table.create_error(
            "expected a gold and a predicted tag, in the last two columns or in the two given with --tag-columns: "
            f"{table.quote_first_row()}. Or give the predictions as a second file."
        )
    layers, warnings = parse_layers(table, column_indices)
    for warning in warnings:
        if warning.error:  # an omitted tag would change the score
            raise NerdistError(f"{table.file}:{warning.line}: {warning.error}")
    gold_layers = [layer for layer in layers if layer.column_index == column_indices[0]]
    predicted_layers = layers[len(gold_layers) :]
    return _build_documents(table, gold_layers, warnings), _build_documents(table, predicted_layers)


def _read_labelled_documents(source: InputFile) -> list[Document]:
    table = _extract_attribute_tags(parse_table(source.text, source))
    if source.tag_columns:
        column_indices = column_selection.resolve_column_numbers(table, source.tag_columns)
    elif hipe.is_hipe(table):
        table, column_indices = hipe.select_entity_columns(table)
    else:
        has_header = source.text.startswith(ALL_ENTITIES_HEADER)
        column_indices = column_selection.detect_entity_columns(
            table, has_only_entity_columns=has_header, has_token_option=source.token_column is not None
        )
    layers, warnings = parse_layers(table, column_indices)
    if not source.tag_columns and not hipe.is_hipe(table):
        column_selection.check_duplicate_tag_columns(table, layers)
    if not (source.tag_columns and (source.token_column or table.token_column == 0)):
        warnings += column_selection.describe_selection(table, column_indices)
    return _build_documents(table, layers, warnings)


def _extract_attribute_tags(table: Table) -> Table:
    """Replaces each column of attributes, such as `SpaceAfter=No|name=B-PER`, by the tags in it."""
    for index in range(table.token_column + 1, table.width):
        keys = conllu.find_tag_keys(table.column_counts[index])
        if len(keys) > 1:
            raise table.create_error(
                f"several attributes in column {index + 1} hold tags: {quote_value(keys)[1:-1]}. Keep one, or give "
                "each its own column."
            )
        if keys:
            table = table.with_replacements(index, conllu.extract_tags(table.column_counts[index], keys[0]))
    return table


def _build_documents(table: Table, layers: Sequence[TagLayer], warnings: Sequence[LineWarning] = ()) -> list[Document]:
    """Decodes the entities of `layers`. Without document boundaries, each sentence is a document."""
    sentences = [_build_sentence(table, block, layers) for block in table.blocks]
    attach_warnings(sentences, warnings)
    if not table.has_documents:
        return [Document([sentence]) for sentence in sentences]

    file_name = Path(table.file).name
    documents: list[Document] = []
    for _, pairs in groupby(zip(table.blocks, sentences), lambda pair: pair[0].document_number):
        documents.append(Document([sentence for _, sentence in pairs], f"{file_name}#{len(documents) + 1}"))
    return documents


def _build_sentence(table: Table, block: Block, layers: Sequence[TagLayer]) -> Sentence:
    start, end, _ = block
    entities = []
    invalid_start_count = 0
    for _, row_tags, requires_start_tag in layers:
        for span in decode_tags(row_tags[start:end]):
            entities.append(span)
            first_tag = row_tags[start + span.start]
            if requires_start_tag and first_tag is not None and not first_tag.is_start:
                invalid_start_count += 1
    tokens = list(table.cells[table.token_column][start:end])
    warnings = (ReadWarning.INVALID_START_TAG,) * invalid_start_count
    lines: Sequence[int] = range(table.line_numbers[start], table.line_numbers[end - 1] + 1)  # smaller than a list
    if len(lines) != len(tokens):  # comments or multiword ranges lie between the tokens
        lines = table.line_numbers[start:end]
    sentence = Sentence(tokens, sort_unique_spans(entities), table.file, lines[0], warnings=warnings, token_lines=lines)
    return _remove_blank_tokens(sentence) if "" in table.column_counts[table.token_column] else sentence


def _remove_blank_tokens(sentence: Sentence) -> Sentence:
    """Removes the empty tokens, whose tags have been decoded, and the entities that cover nothing else."""
    warnings = [
        LineWarning(ReadWarning.BLANK_TOKEN, line_number)
        for line_number, token in zip(sentence.token_lines, sentence.tokens)
        if not token
    ]
    spans = reindex_spans(sentence.entities, map(bool, sentence.tokens))
    return replace(
        sentence,
        tokens=list(filter(None, sentence.tokens)),
        entities=[span for span in spans if span.start < span.end],
        warnings=(*sentence.warnings, *warnings),
        token_lines=list(compress(sentence.token_lines, sentence.tokens)),
    )
