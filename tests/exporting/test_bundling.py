"""The modules that an exported wheel carries."""

import ast
import sys

import pytest

from nerdist.exporting import bundling
from nerdist.exporting.bundling import bundle_modules


@pytest.fixture(scope="module")
def bundle():
    return bundle_modules()


def test_only_numpy_is_imported(bundle):
    assert bundle.external_imports - sys.stdlib_module_names == {"numpy"}


def test_prediction_modules_are_carried(bundle):
    names = ["model/nested", "model/tagger/decoder", "model/features/vocabulary", "nesting/merging"]
    assert {f"_nerdist/{name}.py" for name in names} <= set(bundle.sources)


def test_nothing_imports_nerdist(bundle):
    for source in bundle.sources.values():
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.ImportFrom) and not node.level:
                assert not node.module.startswith("nerdist")


def bundle_sources(sources, directory, monkeypatch):
    for name, source in sources.items():
        path = directory / "nerdist" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
    monkeypatch.setattr(bundling, "_SOURCE_ROOT", directory)
    monkeypatch.setattr(bundling, "ENTRY_MODULE", "nerdist.entry")
    return bundle_modules()


def test_reexports_and_submodules(tmp_path, monkeypatch):
    sources = {
        "entry.py": "from nerdist.package import name as alias, submodule",
        "package/__init__.py": "import torch\nfrom nerdist.package.definition import name",
        "package/definition.py": "import numpy\nname = 1",
        "package/submodule.py": "from nerdist.package.definition import name",
    }
    bundle = bundle_sources(sources, tmp_path, monkeypatch)
    assert bundle.external_imports == {"numpy"}
    assert bundle.sources["__init__.py"].splitlines() == [
        "from ._nerdist.package.definition import name as alias",
        "from ._nerdist.package import submodule",
    ]
    assert bundle.sources["_nerdist/package/submodule.py"] == "from ..._nerdist.package.definition import name\n"


def test_deferred_imports_are_not_followed(tmp_path, monkeypatch):
    source = "if TYPE_CHECKING:\n    import torch\ndef run():\n    from nerdist.other import name"
    assert list(bundle_sources({"entry.py": source}, tmp_path, monkeypatch).sources) == ["__init__.py"]


def test_plain_import_is_rejected(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match=r"not `import nerdist\.errors`"):
        bundle_sources({"entry.py": "import nerdist.errors"}, tmp_path, monkeypatch)
