"""The default tag columns of HIPE TSV, whose other tag columns annotate the same entities in other ways."""

from nerdist.corpus.formats.table import Table
from nerdist.corpus.schemes import OUTSIDE_TAG

_COARSE_COLUMN = "ne-coarse-lit"
_NESTED_COLUMN = "ne-nested"


def is_hipe(table: Table) -> bool:
    return _COARSE_COLUMN in table.column_names


def select_entity_columns(table: Table) -> tuple[Table, list[int]]:
    """Returns the table with coarse nested labels, such as loc for loc.adm.town, and the columns to read."""
    coarse_index = table.column_names.index(_COARSE_COLUMN)
    if table.column_counts[coarse_index].keys() == {"_"}:
        raise table.create_error(f"column {coarse_index + 1}, NE-COARSE-LIT, is masked with _, so it has no entities.")
    if _NESTED_COLUMN not in table.column_names:
        return table, [coarse_index]
    nested_index = table.column_names.index(_NESTED_COLUMN)
    coarse_tags = {value: value.partition(".")[0] for value in table.column_counts[nested_index]}
    return table.with_replacements(nested_index, coarse_tags | {"_": OUTSIDE_TAG}), [coarse_index, nested_index]
