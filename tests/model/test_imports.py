"""The modules that prepare the network's input and decode its output must work without torch."""

import pkgutil
import subprocess
import sys

import pytest

import nerdist.model
from nerdist.model import features

TORCH_FREE_MODULES = [
    *(module.name for module in pkgutil.iter_modules(features.__path__, f"{features.__name__}.")),
    "nerdist.model.inputs",
    "nerdist.model.nested",
    "nerdist.model.tagger.label_consistency",
    "nerdist.model.tagger.layered_spans",
    "nerdist.nesting.merging",
]


def test_lookup_and_decoding_import_no_torch():
    script = f"import sys, {', '.join(TORCH_FREE_MODULES)}; print(*sys.modules)"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    imported_modules = set(result.stdout.split())
    assert {"nerdist.model.features.vocabulary", "nerdist.model.features.tag_set"} <= imported_modules
    assert not imported_modules & {"torch", "numba"}


def test_lazy_exports_resolve():
    for name in nerdist.model.__all__:
        assert getattr(nerdist.model, name).__name__ == name


def test_unknown_export():
    with pytest.raises(AttributeError, match="has no attribute 'missing'"):
        nerdist.model.missing  # noqa: B018
