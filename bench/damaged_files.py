"""Load truncated and mutated model files, with limits on memory and time. Linux only.

    python bench/damaged_files.py

A file with corrupted bytes must be rejected with a ValueError or load as the identical model. A
file with changed contents and recomputed checksums may also load as another valid model, which must
then work. Any other outcome is a failure, and so is a crash or a timeout, which ends the script
with a traceback. The files have the current format, and cover all estimators and the optional
parts of the default model.
"""

import faulthandler
import io
import json
import math
import resource
import sys
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from zipfile import ZipFile

import numpy as np
import pandas as pd
from numpy.random import Generator

import sgct
import simulators
from cli import ESTIMATORS, create_parser, limit_threads
from reporting import Row, print_table

MAX_ADDRESS_SPACE_BYTES = 3 << 30
TIMEOUT_SECONDS = 60  # per file
EDGE_INTEGERS = [0, 1, -1, 2, 7, 20, 26, 27, 1000, 2**31, 2**63 - 1, -(2**63)]
EDGE_FLOATS = [0.5, 1e-320, 1e308, -1e308, math.inf, math.nan]
EDGE_VALUES = [*EDGE_INTEGERS, *EDGE_FLOATS, 10**30, None, True, "", "arrays/1.npy", [], [[]], {}]
OUTCOMES = ["rejected", "same model", "another valid model", "failures"]

type Mutation = Callable[[bytes, Generator], bytes]


def choose_element[T](values: Collection[T], rng: Generator) -> T:
    """Return a random element of `values`, without the array conversion of `rng.choice`."""
    return list(values)[rng.integers(len(values))]


def truncate_bytes(data: bytes, rng: Generator) -> bytes:
    return data[: rng.integers(len(data))]


def flip_bit(data: bytes, rng: Generator) -> bytes:
    mutated = bytearray(data)
    mutated[rng.integers(len(data))] ^= 1 << rng.integers(8)
    return bytes(mutated)


def splice_bytes(data: bytes, rng: Generator) -> bytes:
    """Overwrite, delete or insert up to 16 bytes."""
    start, length = rng.integers(len(data)), int(rng.integers(1, 17))
    deleted_count, inserted_count = choose_element(
        [(length, length), (length, 0), (0, length)], rng
    )
    return data[:start] + rng.bytes(inserted_count) + data[start + deleted_count :]


def mutate_bytes(data: bytes, rng: Generator) -> bytes:
    mutation = choose_element([truncate_bytes, flip_bit, splice_bytes], rng)
    return mutation(data, rng)


def walk_json(node: Any, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Yield the path, container and key of each value below `node`. Paths omit list indices."""
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            child_path = f"{path}/{key if isinstance(key, str) else ''}"
            yield child_path, node, key
            yield from walk_json(node[key], child_path)


def mutate_json(data: bytes, rng: Generator) -> bytes:
    """Replace, shift, repeat or delete one value. All fields have the same probability."""
    document = json.loads(data)
    locations_by_field: dict[str, list[tuple[Any, Any]]] = {}
    for path, container, key in walk_json(document):
        locations_by_field.setdefault(path, []).append((container, key))
    locations = choose_element(locations_by_field.values(), rng)
    container, key = choose_element(locations, rng)
    action = rng.random()
    if action < 0.15:
        del container[key]
    elif action < 0.5 and isinstance(container[key], int | float):
        container[key] += choose_element([-1, 1], rng)
    elif action < 0.5 and isinstance(container[key], list):
        container[key] *= choose_element([2, 50], rng)
    else:
        container[key] = choose_element(EDGE_VALUES, rng)
    return json.dumps(document).encode()


def mutate_array(data: bytes, rng: Generator) -> bytes:
    """Change one entry, the shape or the dtype of the .npy file `data`."""
    array = np.load(io.BytesIO(data))
    if array.size and rng.random() < 0.5:
        value = choose_element(EDGE_FLOATS if array.dtype.kind == "f" else EDGE_INTEGERS, rng)
        array.flat[rng.integers(array.size)] = np.array(value).astype(array.dtype)
    else:
        reshaped = [
            array[1:],
            array[:0],
            array[None],
            array.T,
            array.sum(),
            array.repeat(2, axis=0),
        ]
        converted = [array.astype(dtype) for dtype in ("f4", "f8", "i2", "u4", "i8", ">f8", object)]
        array = choose_element(reshaped + converted, rng)
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def create_member_mutation(mutation: Mutation, name_prefix: str) -> Mutation:
    """Return a mutation of a ZIP archive that applies `mutation` to one member.

    The member's name starts with `name_prefix`. The archive is repacked with valid checksums.
    """

    def mutate_archive(data: bytes, rng: Generator) -> bytes:
        stream = io.BytesIO()
        with ZipFile(io.BytesIO(data)) as original, ZipFile(stream, "w") as mutated:
            names = original.namelist()
            selected = choose_element([name for name in names if name.startswith(name_prefix)], rng)
            for name in names:
                member = original.read(name)
                mutated.writestr(name, mutation(member, rng) if name == selected else member)
        return stream.getvalue()

    return mutate_archive


class MutationCase(NamedTuple):
    """A mutation, and the fraction of the test files to which it is applied."""

    mutation: Mutation
    file_fraction: float
    has_valid_checksums: bool = False


CASES = {
    "truncated": MutationCase(truncate_bytes, 0.1),
    "one bit flipped": MutationCase(flip_bit, 0.15),
    "bytes spliced": MutationCase(splice_bytes, 0.15),
    "a member's bytes, repacked": MutationCase(
        create_member_mutation(mutate_bytes, ""), 0.1, has_valid_checksums=True
    ),
    "a JSON value, repacked": MutationCase(
        create_member_mutation(mutate_json, "model.json"), 0.35, has_valid_checksums=True
    ),
    "an array, repacked": MutationCase(
        create_member_mutation(mutate_array, "arrays/"), 0.15, has_valid_checksums=True
    ),
}


def sample_table(rng: Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """Return X and y of 150 rows with numeric and categorical columns and missing values."""
    size, load = rng.random((2, 150))
    kind = rng.choice(np.array(["a", "b", None]), 150)
    y = np.sin(4 * size) * (1 + (kind == "b")) + load + rng.normal(0, 0.1, 150)
    size[::7] = np.nan
    return pd.DataFrame({"size": size, "kind": kind, "load": load}), y


def generate_fitted_models(rng: Generator) -> Iterator[tuple[Any, Any]]:
    """Yield a fitted model of each type, with rows that it can predict."""
    X, y = sample_table(rng)
    for name in ESTIMATORS:
        yield getattr(sgct, name)(n_jobs=1).fit(X, y), X
    yield sgct.SparseGridRegressor(level=2, n_jobs=1).fit(X, y), X
    yield sgct.SparseGridRegressor(loss="poisson", n_jobs=1).fit(X, rng.poisson(np.exp(y))), X
    yield sgct.SparseGridClassifier(n_jobs=1).fit(X, np.digitize(y, [0.5, 1.2])), X
    X_dated = X.assign(day=pd.date_range("2020-01-01", periods=len(X)))
    y_drifting = y + rng.normal(size=len(y)).cumsum()
    yield sgct.SparseGridRegressor(n_jobs=1).fit(X_dated, y_drifting), X_dated
    for function, run_count in [
        (simulators.front_field, 30),  # the model has a target PCA
        (simulators.create_ridge_function(8, 1), 400),  # a projection
        (simulators.create_cusp_function(), 1000),  # lattices
    ]:
        X, y = simulators.sample_design(function, run_count, seed=0)
        yield sgct.SparseGridRegressor(n_jobs=1).fit(X, y), X[:50]


def compute_outputs(model: Any, X: Any) -> list[np.ndarray]:
    """Return the feature importances of `model`, and its outputs on `X` from every method."""
    if isinstance(X, pd.DataFrame):
        X = X.set_axis(getattr(model, "feature_names_in_", range(X.shape[1])), axis=1)
    outputs = [model.predict(X), model.gradient(X), model.feature_importances_]
    if hasattr(model, "predict_proba"):
        outputs.append(model.predict_proba(X))
    if hasattr(model, "predict_interval") and model.state_.get_response_model(0).noise:
        outputs.append(model.predict_interval(X))
    return outputs


def classify_outcome(
    path: Path, X: Any, expected: list[np.ndarray], has_valid_checksums: bool
) -> str:
    """Load the file `path` and return its entry of OUTCOMES, or raise an exception on a failure.

    `expected` has the outputs of the original model on `X`.
    """
    try:
        model = sgct.load(path)
    except ValueError as error:
        if path.name not in str(error):
            raise
        return "rejected"
    if all(map(np.array_equal, compute_outputs(model, X), expected, strict=False)):
        return "same model"
    if not has_valid_checksums:
        raise AssertionError("a file with corrupted bytes loaded as a different model")
    return "another valid model"


def load_mutated_files(file_count: int, path: Path) -> Iterator[Row]:
    """Write `file_count` mutated files to `path`, load each, and yield the outcomes per case."""
    rng = np.random.default_rng(0)
    originals = []
    for model, X in generate_fitted_models(rng):
        model.save(path)
        originals.append((path.read_bytes(), X, compute_outputs(model, X)))
    for name, case in CASES.items():
        outcome_counts = Counter(dict.fromkeys(OUTCOMES, 0))
        max_seconds = 0.0
        for _ in range(round(case.file_fraction * file_count)):
            data, X, expected = choose_element(originals, rng)
            path.write_bytes(case.mutation(data, rng))
            faulthandler.dump_traceback_later(TIMEOUT_SECONDS, exit=True)
            start = time.perf_counter()
            try:
                outcome_counts[classify_outcome(path, X, expected, case.has_valid_checksums)] += 1
            except Exception as error:
                outcome_counts["failures"] += 1
                print(f"{name}: {error!r}", file=sys.stderr)
            max_seconds = max(max_seconds, time.perf_counter() - start)
        faulthandler.cancel_dump_traceback_later()
        yield {
            "damage": name,
            "files": outcome_counts.total(),
            **outcome_counts,
            "slowest (s)": max_seconds,
        }


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--files", type=int, default=10_000)
    options = parser.parse_args()
    limit_threads()
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_AS, (MAX_ADDRESS_SPACE_BYTES, MAX_ADDRESS_SPACE_BYTES))
    # A valid model with a coefficient of 1e308 overflows.
    with TemporaryDirectory() as directory, np.errstate(all="ignore"):
        print_table(load_mutated_files(options.files, Path(directory, "model.sgct")))
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:,.0f} MiB")


if __name__ == "__main__":
    main()
