"""Compare the functions of `sgct.datasets` with known values and independent implementations."""

from math import cos, exp, pi

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_friedman1

from sgct import datasets

KNOWN_VALUES = [
    (datasets.gaussian(2, [10, 20], [0.2, 0.3]), [0.5, 0.1], exp(-1.7)),
    (datasets.absolute_gaussian(2, [10, 20], [0.2, 0.3]), [0.5, 0.1], exp(-7)),
    (datasets.discontinuous(2, [1, 3], [0.8, 0.5]), [0.7, 0.4], exp(-1.9)),
    (datasets.discontinuous(2, [1, 3], [0.8, 0.5]), [0.1, 0.5], 0),
    (datasets.expvar(2), [0.25, 0.64], 0.9),
    (datasets.polynomial(2, [2, 3], degree=3), [0.5, 0.1], 0.00075),
    (datasets.oscillatory(2, [20, 5], offset=0.5), [0.1, 0.2], -cos(3)),
    (datasets.star(2, [2, 3], 0.5), [0.25, 1], -2),
    (datasets.friedman1(5), [1, 0.5, 0, 0.1, 0.2], 17),
    (datasets.ishigami(), [pi / 2, pi / 6, 2], 4.35),
    (datasets.borehole(), [0.1, 25_050, 89_335, 1050, 89.55, 760, 1400, 10_950], 70.87291264),
    (datasets.piston(), [45, 0.0125, 0.006, 3000, 100_000, 293, 350], 0.46439702),
]
FUNCTIONS = {function.name: function for function, _, _ in KNOWN_VALUES}


@pytest.mark.parametrize(("function", "point", "expected"), KNOWN_VALUES)
def test_function_matches_known_value(function, point, expected):
    assert_allclose(function([point]), [expected], rtol=1e-8)


def test_friedman1_agrees_with_scikit_learn():
    X, y = make_friedman1(50, random_state=0)
    assert_allclose(datasets.friedman1()(X), y, rtol=1e-14)


def test_ishigami_indices_match_the_published_values():
    indices = datasets.ishigami_indices()
    assert_allclose(indices.first_order, [0.3139, 0.4424, 0], atol=1e-4)
    assert_allclose(indices.total, [0.5576, 0.4424, 0.2437], atol=1e-4)
    assert_allclose(indices.second_order, [[0, 0, 0.2437], [0, 0, 0], [0.2437, 0, 0]], atol=1e-4)


def test_ishigami_indices_match_quadrature_for_other_parameters():
    nodes = pi * np.linspace(-0.99, 0.99, 100)  # the midpoint rule
    grid = np.stack(np.meshgrid(nodes, nodes, nodes, indexing="ij"), axis=-1)
    values = datasets.ishigami(3, 0.2)(grid.reshape(-1, 3)).reshape(grid.shape[:3])
    main_effects = [values.mean(axis=axes).var() for axes in [(1, 2), (0, 2), (0, 1)]]
    total_effects = [values.var(axis=k).mean() for k in range(3)]
    actual = datasets.ishigami_indices(3, 0.2)
    assert_allclose(actual.first_order, main_effects / values.var(), atol=1e-3)
    assert_allclose(actual.total, total_effects / values.var(), atol=1e-3)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_sample_covers_bounds_and_has_exact_values(name):
    function = FUNCTIONS[name]
    X, y = function.sample(2000)
    low, high = np.transpose(function.bounds)
    normalized_X = (X - low) / (high - low)
    assert X.shape == (2000, len(function.input_names))
    assert ((normalized_X >= 0) & (normalized_X <= 1)).all()
    assert (np.ptp(normalized_X, axis=0) > 0.98).all()
    assert np.isfinite(y).all()
    assert_array_equal(y, function(X))


def test_random_state_determines_sample():
    function = datasets.gaussian()
    first, same_seed, other_seed = (function.sample(10, 0.1, seed)[1] for seed in (1, 1, 2))
    assert_array_equal(first, same_seed)
    assert (first != other_seed).all()


def test_noise_is_standard_deviation_and_does_not_change_inputs():
    X, exact_y = datasets.star().sample(20_000)
    noisy_X, noisy_y = datasets.star().sample(20_000, noise=0.3)
    assert_array_equal(noisy_X, X)
    assert np.std(noisy_y - exact_y) == pytest.approx(0.3, rel=0.03)


@pytest.mark.parametrize(
    ("call", "argument"),
    [
        (lambda: datasets.gaussian(-1), "dimension"),
        (lambda: datasets.expvar(0), "dimension"),
        (lambda: datasets.friedman1(4), "dimension"),
        (lambda: datasets.gaussian(3, center=[0.2, 0.3]), "center"),
        (lambda: datasets.expvar(2)([[0.1, 0.2, 0.3]]), "X"),
        (lambda: datasets.expvar(2)([0.1, 0.2]), "X"),
        (lambda: datasets.expvar().sample(0), "n_rows"),
        (lambda: datasets.expvar().sample(5, noise=np.nan), "noise"),
    ],
)
def test_error_message_names_invalid_argument(call, argument):
    with pytest.raises(ValueError, match=f"^{argument} must"):
        call()
