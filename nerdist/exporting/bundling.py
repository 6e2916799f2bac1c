"""Copies the modules that an exported model needs into its package, with their imports made relative.

The set of modules follows from their module-level imports. Imports inside a function or under TYPE_CHECKING are not
followed. The copied packages have empty `__init__` modules, so a re-exported name is imported from its own module.
"""

import ast
from pathlib import Path
from typing import NamedTuple

ENTRY_MODULE = "nerdist.exporting.runtime.package"  # becomes the package's __init__.py
_ROOT_PACKAGE = "nerdist"
_BUNDLED_PACKAGE = "_nerdist"
_SOURCE_ROOT = Path(__file__).parents[2]


class Bundle(NamedTuple):
    """The Python files of an exported package."""

    sources: dict[str, str]  # by path in the package
    external_imports: set[str]  # the top-level packages that importing it imports, the standard library's included


def bundle_modules() -> Bundle:
    """Returns ENTRY_MODULE and every module of nerdist that it imports, directly or not."""
    bundle = Bundle({}, set())
    pending_modules = [ENTRY_MODULE]
    while pending_modules:
        module = pending_modules.pop()
        path = Path("__init__.py") if module == ENTRY_MODULE else _get_bundled_path(module)
        if path.as_posix() in bundle.sources:
            continue
        rewriter = _ImportRewriter(level=len(path.parts))
        bundle.sources[path.as_posix()] = ast.unparse(rewriter.visit(_parse_module(module))) + "\n"
        for package_path in path.parents[:-1]:
            bundle.sources[(package_path / "__init__.py").as_posix()] = ""
        for imported_module in rewriter.imported_modules:
            top_level_package = imported_module.partition(".")[0]
            if top_level_package == _ROOT_PACKAGE:
                pending_modules.append(imported_module)
            else:
                bundle.external_imports.add(top_level_package)
    return bundle


class _ImportRewriter(ast.NodeTransformer):
    """Rewrites the imports from nerdist in a module that is `level` directories below the package's parent."""

    def __init__(self, level: int) -> None:
        self.imported_modules: list[str] = []  # those that importing the module imports
        self._level = level

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        return _ImportRewriter(self._level).generic_visit(node)

    def visit_If(self, node: ast.If) -> ast.AST:
        is_type_checking = isinstance(node.test, ast.Name) and node.test.id == "TYPE_CHECKING"
        return (_ImportRewriter(self._level) if is_type_checking else self).generic_visit(node)

    def visit_Import(self, node: ast.Import) -> ast.AST:
        names = [alias.name for alias in node.names]
        if any(name.partition(".")[0] == _ROOT_PACKAGE for name in names):
            raise ValueError(f"A bundled module must use `from MODULE import NAME`, not `{ast.unparse(node)}`.")
        self.imported_modules += names
        return node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.ImportFrom]:
        source_module = node.module or ""
        if source_module.partition(".")[0] != _ROOT_PACKAGE:
            self.imported_modules.append(source_module)
            return [node]
        statements = []
        for alias in node.names:
            module = _resolve_reexport(source_module, alias.name)
            self.imported_modules.append(f"{module}.{alias.name}" if _is_package(module) else module)
            bundled_module = _BUNDLED_PACKAGE + module.removeprefix(_ROOT_PACKAGE)
            statements.append(ast.ImportFrom(bundled_module, [alias], self._level))
        return statements


def _resolve_reexport(module: str, name: str) -> str:
    """Returns the module that defines `name`, if `module` is a package that re-exports it, and otherwise `module`."""
    if not _is_package(module):
        return module
    for node in ast.walk(_parse_module(module)):
        is_reexport = isinstance(node, ast.ImportFrom) and any(alias.name == name for alias in node.names)
        if is_reexport and isinstance(node, ast.ImportFrom) and node.module and node.module != module:
            return _resolve_reexport(node.module, name)
    return module


def _is_package(module: str) -> bool:
    return _SOURCE_ROOT.joinpath(*module.split("."), "__init__.py").is_file()


def _parse_module(module: str) -> ast.Module:
    path = _SOURCE_ROOT.joinpath(*module.split("."))
    return ast.parse((path / "__init__.py" if _is_package(module) else path.with_suffix(".py")).read_bytes())


def _get_bundled_path(module: str) -> Path:
    return Path(_BUNDLED_PACKAGE, *module.split(".")[1:]).with_suffix(".py")
