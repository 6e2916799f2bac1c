"""Known layouts that the column reader rejects, so that its error can name them."""

import re

from nerdist.errors import NerdistError

_SIGNATURES = {
    "WebAnno TSV before version 3": r"\A#FORMAT=WebAnno TSV [12]\b|\A\s*# ?\w+(\.\w+)+ \|",
    "BioC XML": r"<!DOCTYPE collection|<infon ",
    "UIMA XMI": r"<xmi:XMI\b",
    "Python source": r"\A\s*(\w+ *= *)?\[\s*\(\s*[\"']",
    "text with inline XML markup": r"<(\w+)( [^<>\n]*)?>[^<>\n]+</\1>",
    "text with inline entity markup": r"<\w+ [^<>=\n]+>",
}
_SAMPLE_CHARACTER_COUNT = 4096


def check_known_layouts(text: str, file: str) -> None:
    """Raises an error that names the layout of `text`, if it is a known one. For files that failed to parse."""
    sample = text[:_SAMPLE_CHARACTER_COUNT]
    for name, signature in _SIGNATURES.items():
        match = re.search(signature, sample)
        if match:
            line = 1 + sample.count("\n", 0, match.start())
            raise NerdistError(
                f"{file}:{line}: this looks like {name}, which nerdist does not read as labelled data. Convert it to "
                'CoNLL columns, brat, or JSONL with "text" and "entities".'
            ) from None
