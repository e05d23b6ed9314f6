"""Compare the dense Gram update and the Cholesky factorization with OpenBLAS, on one thread.

    python bench/kernels.py

Each instruction set runs in a separate process, while OpenBLAS always selects the best kernels for
the processor. sgct's times include evaluating the basis, and unpacking and solving the system;
OpenBLAS receives precomputed matrices.
"""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import islice, product
from multiprocessing import get_context
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.blas import dsyrk
from scipy.linalg.lapack import dpotrf

from cli import create_parser, limit_threads
from reporting import Row, print_table
from sgct._base.backend import INSTRUCTIONS, ExecutionOptions, RowBatch, core
from sgct._base.basis import Axis, Basis
from sgct._base.transforms import FeatureTransform
from sgct._training.equations import NormalEquations, assemble_normal_equations
from timing import time_call

COLUMN_COUNT = 5
DEGREE_COUNT = 7


class KernelCase(NamedTuple):
    """The number of floating-point operations of a kernel, and a call to each implementation."""

    operation_count: float
    call_sgct: Callable[[], Any]
    call_openblas: Callable[[], Any]


def create_assembly_call(function_count: int, row_count: int) -> Callable[[], NormalEquations]:
    """Return a call that assembles dense normal equations of `function_count` Legendre products."""
    rng = np.random.default_rng(0)
    rows = RowBatch(rng.random((row_count, COLUMN_COUNT)), rng.random(row_count))
    unit_interval = np.array([0.0, 1.0])
    transforms = [
        FeatureTransform(column, unit_interval, unit_interval, 0.0, 1.0, 0.5)
        for column in range(COLUMN_COUNT)
    ]
    terms = [
        tuple(
            Axis(column, Basis.LEGENDRE, degree) for column, degree in enumerate(degrees) if degree
        )
        for degrees in islice(product(range(DEGREE_COUNT), repeat=COLUMN_COUNT), function_count)
    ]
    return lambda: assemble_normal_equations(
        transforms, terms, np.arange(function_count), rows, ExecutionOptions()
    )


def create_gram_case(function_count: int, row_count: int) -> KernelCase:
    basis_values = np.random.default_rng(0).random((row_count, function_count)).T
    return KernelCase(
        row_count * function_count * (function_count + 1),
        create_assembly_call(function_count, row_count),
        lambda: dsyrk(1.0, basis_values),
    )


def create_cholesky_case(function_count: int, row_count: int) -> KernelCase:
    equations = create_assembly_call(function_count, row_count)()
    penalties = np.ones(function_count)
    matrix = np.asfortranarray(
        core.unpack_gram(equations.gram, len(equations.rhs)) + np.diag(penalties)
    )
    return KernelCase(
        function_count**3 / 3,
        lambda: equations.solve(penalties, ExecutionOptions()),
        lambda: dpotrf(matrix, lower=True, clean=False),
    )


CASES = {"gram": create_gram_case, "cholesky": create_cholesky_case}


def measure_kernel(name: str, function_count: int, row_count: int, repeat_count: int) -> Row:
    """Return the GFLOP/s of the kernel `name`, with the instruction set of this process."""
    case = CASES[name](function_count, row_count)
    _, sgct_seconds = time_call(case.call_sgct, repeat_count)
    _, openblas_seconds = time_call(case.call_openblas, repeat_count)
    return {
        "kernel": name,
        "unknowns": function_count,
        "instructions": INSTRUCTIONS,
        "sgct (GFLOP/s)": case.operation_count / sgct_seconds / 1e9,
        "OpenBLAS (GFLOP/s)": case.operation_count / openblas_seconds / 1e9,
        "sgct ÷ OpenBLAS": openblas_seconds / sgct_seconds,
    }


def measure_instruction_sets(
    names: list[str], function_counts: list[int], row_count: int, repeat_count: int
) -> Iterator[Row]:
    """Measure the kernels `names` in one new process per supported instruction set."""
    for instruction_set in core.get_instruction_sets():
        os.environ["SGCT_INSTRUCTIONS"] = instruction_set
        with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as executor:
            for name, function_count in product(names, function_counts):
                arguments = name, function_count, row_count, repeat_count
                yield executor.submit(measure_kernel, *arguments).result()


def main() -> None:
    parser = create_parser(__doc__, CASES, repeat_count=5)
    parser.add_argument("--unknowns", type=int, nargs="+", default=[500, 1000, 2000, 4000])
    parser.add_argument("--rows", type=int, default=10_000)
    options = parser.parse_args()
    rows = measure_instruction_sets(options.cases, options.unknowns, options.rows, options.repeats)
    print_table(rows)


if __name__ == "__main__":
    limit_threads()
    main()
