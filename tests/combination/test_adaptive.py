"""Test the spatially adaptive combination technique against the dense reference, and its limits."""

from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import slow
from sgct import AdaptiveCombinationRegressor
from sgct._base.backend import core
from slow import BOUNDARIES, NO_PREPROCESSING, assert_close, get_history_column

GRID_PARAMETERS = dict(boundary="linear", penalty="gradient", regularization=1e-4)

parametrize_boundary = pytest.mark.parametrize("boundary", BOUNDARIES)
parametrize_indicator = pytest.mark.parametrize("indicator", ["surplus", "auto"])


def create_model(indicator="surplus", **parameters):
    """Return an estimator that by default has a fixed regularization and no early stopping."""
    opticom = None if indicator == "surplus" else "auto"
    defaults = NO_PREPROCESSING | GRID_PARAMETERS | dict(early_stopping=False, opticom=opticom)
    return AdaptiveCombinationRegressor(indicator=indicator, **(defaults | parameters))


def assert_matches_steps(model, expected_steps, X, y, weights=None):
    """Compare the history, final scheme and predictions of `model` with the reference steps."""
    expected_point_counts = [sum(map(slow.count_points, step.grids)) for step in expected_steps]
    assert get_history_column(model, "points").tolist() == expected_point_counts
    expected_errors = [
        np.average((step.predict(X) - y) ** 2, weights=weights) for step in expected_steps
    ]
    assert_close(get_history_column(model, "training_error"), expected_errors)

    reference = expected_steps[-1]
    expected = dict(zip(reference.levels, reference.classical_coefficients, strict=True))
    assert slow.get_coefficients_by_level(model) == expected
    queries = slow.generate_queries(X.shape[1])
    assert_close(model.predict(queries), reference.predict(queries))


@parametrize_boundary
@pytest.mark.parametrize("penalty", ["identity", "gradient"])
@pytest.mark.parametrize(("dimension_count", "step_count"), [(1, 7), (2, 6), (3, 5), (4, 3)])
def test_surplus_refinement_matches_reference(dimension_count, step_count, penalty, boundary):
    """With the gradient penalty, this checks the matrix C on nonuniform knots by quadrature."""
    X, y = slow.generate_data(400, dimension_count)
    parameters = GRID_PARAMETERS | dict(penalty=penalty, boundary=boundary)
    expected = slow.fit_surplus_steps(X, y, step_count, **parameters)
    assert any(np.ptp(np.diff([0, *knots, 1])) > 0 for grid in expected[-1].grids for knots in grid)
    model = create_model(max_steps=step_count, **parameters).fit(X, y)
    assert_matches_steps(model, expected, X, y)


@parametrize_boundary
@pytest.mark.parametrize("margin", [0.2, 0.5, 0.95])
def test_margin_with_sample_weights_matches_reference(margin, boundary):
    X, y = slow.generate_data(300, 2)
    weights = slow.generate_weights(300)
    parameters = GRID_PARAMETERS | dict(boundary=boundary, margin=margin)
    model = create_model(max_steps=3, **parameters).fit(X, y, weights)
    expected = slow.fit_surplus_steps(X, y, 3, weights=weights, **parameters)
    assert_matches_steps(model, expected, X, y, weights)


@parametrize_boundary
def test_zero_margin_gives_regular_scheme(boundary):
    X, y = slow.generate_data(200, 3)
    parameters = GRID_PARAMETERS | dict(boundary=boundary)
    model = create_model(margin=0, max_steps=2, **parameters).fit(X, y)
    reference = slow.Combination(slow.build_regular_scheme(3, 4), X, y, **parameters)
    assert_close(model.predict(X), reference.predict(X))


@parametrize_indicator
def test_larger_margin_adds_fewer_points(indicator):
    X, y = slow.generate_data(400, 1)
    small_margin_model = create_model(indicator, margin=0.1, max_steps=5).fit(X, y)
    large_margin_model = create_model(indicator, margin=1, max_steps=5).fit(X, y)
    assert 3 < large_margin_model.n_points_ < small_margin_model.n_points_


@parametrize_boundary
def test_tol_bounds_interval_error_sum_in_target_units(boundary):
    X, y = slow.generate_data(300, 2)
    y = 1_000 * y
    parameters = GRID_PARAMETERS | dict(boundary=boundary)
    error_sums = [step.error_sum for step in slow.fit_surplus_steps(X, y, 4, **parameters)]
    best_index = int(np.argmin(error_sums))
    larger_tol_model, smaller_tol_model = (
        create_model(tol=error_sums[best_index] * factor, max_steps=6, **parameters).fit(X, y)
        for factor in (1 + 1e-9, 1 - 1e-9)
    )
    assert len(larger_tol_model.history_) == best_index + 1 < len(smaller_tol_model.history_)


def test_tol_bounds_training_rmse_with_auto_indicator():
    X, y = slow.generate_data(400, 2)
    model = create_model("auto", tol=200).fit(X, 1_000 * y)
    *earlier_rmses, final_rmse = np.sqrt(get_history_column(model, "training_error"))
    assert final_rmse <= 200 < min(earlier_rmses)


def test_linear_target_has_zero_surplus_with_linear_boundary():
    X, _ = slow.generate_data(200, 1)
    y = X[:, 0] + 1
    linear_boundary_model, zero_boundary_model = (
        create_model(regularization=0, tol=1e-9, max_steps=2, boundary=boundary).fit(X, y)
        for boundary in ("linear", "zero")
    )
    assert len(linear_boundary_model.history_) == 1
    assert len(zero_boundary_model.history_) == 3


@parametrize_indicator
@pytest.mark.parametrize("max_steps", [0, 1, 4])
def test_max_steps_limits_refinement_count(indicator, max_steps):
    model = create_model(indicator, max_steps=max_steps).fit(*slow.generate_data(200, 3))
    assert len(model.history_) == max_steps + 1


@parametrize_indicator
def test_max_points_selects_last_step_within_limit(indicator):
    X, y = slow.generate_data(200, 3)
    point_counts = get_history_column(create_model(indicator, max_steps=4).fit(X, y), "points")
    for max_points in [*point_counts[:-1], *point_counts[1:] - 1]:
        model = create_model(indicator, max_points=max_points).fit(X, y)
        expected = point_counts[point_counts <= max_points]
        assert_array_equal(get_history_column(model, "points"), expected)
        assert model.n_points_ == expected[-1]


@pytest.mark.parametrize("max_points", [1, 2, 10, 100])
def test_max_points_is_not_exceeded_with_default_parameters(max_points, data):
    model = AdaptiveCombinationRegressor(max_points=max_points).fit(*data)
    assert max(model.n_points_, *get_history_column(model, "points")) <= max_points


def test_rejects_max_points_below_initial_scheme_size():
    with pytest.raises(ValueError, match="max_points"):
        create_model(max_points=9).fit(*slow.generate_data(50, 3))


@parametrize_indicator
def test_history_records_each_step(indicator):
    X, y = slow.generate_data(200, 2)
    model = create_model(indicator, max_steps=4).fit(X, 30 * y)
    assert set(model.history_[0]) == {"points", "training_error", "estimated_error", "seconds"}
    assert (np.diff(get_history_column(model, "points")) > 0).all()
    assert (np.diff([0, *get_history_column(model, "seconds")]) >= 0).all()
    last_entry = model.history_[-1]
    assert last_entry["points"] == model.n_points_
    assert_allclose(last_entry["training_error"], np.mean((model.predict(X) - 30 * y) ** 2))
    assert np.isnan(last_entry["estimated_error"]) == (indicator == "surplus")


@parametrize_indicator
def test_early_stopping_selects_step_of_lowest_estimated_error(indicator):
    X, y = slow.generate_data(150, 2, noise=0.4)
    model = create_model(indicator, early_stopping=True, max_steps=30).fit(X, y)
    estimated_errors = get_history_column(model, "estimated_error")
    selected_index = get_history_column(model, "points").tolist().index(model.n_points_)
    assert 0 < selected_index < len(estimated_errors) - 1 < 30
    assert estimated_errors[selected_index] <= 1.002 * estimated_errors.min()
    expected = create_model(indicator, max_steps=selected_index).fit(X, y).predict(X)
    assert_close(model.predict(X), expected)


def test_early_stopping_reduces_overfitting():
    X, y = slow.generate_data(150, 2, noise=0.4)
    test_data = slow.generate_data(1_000, 2, seed=1, noise=0)
    best_step_model = create_model(early_stopping=True, max_steps=15).fit(X, y)
    last_step_model = create_model(early_stopping=False, max_steps=15).fit(X, y)
    assert best_step_model.score(*test_data) > last_step_model.score(*test_data)


@parametrize_indicator
def test_unchanged_grid_is_assembled_and_solved_once(indicator, monkeypatch):
    assembly_counts, solve_counts = Counter(), Counter()

    class CountingComponentGrids(core.ComponentGrids):
        """Counts calls per term, and per row count or ridge.

        The term is not a sufficient key: the final grids are also fitted without validation rows.
        """

        def __init__(self, transforms, terms):
            super().__init__(transforms, terms)
            self.terms = terms

        def compute_moments(self, rows, options):
            assembly_counts.update((term, len(rows.X)) for term in self.terms)
            return super().compute_moments(rows, options)

        def solve(self, moments, has_gradient_penalty, ridge, *args):
            solve_counts.update((term, ridge) for term in self.terms)
            return super().solve(moments, has_gradient_penalty, ridge, *args)

    monkeypatch.setattr(core, "ComponentGrids", CountingComponentGrids)
    create_model(indicator, max_steps=6).fit(*slow.generate_data(300, 3))
    assert len(assembly_counts) > 10
    assert set(assembly_counts.values()) == set(solve_counts.values()) == {1}


def test_auto_indicator_adds_no_knots_in_region_without_rows(rng):
    """Column 0 has no values in (0.3, 0.7). A knot there would cause a change of slope."""
    X = rng.random((600, 2))
    X[:, 0] = np.where(X[:, 0] < 0.5, 0.6 * X[:, 0], 0.4 + 0.6 * X[:, 0])
    y = np.sin(25 * X[:, 0]) * (1 + X[:, 1])

    def compute_slopes(indicator, low, high):
        queries = np.column_stack([np.linspace(low, high, 200), np.full(200, 0.4)])
        return create_model(indicator, max_steps=10).fit(X, y).gradient(queries)[:, 0]

    assert np.ptp(compute_slopes("auto", 0.301, 0.699)) < 1e-9
    assert np.ptp(compute_slopes("auto", 0, 0.3)) > 20
    assert np.ptp(compute_slopes("surplus", 0.301, 0.699)) > 0.1


@parametrize_indicator
def test_fits_two_relevant_columns_among_eighty(indicator, rng):
    def compute_target(X):
        return 2 * np.sin(6 * X[:, 7]) + 8 * (X[:, 61] - 0.5) ** 2

    X, X_test = rng.random((500, 80)), rng.random((500, 80))
    model = AdaptiveCombinationRegressor(indicator=indicator, max_steps=8)
    model.fit(X, compute_target(X) + rng.normal(0, 0.1, 500))
    assert model.score(X_test, compute_target(X_test)) > 0.9
    assert model.levels_.shape[1] == 80
    assert model.levels_[:, 7].max() == model.levels_.max() > 2
