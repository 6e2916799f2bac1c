"""The error type that users see, and helpers for writing its messages."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from typing import Any


class NerdistError(Exception):
    """A problem that the user can fix. The command line prints the message without a traceback."""

    def __init__(self, message: str) -> None:
        super().__init__(redact_credentials(message))


class EncodingError(NerdistError):
    """A file is not text in the given encoding."""


def redact_credentials(text: str) -> str:
    """Returns `text` without the credentials and query strings of any URL in it."""
    return re.sub(r"(?<=://)\S+", lambda match: _redact_address(match[0]), text)


def _redact_address(address: str) -> str:
    """Redacts the part of a URL after its scheme. A password may contain "?", and a query string may contain "@"."""
    host_and_path = address.partition("?")[0].rpartition("@")[2]
    if re.fullmatch(r"(\[[^]]*\]|[^:/]*)(:\d+)?(/.*)?", host_and_path):
        return host_and_path
    return address.rpartition("@")[2].partition("?")[0]


def redact_strings(value: Any) -> Any:
    """Returns `value` with `redact_credentials` applied to every string in it, at any depth of lists and dicts."""
    if isinstance(value, dict):
        return {key: redact_strings(item) for key, item in value.items()}
    if isinstance(value, list):
        return [redact_strings(item) for item in value]
    return redact_credentials(value) if isinstance(value, str) else value


def suggest_name(name: str, candidates: Iterable[str]) -> str:
    """Returns a sentence that suggests the candidate closest to a mistyped `name`, or "" if there are none."""
    closest_matches = get_close_matches(name, list(candidates), n=1, cutoff=0)
    return f"Did you mean '{closest_matches[0]}'?" if closest_matches else ""


def import_optional(module: str, extra: str) -> Any:
    """Imports a module that only one of nerdist's extras installs."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise NerdistError(
            f"This needs {error.name or module}, which is not installed. Run: pip install 'nerdist[{extra}]'"
        ) from None


def validate_choice(choices: Iterable[str], name: str, description: str) -> str:
    """Returns `name` in lower case if it is one of `choices`. The error calls it a `description`."""
    if name.lower() not in choices:
        raise NerdistError(f"Unknown {description} '{name}'. Choose from: {', '.join(choices)}.")
    return name.lower()
