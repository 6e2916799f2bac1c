"""Finding HTML, Markdown, wiki markup and citation marks in raw text, and decoding HTML character references.

Each repetition in the patterns stops at the next opening delimiter, so a scan takes linear time.
"""

import re
from collections.abc import Container, Iterator
from html import unescape

CharacterRange = tuple[int, int]

# A letter or digit of a script that separates words with spaces.
SPACED_WORD_CHARACTER = r"[^\W_\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u2e80-\U0010ffff]"

_BLOCK_ELEMENTS = (
    "article|aside|blockquote|body|br|button|caption|dd|div|dl|dt|figcaption|footer|h[1-6]|head|header|hr|html|li|nav|"
    "ol|option|p|pre|section|table|tbody|td|th|thead|title|tr|ul"
)
_INLINE_ELEMENTS = "a|b|center|cite|code|em|font|i|img|mark|small|span|strong|sub|sup|u|wbr"
BLOCK_TAG_PATTERN = re.compile(rf"</?(?:{_BLOCK_ELEMENTS})[\s/>]", re.IGNORECASE)
_HTML_ELEMENT_PATTERN = re.compile(f"{_BLOCK_ELEMENTS}|{_INLINE_ELEMENTS}", re.IGNORECASE)

_NAME = r"[A-Za-z][\w:-]*+"
_END_TAG_PATTERN = re.compile(rf"</({_NAME})\s*+>")
_REFERENCE = r"&(?:[A-Za-z][A-Za-z0-9]{1,31}|\#[0-9]{1,7}|\#[xX][0-9A-Fa-f]{1,6});"
_REFERENCE_PATTERN = re.compile(_REFERENCE)
_ZERO_WIDTH_SPACES = "\u200b\u200e\u200f\ufeff"
_START_PATTERN = re.compile(r"[<\[\]&*_`~]|'''|!\[")
# Unlike the (i) of [Ca2+](i), a link's target starts as a URL or a path does.
_LINK_TARGET = r"""\((?=[A-Za-z]++:|[./\#]|[\w-]++[./][A-Za-z])(?:[^\s()]|\([^\s()]*+\))*+(?:\ "[^"\n]*+")?\)"""
_CITATION_MARK = r"\[(?:\^[\w-]++|(?:note\ )?\d{1,3}(?:[,\u2013-]\ ?\d{1,3})*+|[a-z]|edit|citation\ needed)\]"
# Unlike the words in "T<Tc B=0 holds, and T>Tc", attributes start or end with a quoted value, or all have a value.
_ATTRIBUTES_PATTERN = re.compile(
    rf"""\s++{_NAME}\s*+=\s*+["'].*|(?:\s++{_NAME}=\S++)++\s*+/?|.*["']\s*+/?""", re.DOTALL
)

# Markup that is omitted whole. `start_tag` and `reference` need a further check.
_STANDALONE_PATTERN = re.compile(
    rf"""
    <!--(?:(?!<!--|-->).)*+-->
    | <(?P<code_element>(?i:script|style))\b(?:(?!</?(?P=code_element)).)*+</(?P=code_element)\s*+>
    | <(?:!(?i:doctype)|\?xml)[^<>]*+>
    | </{_NAME}\s*+>
    | <{_NAME}\s*+/>
    | <(?P<start_tag>{_NAME})(?P<attributes>\s(?:=\s*+"[^"<]*+"|=\s*+'[^'<]*+'|[^<>])*+)?>
    | \]{_LINK_TARGET}  # of a link whose start is not in the text
    | (?P<reference>{_REFERENCE})
    # A citation mark directly after a word. In calix[4]arene, the word continues.
    | (?<=\S){_CITATION_MARK}(?!-?[A-Za-z0-9])
    | (?<=[.!?]){_CITATION_MARK}(?=[A-Z])
    """,
    re.VERBOSE | re.DOTALL,
)
# Delimiters around `content`, which is text.
_LINK_PATTERN = re.compile(rf"!?\[(?P<content>(?:[^\[\]]|\[[^\[\]]*+\])*+)\]{_LINK_TARGET}")
_WIKI_LINK_PATTERN = re.compile(r"\[\[(?:[^\[\]|\n]*+\|)?(?P<content>[^\[\]\n]++)\]\]")
_BBCODE_PATTERN = re.compile(r"\[(b|i|u|url)(?:=[^\[\]\s]*+)?\](?P<content>[^\[\]]*+)\[/\1\]")
_EMPHASIS_PATTERNS = {
    delimiter[0]: re.compile(
        rf"(?<!{SPACED_WORD_CHARACTER}|[{delimiter[0]}{name_prefixes}])([{delimiter[0]}]{{{len(delimiter)},3}}+)(?!\s)"
        rf"(?P<content>[^{delimiter[0]}\n]++)(?<!\s)\1(?!{SPACED_WORD_CHARACTER}|{re.escape(delimiter[0])}|\.[a-z])"
    )
    # After a name prefix, an underscore is part of a handle, a path or an emoticon, as in @_name_ or ^_^.
    for delimiter, name_prefixes in {"*": "", "_": "@#/.=^-", "`": "", "~~": "", "'''": ""}.items()
}
_ENCLOSING_PATTERNS = {  # by their first character
    "[": (_LINK_PATTERN, _WIKI_LINK_PATTERN, _BBCODE_PATTERN),
    "!": (_LINK_PATTERN,),
    **{character: (pattern,) for character, pattern in _EMPHASIS_PATTERNS.items()},
}


def _may_have_markup(text: str) -> bool:
    """Whether `text` has a character that occurs in markup or in a character reference."""
    # Several times faster than a search with _START_PATTERN.
    return (
        "<" in text
        or "]" in text
        or "&" in text
        or "*" in text
        or "_" in text
        or "`" in text
        or "~~" in text
        or "'''" in text
    )


def find_markup(text: str) -> list[CharacterRange]:
    """Returns the sorted, disjoint ranges of markup in `text`. The text of a link or an element is not markup."""
    closed_elements = set(_END_TAG_PATTERN.findall(text))
    return list(_iter_markup(text, 0, len(text), closed_elements))


def _iter_markup(text: str, start: int, end: int, closed_elements: Container[str]) -> Iterator[CharacterRange]:
    while candidate := _START_PATTERN.search(text, start, end):
        start = candidate.start()
        if match := _match_enclosing(text, start, end):
            content_start, content_end = match.span("content")
            yield start, content_start
            yield from _iter_markup(text, content_start, content_end, closed_elements)
            yield content_end, match.end()
            start = match.end()
        elif (match := _STANDALONE_PATTERN.match(text, start, end)) and _is_markup(match, closed_elements):
            yield match.span()
            start = match.end()
        else:
            start += 1


def _match_enclosing(text: str, start: int, end: int) -> re.Match[str] | None:
    for pattern in _ENCLOSING_PATTERNS.get(text[start], ()):
        if match := pattern.match(text, start, end):
            return match
    return None


def _is_markup(match: re.Match[str], closed_elements: Container[str]) -> bool:
    """Excludes words in angle brackets, such as <Berlin>, and a reference to a visible character."""
    if name := match["start_tag"]:
        attributes = match["attributes"] or ""
        if attributes.strip():
            return "=" in attributes and (name in closed_elements or bool(_ATTRIBUTES_PATTERN.fullmatch(attributes)))
        return name in closed_elements or _HTML_ELEMENT_PATTERN.fullmatch(name) is not None
    return not match["reference"] or _is_blank(unescape(match[0]))


def _is_blank(text: str) -> bool:
    return not text.strip(_ZERO_WIDTH_SPACES).strip()


def decode_references(text: str) -> tuple[str, list[int]]:
    """Replaces each reference to one visible character, such as &amp;, by that character.

    Returns the decoded text, and the offset in `text` of each of its characters and of its end.
    """
    parts = []
    source_offsets: list[int] = []
    start = 0
    for match in _REFERENCE_PATTERN.finditer(text):
        character = unescape(match[0])
        if len(character) == 1 and not _is_blank(character):
            parts += [text[start : match.start()], character]
            source_offsets += range(start, match.start() + 1)
            start = match.end()
    parts.append(text[start:])
    source_offsets += range(start, len(text) + 1)
    return "".join(parts), source_offsets


def has_markup(text: str) -> bool:
    """Whether `text` has markup or a character reference."""
    if not _may_have_markup(text):
        return False
    return _REFERENCE_PATTERN.search(text) is not None or bool(find_markup(text))
