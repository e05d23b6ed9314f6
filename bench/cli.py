"""Start-up code of the benchmark scripts: thread limits and command-line options."""

import argparse
import os
import shutil
import sys
from collections.abc import Collection

ESTIMATORS = ["SparseGridRegressor", "CombinationRegressor", "AdaptiveCombinationRegressor"]
THREAD_VARIABLES = [
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "POLARS_MAX_THREADS",
]
# These variables would prevent OpenBLAS, and so the peers, from selecting the fastest kernels.
BLAS_OVERRIDES = ["OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"]


def limit_threads() -> None:
    """Limit every library to one thread, in this process and in its subprocesses.

    The libraries read THREAD_VARIABLES on import, so the script is restarted if they differ.
    """
    environment = {name: value for name, value in os.environ.items() if name not in BLAS_OVERRIDES}
    environment |= dict.fromkeys(THREAD_VARIABLES, "1")
    if environment != dict(os.environ):
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)


def create_parser(
    description: str | None,
    cases: Collection[str] = (),
    repeat_count: int = 0,
    case_option: str = "--cases",
) -> argparse.ArgumentParser:
    """Return an argument parser with the options that most scripts have.

    If `cases` is not empty, `case_option` selects a subset of them. If `repeat_count` is positive,
    it is the default of `--repeats`.
    """
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    if cases:
        parser.add_argument(case_option, nargs="+", choices=list(cases), default=list(cases))
    if repeat_count:
        parser.add_argument(
            "--repeats", type=int, default=repeat_count, help="timed repetitions of each call"
        )
    return parser


def add_peer_python_option(parser: argparse.ArgumentParser, packages: str) -> None:
    """Add `--peer-python`, whose help text says that the interpreter needs `packages`."""
    parser.add_argument(
        "--peer-python",
        metavar="PATH",
        type=_find_interpreter,
        help=f"the Python interpreter of an environment with {packages}",
    )


def _find_interpreter(command: str) -> str:
    """Return the absolute path of the executable `command`."""
    path = shutil.which(command)
    if path is None:
        raise argparse.ArgumentTypeError(f"{command!r} is not an executable file")
    # Resolving symbolic links would leave the virtual environment.
    return os.path.abspath(path)
