"""Keeps the bytecode and the compiled kernels of a registered version's code out of its artifact."""

import atexit
import os
import shutil
import tempfile
from functools import cache
from importlib import import_module
from pathlib import Path

import numba
from numba.core.caching import InTreeCacheLocator

from nerdist.hashing import compute_digest

_KERNEL_DIRECTORY = Path(__file__).parents[1] / "kernels" / "cpu"
_BYTECODE_DIRECTORY = "__pycache__"
_PLACEHOLDER_TEXT = "This file prevents Python from creating a bytecode directory in a registered model.\n"


def block_bytecode_caches(directory: Path) -> None:
    """Creates a regular file named __pycache__ beside each module below `directory`, so that Python caches nothing.

    Python writes a module's bytecode before it runs the module, so the stored code cannot turn that off itself.
    """
    for module_directory in {path.parent for path in directory.rglob("*.py")}:
        (module_directory / _BYTECODE_DIRECTORY).write_text(_PLACEHOLDER_TEXT)


def redirect_kernel_cache() -> None:
    """Imports the CPU kernels with `KernelCacheLocator`, if they are a registered version's copy."""
    if not (_KERNEL_DIRECTORY / _BYTECODE_DIRECTORY).is_file():
        return
    previous_locators = numba.config.CACHE_LOCATOR_CLASSES
    numba.config.CACHE_LOCATOR_CLASSES = f"{__name__}.{KernelCacheLocator.__name__}"
    try:
        import_module("nerdist.kernels.cpu")  # Numba selects a kernel's locator when the kernel is defined
    finally:
        numba.config.CACHE_LOCATOR_CLASSES = previous_locators


class KernelCacheLocator(InTreeCacheLocator):
    """Locates Numba's cache by the content of the kernels' source files.

    Numba's own locators use their path, so each version, and each download of one, would compile them again.
    """

    def get_cache_path(self) -> str:
        return str(_create_cache_directory())


def get_kernel_cache_directory() -> Path:
    """Returns a subdirectory of NUMBA_CACHE_DIR, or else of the user's cache directory."""
    root = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    digest = compute_digest(path.read_bytes() for path in sorted(_KERNEL_DIRECTORY.glob("*.py")))
    return Path(root, "nerdist", f"kernels-{digest}")


@cache
def _create_cache_directory() -> Path:
    """Creates the kernel cache directory. If that is not writable, creates a temporary one for this process."""
    directory = get_kernel_cache_directory()
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError:
        directory = Path(tempfile.mkdtemp(prefix="nerdist-kernels-"))
        atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return directory
