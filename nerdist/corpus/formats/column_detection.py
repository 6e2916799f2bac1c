"""Detecting whether unlabelled input is a column file.

The column reader keeps only one column, so prose must never be detected as a column file.
"""

import re
from collections.abc import Sequence
from itertools import zip_longest

from nerdist.corpus.formats import column_header, webanno
from nerdist.corpus.formats.column_types import is_tag_like
from nerdist.corpus.formats.input_file import HEAD_LENGTH, InputFile
from nerdist.corpus.formats.row_parsing import DOCSTART
from nerdist.corpus.schemes import OUTSIDE_TAG
from nerdist.files import get_suffix

_COLUMN_SUFFIX = re.compile(r"\.(conll\w*|iob[12]?|iobes|bio|bioes|bmes|bilou|biluo)")
_METADATA_COMMENT = re.compile(r"#\s*[\w.:-]+\s*=|# new(doc|par)\b")
_SENTENCE_BREAK = re.compile(r"\S[ \t]*\n[ \t]*\n\s*\S")
# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese, where a line without spaces may be a whole sentence.
_UNSPACED_SCRIPT = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3001-\u30ff\u3400-\u9fff]")
_MAX_MEAN_UNSPACED_WORD_LENGTH = 4
_MIN_TAG_FRACTION = 0.7  # below 1, so that a file with malformed rows gets the column reader's error
_MIN_OUTSIDE_FRACTION = 0.25
_MIN_UNPREFIXED_ROW_COUNT = 3
_CONLLU_COLUMN_COUNT = 10
_SAMPLE_ROW_COUNT = 200
_PASSAGE = re.compile(r"\S\s+\S|^\[.")  # several words, or a list

Rows = Sequence[Sequence[str]]  # the cells of each line; none for a blank line


def has_column_evidence(source: InputFile) -> bool:
    """Whether the file has a column extension, a tag column, CoNLL-U's layout, or one word on each line."""
    suffix = get_suffix(source.path)
    if _COLUMN_SUFFIX.fullmatch(suffix) or source.head.startswith(DOCSTART):
        return True
    if source.token_column is not None or webanno.FILE_PATTERN.match(source.head):
        return True
    if suffix == ".tsv" and _SENTENCE_BREAK.search(source.head):
        return True
    if is_token_table(source):
        return True
    rows = split_rows(source.head)
    return _has_one_word_per_line(rows) or has_tag_column(rows) or _is_conllu(rows)


def is_token_table(source: InputFile) -> bool:
    """Whether a CSV or TSV file has a token in each row, as opposed to a text or a list of tokens."""
    if source.text_column is not None:
        return False
    delimiter = column_header.detect_delimiter(source)
    if delimiter == " ":
        return False
    header = column_header.find_header(source)
    lines = source.head.split("\n")[header.line_index if header else 0 : _SAMPLE_ROW_COUNT]
    rows = [cells for line in lines if any(cells := column_header.split_line(line, delimiter))]
    names = [cell.lower() for cell in rows[0]] if rows else []
    if "entities" in names:
        return False
    if source.token_column is not None:
        return True
    token_column = column_header.find_token_column(names)
    if token_column is None:
        return delimiter != "\t" and has_tag_column(rows)
    tokens = [row[token_column] for row in rows[1:] if len(row) == len(names)]
    if 2 * sum(_PASSAGE.search(token) is not None for token in tokens) >= len(tokens):
        return False
    return (header is not None and "text" not in names) or has_tag_column(rows[1:])


def split_rows(head: str) -> Rows:
    """Returns the cells of each complete line, without metadata comments such as "# id = 1"."""
    complete_text = head.rpartition("\n")[0] if len(head) == HEAD_LENGTH else head
    lines = [line.strip() for line in complete_text.strip().split("\n") if not _METADATA_COMMENT.match(line)]
    return [_split_cells(line) for line in lines]


def _split_cells(line: str) -> list[str]:
    return [cell.strip() for cell in column_header.split_line(line, "\t" if "\t" in line else " ")]


def _has_one_word_per_line(rows: Rows) -> bool:
    words = [row[0] for row in rows if row]
    if len(words) < 2 or any(len(row) > 1 for row in rows):
        return False
    unspaced_words = list(filter(_UNSPACED_SCRIPT.search, words))
    return sum(map(len, unspaced_words)) <= _MAX_MEAN_UNSPACED_WORD_LENGTH * len(unspaced_words)


def _is_conllu(rows: Rows) -> bool:
    token_rows = _drop_comments(rows)
    has_layout = all(len(row) == _CONLLU_COLUMN_COUNT and row[0][:1].isdigit() for row in token_rows)
    return has_layout and any("_" in row for row in token_rows)


def _drop_comments(rows: Rows) -> Rows:
    return [row for row in rows if row and not row[0].startswith("#")]


def has_tag_column(rows: Rows) -> bool:
    token_rows = _drop_comments(rows)
    if not token_rows:
        return False
    widths = sorted(map(len, token_rows))
    median_width = widths[len(widths) // 2]
    if median_width < 2:
        return False
    has_column_layout = median_width == 2 or not all(rows)
    columns = zip_longest(*(row[:median_width] for row in token_rows), fillvalue="")
    return any(_is_tag_column(column, has_column_layout=has_column_layout) for column in columns)


def _is_tag_column(values: Sequence[str], *, has_column_layout: bool) -> bool:
    """Whether most values are tags.

    Tags without a prefix, such as O, B or PER, also occur in other tables, so they need `has_column_layout`.
    """
    outside_count = values.count(OUTSIDE_TAG)
    prefixed_tags = [value for value in values if len(value) > 2 and is_tag_like(value) and not value[2:].isdigit()]
    if prefixed_tags:
        is_unambiguous = outside_count > 0 or any(value.isupper() or value.startswith("I-") for value in prefixed_tags)
        return is_unambiguous and outside_count + len(prefixed_tags) >= _MIN_TAG_FRACTION * len(values)
    if not has_column_layout or len(values) < _MIN_UNPREFIXED_ROW_COUNT:
        return False
    min_outside_fraction = _MIN_OUTSIDE_FRACTION if all(map(str.isupper, values)) else _MIN_TAG_FRACTION
    return outside_count >= min_outside_fraction * len(values)
