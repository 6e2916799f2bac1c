import pytest

from nerdist.config import load_settings
from nerdist.errors import redact_credentials

URL = "https://me:secret@host/names.txt?token=secret/secret"


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:p@ss/word@host/db",
        "postgresql://me:p?ss@host/db",
        "https://host/db?token=secret",
        "https://host/db?user=me@example&token=secret",
        "http://me:secret@host/db?a=secret",
    ],
)
def test_url_in_text(url):
    assert redact_credentials(f"at {url} now") == f"at {url.partition(':')[0]}://host/db now"


@pytest.mark.parametrize(
    ("recipe", "overrides"),
    [
        ("search", {"word_lists": URL}),
        ("search", {"per_group": {"PER": {"word_lists": [URL]}}}),
        ("search", {"search": {"word_lists": [[URL], []]}}),
        (None, {"vectors": URL, "language_model": "sftp://me:secret@host", "transformer": URL}),
    ],
)
def test_serialized_settings(recipe, overrides):
    settings = load_settings(recipe, overrides)
    assert "secret" not in str([settings.model_dump(), settings.to_stored_dict()])


def test_group_settings_keep_credentials_for_reading():
    settings = load_settings("search", {"word_lists": URL}).with_overrides({"history": 1}, "per_group")
    assert settings.word_lists == [URL]
    assert settings.to_stored_dict()["word_lists"] == ["names.txt"]
