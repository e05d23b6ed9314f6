"""Small problems for ablation.py, each of the type that one stage of the default model targets.

A stress case takes a random generator and returns a split whose test targets are noise-free.
ablation.py prints its function name without the prefix "sample_".
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator

import simulators
from sgct.datasets import Function, friedman1, ishigami, star
from table_data import Split

TEST_ROW_COUNT = 1000

type StressCase = Callable[[Generator], Split]
type Formula = Callable[[Any], Any]


def _create_split(X: Any, X_test: Any, formula: Formula, noise_std: float, rng: Generator) -> Split:
    """Evaluate `formula` on both sets of rows, and add normal noise to the training targets."""
    return Split(X, formula(X) + rng.normal(0, noise_std, len(X)), X_test, formula(X_test))


def _sample_unit_cube(
    row_count: int, column_count: int, formula: Formula, noise_std: float, rng: Generator
) -> Split:
    X, X_test = np.split(rng.random((row_count + TEST_ROW_COUNT, column_count)), [row_count])
    return _create_split(X, X_test, formula, noise_std, rng)


def _sample_function(function: Function, row_count: int, noise_std: float, rng: Generator) -> Split:
    X, y = function.sample(row_count, noise_std, rng)
    return Split(X, y, *function.sample(TEST_ROW_COUNT, 0, rng))


def sample_rounded_copies(rng: Generator) -> Split:
    """Sample rows that each occur twice: exactly, and rounded to four decimals."""
    X, y, X_test, y_test = _sample_function(friedman1(5), 300, 1, rng)
    return Split(np.vstack([X, X.round(4)]), np.append(y, y.round(4)), X_test, y_test)


def sample_drifting_noise(rng: Generator) -> Split:
    """Sample autocorrelated inputs and noise, so that a model can fit the noise."""

    def sample_moving_averages(column_count: int) -> np.ndarray:
        """Return 1,500 rows of moving averages of white noise, with unit variance."""
        white_noise = rng.normal(size=(column_count, 1539))
        window = np.ones(40) / 40**0.5
        return np.column_stack([np.convolve(series, window, "valid") for series in white_noise])

    X, X_test = sample_moving_averages(6), rng.normal(size=(TEST_ROW_COUNT, 6))
    return Split(X, X[:, 0] + sample_moving_averages(1)[:, 0], X_test, X_test[:, 0])


def sample_contiguous_groups(rng: Generator) -> Split:
    """Sample contiguous groups that three columns identify, with effects that new groups lack."""
    group_ids = np.arange(40).repeat(30)
    X = np.column_stack([rng.random(len(group_ids)), rng.random((40, 3))[group_ids]])
    y = 3 * X[:, 0] + rng.normal(size=40)[group_ids] + rng.normal(0, 0.1, len(X))
    X_test = rng.random((TEST_ROW_COUNT, 4))
    return Split(X, y, X_test, 3 * X_test[:, 0])


def sample_fast_sine(rng: Generator) -> Split:
    return _sample_unit_cube(2000, 2, lambda X: np.sin(32 * np.pi * X[:, 0]), 0.1, rng)


def sample_kinks(rng: Generator) -> Split:
    return _sample_function(star(3, center=0.4), 1000, 0, rng)


def sample_analytic(rng: Generator) -> Split:
    return _sample_function(ishigami(), 800, 0, rng)


def sample_skewed_columns(rng: Generator) -> Split:
    X, X_test = np.split(rng.lognormal(0, 2, (1000 + TEST_ROW_COUNT, 3)), [1000])
    return _create_split(X, X_test, lambda X: np.sin(np.log(X)).sum(axis=1), 0.1, rng)


def sample_irrelevant_columns(rng: Generator) -> Split:
    """Sample 40 columns, of which 35 have no effect on the target."""
    return _sample_function(friedman1(40), 500, 1, rng)


def sample_pure_noise(rng: Generator) -> Split:
    return _sample_unit_cube(400, 30, lambda X: np.zeros(len(X)), 1, rng)


def sample_pure_interaction(rng: Generator) -> Split:
    """Sample an interaction of three columns that have no effects of lower order."""
    return _sample_unit_cube(1000, 6, lambda X: (2 * X[:, :3] - 1).prod(axis=1), 0.02, rng)


def sample_slow_start(rng: Generator) -> Split:
    """Sample a target on which the first refinement steps barely reduce the error."""
    return _sample_function(simulators.robot_arm, 1000, 0, rng)


def sample_narrow_minima(rng: Generator) -> Split:
    """Sample narrow minima, so that few validation rows lie where the errors are large."""
    return _sample_function(simulators.hartmann6, 500, 0, rng)


def sample_weak_columns(rng: Generator) -> Split:
    """Sample a sum of 100 columns, each with a small effect relative to the noise."""
    return _sample_unit_cube(400, 100, lambda X: X.sum(axis=1), 2, rng)


def sample_linear_factorial(rng: Generator) -> Split:
    """Sample a linear target on a full factorial design with three unevenly spaced values."""
    X = np.array(list(itertools.product([0, 0.1, 1], repeat=6)))
    slopes = [1, -2, 3, 0.5, 1, -1]
    return _create_split(X, rng.random((TEST_ROW_COUNT, 6)), lambda X: X @ slopes, 0.001, rng)


def sample_extrapolation(rng: Generator) -> Split:
    """Sample a steep step with training rows near the diagonal and uniform test rows."""
    X = rng.random((1000, 1)) + rng.normal(0, 0.03, (1000, 2))
    X_test = rng.random((TEST_ROW_COUNT, 2))
    return _create_split(X, X_test, lambda X: np.tanh((X[:, 0] - X[:, 1]) / 0.05), 0, rng)


def sample_oblique_ridge(rng: Generator) -> Split:
    return _sample_function(simulators.create_ridge_function(20, 1), 400, 0, rng)


def sample_many_decades(rng: Generator) -> Split:
    """Sample a positive target that spans many orders of magnitude."""
    return _sample_function(simulators.ignition_delay, 400, 0, rng)


def sample_few_runs(rng: Generator) -> Split:
    return _sample_function(simulators.branin, 30, 0, rng)


def sample_jump_in_few_rows(rng: Generator) -> Split:
    return _sample_unit_cube(250, 3, lambda X: (X[:, 0] > 0.5) + X[:, 1], 0.02, rng)


def sample_many_categories(rng: Generator) -> Split:
    """Sample a numeric column and a categorical column with 300 random effects."""
    row_count = 3000
    effects = rng.normal(size=300)
    categories = pd.Categorical(rng.integers(300, size=row_count + TEST_ROW_COUNT), range(300))
    table = pd.DataFrame({"category": categories, "x": rng.uniform(-1, 1, len(categories))})

    def evaluate(X: pd.DataFrame) -> np.ndarray:
        return effects[X["category"].cat.codes] + 10 * np.cos(4 * X["x"].to_numpy())

    return _create_split(table[:row_count], table[row_count:], evaluate, 0.3, rng)


def sample_cusps(rng: Generator) -> Split:
    return _sample_function(simulators.create_cusp_function(), 4000, 0.1, rng)
