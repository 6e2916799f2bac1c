import pytest


@pytest.fixture
def create_file(tmp_path):
    """Returns a function that writes text or bytes to a file in `tmp_path`, and returns its path."""

    def write_content(content, name="data.txt"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_content
