"""Other notations for tags, and their standard form: B_PER and PER-B for B-PER, and 0 or OUT for O."""

import re
from collections.abc import Collection

from nerdist.corpus.schemes import OUTSIDE_TAG, is_prefixed_tag

# Beside O, only these are also outside tags. The others may then be labels, or mark missing annotation.
_OUTSIDE_TYPOS = frozenset({"0", "o", ""})
OUTSIDE_ALIASES = _OUTSIDE_TYPOS | {"_", "-", "OUT", "Out", "out", "OTHER", "Other", "other", "NONE", "None"}

_PREFIX_NOTATION = re.compile(r"(?P<prefix>[BIMESLUbi])[-_\u2010-\u2015](?P<label>.+)")
_SUFFIX_NOTATION = re.compile(r"(?P<label>.+)[-_](?P<prefix>[BIMESLU])")


def normalize_tags(values: Collection[str]) -> dict[str, str]:
    """Maps those of a column's distinct `values` that have another notation to their standard form.

    A column of bare labels is unchanged, as nothing distinguishes a label from an outside tag there.
    """
    has_standard_tags = any(map(is_prefixed_tag, values))
    replacements = _convert_notation(values, _PREFIX_NOTATION, is_confirmed=has_standard_tags)
    if not has_standard_tags and not replacements:
        replacements = _convert_notation(values, _SUFFIX_NOTATION, is_confirmed=False)
    if has_standard_tags or replacements or "B" in values or set(values) == {""}:
        aliases = _OUTSIDE_TYPOS if OUTSIDE_TAG in values else OUTSIDE_ALIASES
        replacements |= dict.fromkeys(sorted(aliases.intersection(values)), OUTSIDE_TAG)
    return replacements


def _convert_notation(values: Collection[str], notation: re.Pattern[str], *, is_confirmed: bool) -> dict[str, str]:
    """Converts the values in `notation`. Unless `is_confirmed`, one must have B or I, as E_MAIL may be a bare label."""
    matches = [match for value in values if (match := notation.fullmatch(value))]
    tags = {match[0]: f"{match['prefix'].upper()}-{match['label']}" for match in matches}
    if not is_confirmed and not any(tag[0] in "BI" for tag in tags.values()):
        return {}
    return {value: tag for value, tag in tags.items() if value != tag and is_prefixed_tag(tag)}
