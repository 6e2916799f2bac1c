"""Checks and times the GPU path, and prints one table. A check that fails does not stop the others."""

import json
import subprocess
import sys
import time
import traceback
from argparse import SUPPRESS, ArgumentParser
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.harness import ROOT, describe_hardware
from benchmarks.report import format_markdown_table
from nerdist.runtime import configure_openmp

# Each check's module. The untimed checks run concurrently, and then the timed ones in turn.
_UNTIMED_CHECKS = dict.fromkeys(["kernels", "graphs", "accuracy", "resuming"], "correctness")
_TIMED_CHECKS = (
    {"recurrence": "recurrence"}
    | dict.fromkeys(["profile", "peers", "streams", "groups", "processes"], "throughput")
    | {"fine_tuning": "fine_tuning"}
)
_CHECKS = _UNTIMED_CHECKS | _TIMED_CHECKS
_TIMEOUT_SECONDS = 180
_STATUS_TEXT = {None: "", True: "yes", False: "**no**"}

type _Rows = list[Any]  # each has the fields of a `Row`


def _run_check(name: str, corpora_directory: Path, *, is_reduced: bool) -> _Rows:
    from benchmarks.gpu_check.common import CheckConfig

    check = getattr(import_module(f"benchmarks.gpu_check.{_CHECKS[name]}"), f"check_{name}")
    return check(CheckConfig(corpora_directory, is_reduced))


def _run_reduced(name: str, corpora_directory: Path) -> _Rows:
    """Runs a reduced check in this process, which saves its imports. An exception gives one row that reports it."""
    try:
        return _run_check(name, corpora_directory, is_reduced=True)
    except Exception as error:
        traceback.print_exc()
        return [[name, f"failed with {type(error).__name__}", "", False]]


def _run_in_subprocess(name: str, corpora_directory: Path) -> _Rows:
    """Runs a check in its own process, as a CUDA error is fatal. A failure or timeout gives one row that reports it."""
    start_time = time.monotonic()
    command = [sys.executable, "-m", "benchmarks.gpu_check", str(corpora_directory), "--child", name]
    try:
        output = subprocess.check_output(command, cwd=ROOT, text=True, timeout=_TIMEOUT_SECONDS)
        rows = json.loads(output.splitlines()[-1])
    except subprocess.CalledProcessError as error:
        rows = [[name, f"failed with exit status {error.returncode}", "", False]]
    except subprocess.TimeoutExpired:
        rows = [[name, f"timed out after {_TIMEOUT_SECONDS} s", "", False]]
    print(f"{name}: {time.monotonic() - start_time:.0f} s", file=sys.stderr, flush=True)
    return rows


def _run_checks(names: list[str], corpora_directory: Path, *, is_reduced: bool) -> list[_Rows]:
    if is_reduced:
        return [_run_reduced(name, corpora_directory) for name in _CHECKS if name in names]
    run_check = partial(_run_in_subprocess, corpora_directory=corpora_directory)
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(run_check, [name for name in _UNTIMED_CHECKS if name in names]))
    return results + [run_check(name) for name in _TIMED_CHECKS if name in names]


def main(arguments: list[str] | None = None) -> None:
    parser = ArgumentParser(prog="python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument("corpora", type=Path, help="the directory that holds conll2003 and nkjp")
    parser.add_argument("--only", nargs="+", choices=list(_CHECKS), default=list(_CHECKS))
    parser.add_argument("--reduced", action="store_true", help="use tiny inputs, to test this command on a CPU")
    parser.add_argument("--child", help=SUPPRESS)
    options = parser.parse_args(arguments)
    configure_openmp()
    corpora_directory = options.corpora.resolve()
    if options.child:
        print(json.dumps(_run_check(options.child, corpora_directory, is_reduced=False)))
        return

    table = [["Check", "Result", "Target", "Met"]]
    for rows in _run_checks(options.only, corpora_directory, is_reduced=options.reduced):
        table += [[*cells, _STATUS_TEXT[is_met]] for *cells, is_met in rows]
    print(f"\n{format_markdown_table(table)}\n\nOn {describe_hardware()}.")


if __name__ == "__main__":
    main()
