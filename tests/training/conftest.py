import pytest


@pytest.fixture(scope="module", autouse=True)
def _use_single_thread(single_thread):
    pass
